// Blackwell's GEMMs, assembled by CUTLASS's collective builders: TMA in, tensor cores, hilt's epilogue, TMA out.
//
// On sm100 the sums live in tensor memory, and a tile of 256 tokens belongs to a pair of blocks. On sm120 they live in
// registers. The sm90 instance shares sm120's kernel and epilogue, so that an H100 can test everything but the main
// loop. runtime/gemm_collective.cpp states what these kernels can take.
#pragma once

#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "kernels/common/launch.cuh"
#include "kernels/gemm/collective_epilogue.cuh"

// CUTLASS calls this one driver function directly, which would make the pack depend on libcuda.
extern "C" __attribute__((weak)) CUresult cuDriverGetVersion(int* version) {
  return cudaDriverGetVersion(version) == cudaSuccess ? CUDA_SUCCESS : CUDA_ERROR_UNKNOWN;
}

namespace hilt::gemm {

// CUTLASS's names for a family and a Config.
template <Family F, class Config>
struct CollectiveParts {
  static_assert(Config::kA == Config::kB && (Config::kA == DType::E4M3 || Config::kA == DType::E2M1));
  static constexpr bool kScaled = has_byte_scales(Config::kBlocks), kFp4 = Config::kA == DType::E2M1;
  static constexpr int kBlockM = 128, kCluster = Config::kTileM / kBlockM;
  static constexpr int kAlignment = kFp4 ? 32 : 16;  // Elements in 16 bytes.

  template <bool Condition, class Then, class Else>
  using If = std::conditional_t<Condition, Then, Else>;

  using Arch =
      If<F == Family::Sm100, cutlass::arch::Sm100, If<F == Family::Sm120, cutlass::arch::Sm120, cutlass::arch::Sm90>>;
  using Unit = If<kScaled, cutlass::arch::OpClassBlockScaledTensorOp, cutlass::arch::OpClassTensorOp>;
  using Value = If<kFp4, cutlass::float_e2m1_t, cutlass::float_e4m3_t>;
  using Scale = If<Config::kBlocks == Blocks::Nv, cutlass::float_ue4m3_t, cutlass::float_ue8m0_t>;
  using Element = If<kScaled, cute::tuple<Value, Scale, cute::Int<block_length(Config::kBlocks)>>, Value>;
  using TileShape = cute::Shape<cute::Int<Config::kTileM>, cute::Int<Config::kTileN>, cute::Int<Config::kDepth>>;
  using ClusterShape = cute::Shape<cute::Int<kCluster>, cute::_1, cute::_1>;

  using OneBlock = If<kScaled, cutlass::gemm::KernelTmaWarpSpecialized1SmBlockScaledSm100,
                      cutlass::gemm::KernelTmaWarpSpecialized1SmSm100>;
  using TwoBlocks = If<kScaled, cutlass::gemm::KernelTmaWarpSpecialized2SmBlockScaledSm100,
                       cutlass::gemm::KernelTmaWarpSpecialized2SmSm100>;
  using LoopSchedule = If<F == Family::Sm100, If<kCluster == 1, OneBlock, TwoBlocks>,
                          cutlass::gemm::KernelTmaWarpSpecializedCooperative>;
  using StoreSchedule =
      If<F == Family::Sm100,
         If<kCluster == 1, cutlass::epilogue::TmaWarpSpecialized1Sm, cutlass::epilogue::TmaWarpSpecialized2Sm>,
         cutlass::epilogue::TmaWarpSpecializedCooperative>;

  using Node = FinishNode<kBlockM, Config::kTileN, F == Family::Sm100 ? 128 : 256>;
  using RowMajor = cutlass::layout::RowMajor;
  using Store = typename cutlass::epilogue::collective::CollectiveBuilder<
      Arch, Unit, TileShape, ClusterShape, cutlass::epilogue::collective::EpilogueTileAuto, float, float, void,
      RowMajor, 8, typename Node::Element, RowMajor, 8, StoreSchedule, Node>::CollectiveOp;
  using Loop = typename cutlass::gemm::collective::CollectiveBuilder<
      Arch, Unit, Element, RowMajor, kAlignment, Element, cutlass::layout::ColumnMajor, kAlignment, float, TileShape,
      ClusterShape, cutlass::gemm::collective::StageCountAutoCarveout<int{sizeof(typename Store::SharedStorage)}>,
      LoopSchedule>::CollectiveOp;
  using Kernel = cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Loop, Store>;
};

template <Family F, class Config>
struct CollectiveGemm {
  using Op = gemm::Op;
  using Parts = CollectiveParts<F, Config>;
  using Kernel = typename Parts::Kernel;
  static constexpr Family kFamily = F;
  static constexpr Op::Traits kTraits = Config::traits(Schedule::Collective);
  static constexpr int kMaxThreads = Kernel::MaxThreadsPerBlock;
  static_assert(Kernel::SharedStorageSize <= max_shared_bytes(F));

  // A type of hilt's own keeps CUTLASS's very long one out of the kernel's symbol.
  struct Params {
    typename Kernel::Params of_kernel;
  };

  static typename Kernel::Arguments arguments(const Op::Args& args, const Queue& queue) {
    const auto rows_apart = [](int64_t elements) { return cute::make_stride(elements, cute::_1{}, int64_t{0}); };
    constexpr int kPerByte = Parts::kFp4 ? 2 : 1;
    typename Kernel::Arguments to{cutlass::gemm::GemmUniversalMode::kGemm, {args.m, args.n, args.k, 1}};
    auto& loop = to.mainloop;
    loop.ptr_A = reinterpret_cast<decltype(loop.ptr_A)>(args.a.data);
    loop.ptr_B = reinterpret_cast<decltype(loop.ptr_B)>(args.b.data);
    loop.dA = rows_apart(args.a.stride * kPerByte);
    loop.dB = rows_apart(args.b.stride * kPerByte);
    if constexpr (Parts::kScaled) {
      using Layouts = typename Parts::Loop::Sm1xxBlkScaledConfig;
      static_assert(Layouts::SFVecSize == block_length(Config::kBlocks));
      loop.ptr_SFA = reinterpret_cast<decltype(loop.ptr_SFA)>(args.a.scales.data);
      loop.ptr_SFB = reinterpret_cast<decltype(loop.ptr_SFB)>(args.b.scales.data);
      loop.layout_SFA = Layouts::tile_atom_to_shape_SFA(to.problem_shape);
      loop.layout_SFB = Layouts::tile_atom_to_shape_SFB(to.problem_shape);
    }
    to.epilogue.thread = args;
    to.epilogue.ptr_D = static_cast<typename Parts::Node::Element*>(args.epilogue.out);
    to.epilogue.dD = rows_apart(args.epilogue.out_stride);
    to.hw_info.device_id = queue.device;
    to.hw_info.sm_count = queue.multiprocessors;
    return to;
  }

  static __device__ __forceinline__ void run(const Params& params) {
    extern __shared__ __align__(1024) uint8_t memory[];
    wait_for_previous_kernel();
    Kernel{}(params.of_kernel, reinterpret_cast<char*>(memory));
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const auto described = arguments(args, queue);
    if (!Kernel::can_implement(described)) return cudaErrorInvalidValue;
    const Params params{Kernel::to_underlying_arguments(described, nullptr)};
    const dim3 blocks = Kernel::get_grid_shape(params.of_kernel);
    Grid grid{blocks.x, kMaxThreads, Kernel::SharedStorageSize, Parts::kCluster};
    grid.layers = blocks.y;
    return launch_kernel<CollectiveGemm>(grid, params, queue);
  }
};

}  // namespace hilt::gemm
