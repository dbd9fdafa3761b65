// The loop over K that both Hopper kernels share: TMA fills a ring of stages, and warpgroups multiply them.
//
// A stage holds kPromotionDepth bytes of K for a "tall" operand, which wgmma takes 64 rows at a time, and then for a
// "wide" one. FP8 wgmma keeps only about 14 bits of its sums, so each stage's product is added to fp32 registers.
#pragma once

// CUTLASS's configuration comes first: the CuTe headers below rely on it.
#include <cutlass/arch/barrier.h>
#include <cutlass/float8.h>

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm90.hpp>
#include <cute/arch/mma_sm90.hpp>
#include <utility>

#include "kernels/common/launch.cuh"
#include "kernels/common/tma.cuh"
#include "kernels/gemm/epilogue.cuh"

namespace hilt::gemm {

using Barrier = cutlass::arch::ClusterTransactionBarrier;
using CacheHint = cute::TMA::CacheHintSm90;

template <DType D>
using CutlassFp8 = std::conditional_t<D == DType::E4M3, cutlass::float_e4m3_t, cutlass::float_e5m2_t>;

inline cudaError_t encode_operand(CUtensorMap& map, Operand operand, int rows, int k, int box_rows) {
  return encode_tensor_map(map, {operand.data, 1, rows, k, operand.stride}, box_rows, kPromotionDepth);
}

// One thread's position in the ring. A stage is full when its bytes have arrived, and empty when every consumer warp
// that reads them, in every block that receives them, has finished.
struct Ring {
  Barrier* full;
  Barrier* empty;
  int stages;
  int index = 0;
  uint32_t phase = 0;

  __device__ __forceinline__ void init(int consumer_warps) const {
    for (int stage = threadIdx.x; stage < stages; stage += blockDim.x) {
      full[stage].init(1);
      empty[stage].init(consumer_warps);
    }
  }

  // Waits for the stage to be free, and returns the barrier that its loads report to.
  __device__ __forceinline__ uint64_t* acquire(int bytes) const {
    empty[index].wait(phase ^ 1);
    full[index].arrive_and_expect_tx(bytes);
    return reinterpret_cast<uint64_t*>(full + index);
  }

  __device__ __forceinline__ void advance() {
    if (++index == stages) {
      index = 0;
      phase ^= 1;
    }
  }
};

// Each warpgroup owns 64 * Blocks tall rows and the whole width, which it covers with Pieces instructions.
template <DType Tall, DType Wide, int Warpgroups, int Blocks, int Width, int Pieces, bool FastAccum>
struct Mainloop {
  static constexpr int kHeight = 64 * Warpgroups * Blocks;
  static constexpr int kTallBytes = kHeight * kPromotionDepth;
  static constexpr int kStageBytes = kTallBytes + Width * kPromotionDepth;
  static constexpr int kPiece = Width / Pieces;
  static constexpr int kSteps = kPromotionDepth / 32;
  // Tall rows that several instructions use are read from shared memory once, into registers.
  static constexpr bool kTallInRegisters = Pieces > 1;

  // Element 4 * j + e lies at row lane / 4 + 8 * (e / 2) of the warp's 16, and column 8 * j + 2 * (lane % 4) + e % 2.
  using Sums = float[Blocks][Width / 2];

  // `release(stage)` is called when this warp has finished reading a stage.
  template <class Release>
  static __device__ __forceinline__ void multiply(Sums& sums, const uint8_t* stages, Ring& ring, int steps,
                                                  int warpgroup, Release release, bool ordered = false) {
#pragma unroll
    for (auto& block : sums) {
#pragma unroll
      for (float& sum : block) sum = 0;
    }
    const uint64_t first_wide = describe(stages + kTallBytes);
    const uint64_t first_tall = describe(stages + warpgroup * Blocks * 64 * kPromotionDepth);
    [[maybe_unused]] int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      ring.full[ring.index].wait(ring.phase);
      const uint64_t tall = advanced(first_tall, ring.index * kStageBytes);
      const uint64_t wide = advanced(first_wide, ring.index * kStageBytes);
      if constexpr (FastAccum) {
        static_assert(Blocks == 1 && Pieces == 1);
        issue(sums[0], tall, wide, true);
        cute::warpgroup_wait<1>();
        if (step > 0) release(previous);
        previous = ring.index;
      } else {
        [[maybe_unused]] uint32_t fragments[kSteps][4];
        if constexpr (kTallInRegisters) load_fragments(fragments, stages + ring.index * kStageBytes, warpgroup);
#pragma unroll
        for (int part = 0; part < Blocks * Pieces; ++part) {
          const int block = part / Pieces, piece = part % Pieces;
          float partial[kPiece / 2];
          if (ordered) cutlass::arch::NamedBarrier::sync(256, warpgroup);
          if constexpr (kTallInRegisters) {
            issue(partial, fragments, advanced(wide, piece * kPiece * kPromotionDepth), false);
          } else {
            issue(partial, advanced(tall, block * 64 * kPromotionDepth), wide, false);
          }
          if (ordered) cutlass::arch::NamedBarrier::arrive(256, warpgroup + 1 == Warpgroups ? 0 : warpgroup + 1);
          cute::warpgroup_wait<0>();
          pin(partial);
          if (part == Blocks * Pieces - 1) release(ring.index);
#pragma unroll
          for (int i = 0; i < kPiece / 2; ++i) sums[block][piece * kPiece / 2 + i] += partial[i];
          pin(sums[block]);
        }
      }
      ring.advance();
    }
    if constexpr (FastAccum) {
      cute::warpgroup_wait<0>();
      pin(sums[0]);
      release(previous);
    }
  }

 private:
  using Shape = cute::Shape<cute::_64, cute::Int<kPiece>, cute::_32>;

  // Rows of 128 swizzled bytes, in groups of eight.
  static __device__ __forceinline__ uint64_t describe(const uint8_t* tile) {
    cute::GmmaDescriptor descriptor;
    descriptor.bitfield.start_address_ = cute::cast_smem_ptr_to_uint(tile) >> 4;
    descriptor.bitfield.stride_byte_offset_ = 8 * kPromotionDepth >> 4;
    descriptor.bitfield.layout_type_ = static_cast<uint8_t>(cute::SM90::GMMA::LayoutType::B128);
    return descriptor.desc_;
  }

  static __device__ __forceinline__ uint64_t advanced(uint64_t descriptor, uint32_t bytes) {
    return (descriptor & 0xffffffff00000000) | (static_cast<uint32_t>(descriptor) + (bytes >> 4));
  }

  // Stops the compiler from moving work on these registers across an asynchronous instruction.
  template <int N>
  static __device__ __forceinline__ void pin(float (&registers)[N]) {
#pragma unroll
    for (float& value : registers) cute::warpgroup_fence_operand(value);
  }

  static __device__ __forceinline__ void load_fragments(uint32_t (&to)[kSteps][4], const uint8_t* tile, int warpgroup) {
    static_assert(Blocks == 1);
    const int lane = threadIdx.x % 32, row = 64 * warpgroup + threadIdx.x % 128 / 32 * 16 + lane % 16;
    const auto* units = reinterpret_cast<const cute::uint128_t*>(tile + row * kPromotionDepth);
#pragma unroll
    for (int k = 0; k < kSteps; ++k) {
      cute::SM75_U32x4_LDSM_N::copy(units[(2 * k + lane / 16) ^ (lane % 8)], to[k][0], to[k][1], to[k][2], to[k][3]);
    }
  }

  template <class TallOperand, size_t... I>
  static __device__ __forceinline__ void wgmma(float* d, const TallOperand& tall, uint64_t wide, int k, bool accumulate,
                                               std::index_sequence<I...>) {
    namespace gmma = cute::SM90::GMMA;
    const auto scale = accumulate ? gmma::ScaleOut::One : gmma::ScaleOut::Zero;
    if constexpr (kTallInRegisters) {
      using Atom = decltype(gmma::rs_op_selector<CutlassFp8<Tall>, CutlassFp8<Wide>, float, Shape>());
      Atom::fma(tall[k][0], tall[k][1], tall[k][2], tall[k][3], advanced(wide, 32 * k), d[I]..., scale);
    } else {
      using Atom = decltype(gmma::ss_op_selector<CutlassFp8<Tall>, CutlassFp8<Wide>, float, Shape>());
      Atom::fma(advanced(tall, 32 * k), advanced(wide, 32 * k), d[I]..., scale);
    }
  }

  template <class TallOperand>
  static __device__ __forceinline__ void issue(float (&d)[kPiece / 2], const TallOperand& tall, uint64_t wide,
                                               bool accumulate) {
    pin(d);
    cute::warpgroup_arrive();
#pragma unroll
    for (int k = 0; k < kSteps; ++k)
      wgmma(d, tall, wide, k, accumulate || k > 0, std::make_index_sequence<kPiece / 2>{});
    cute::warpgroup_commit_batch();
  }
};

}  // namespace hilt::gemm
