// The portable GEMM: cp.async into swizzled shared memory, then mma.sync.
//
// Narrow tiles spread K over warps, whose sums meet in shared memory, in a fixed order, on their way to the epilogue.
#pragma once

#include <cute/arch/copy_sm80.hpp>

#include "kernels/common/launch.cuh"
#include "kernels/gemm/block_scales.cuh"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/sm80_copiers.cuh"
#include "kernels/gemm/sm80_dense_warp.cuh"
#include "kernels/gemm/tile_order.cuh"

namespace hilt::gemm {

template <Family F, class Config, int WarpsM, int WarpsN, int WarpsK,
          template <class, int, int, int> class Fp32Warp = ScalarWarp>
struct MmaGemm {
  using Op = gemm::Op;
  static constexpr Family kFamily = F;
  static constexpr bool kInFp64 = !std::is_same_v<Fp32Warp<Config, 16, 16, 16>, ScalarWarp<Config, 16, 16, 16>>;
  static constexpr Op::Traits kTraits = Config::traits(Schedule::Mma, kInFp64);
  static constexpr int kTileM = Config::kTileM, kTileN = Config::kTileN, kDepth = Config::kDepth;
  static constexpr int kMaxThreads = 32 * WarpsM * WarpsN * WarpsK;
  static constexpr int kMinBlocks = kInFp64 && kTileM * kTileN <= 64 * 64 ? 3 * 128 / kMaxThreads : 1;
  static constexpr int kWarpM = kTileM / WarpsM, kWarpN = kTileN / WarpsN, kWarpK = kDepth / WarpsK;
  using QuantizedWarp = std::conditional_t<Config::kDecodes, DecodingWarp<F, Config, kWarpM, kWarpN, kWarpK>,
                                           DirectWarp<F, Config, kWarpM, kWarpN, kWarpK>>;
  using FloatWarp =
      std::conditional_t<Config::kA == DType::F32 && !Config::kFastAccum, Fp32Warp<Config, kWarpM, kWarpN, kWarpK>,
                         DenseWarp<Config, kWarpM, kWarpN, kWarpK>>;
  using Warp = std::conditional_t<Config::kDense, FloatWarp, QuantizedWarp>;
  using Stage = MmaStage<Config>;
  using TileFactors = Factors<kTileM, kTileN>;
  // Steps in fp64 are long, so shared memory does more good as further blocks.
  static constexpr int kStages =
      std::min<int>(kInFp64 ? 3 : 6, (max_shared_bytes(Family::Sm80) - sizeof(TileFactors)) / sizeof(Stage));
  static_assert(kStages >= 2);

  struct Params {
    Op::Args args;
    TileOrder order;
  };

  struct Shared {
    union {
      Stage stages[kStages];
      float2 sums[WarpsK][WarpsK > 1 ? kTileM : 1][kTileN / 2 + 4];
    };
    TileFactors factors;
  };
  static_assert(sizeof(Shared) <= max_shared_bytes(F));

  template <int Rows, class Line>
  static __device__ __forceinline__ auto scale_copier(const BlockScales& scales, int k, Line line) {
    if constexpr (Config::kBlocks != Blocks::None) {
      return ScaleCopier<Config::kBlocks, kDepth, Rows, kMaxThreads>(scales, k, threadIdx.x, line);
    } else {
      return nullptr;
    }
  }

  // For `depth` elements of K from `first` on.
  template <bool Transposed>
  static __device__ __forceinline__ auto weight_copier(const Tile<1>& tile, int first, int depth) {
    const Op::Args& args = tile.args;
    if constexpr (Transposed) {
      return TransposedCopier<kDepth, row_bytes(Config::kB, kTileN), kMaxThreads>(
          tile.origin(args.b) + first * args.b.stride + row_bytes(Config::kB, tile.first_col), args.b.stride,
          row_bytes(Config::kB, args.n - tile.first_col), depth);
    } else {
      return Copier<kTileN, Config::kRowBytesB, kMaxThreads>(
          min(args.n - tile.first_col, kTileN) << args.gated(), row_bytes(Config::kB, depth),
          [&](int col) { return tile.weights(col) + row_bytes(Config::kB, first); });
    }
  }

  template <bool Transposed>
  static __device__ __forceinline__ void multiply(Warp& warp, const Tile<1>& tile, Shared& shared) {
    const Op::Args& args = tile.args;
    const int steps = tile.steps<Config>().count, first = tile.steps<Config>().first * kDepth;
    Copier<kTileM, Config::kRowBytesA, kMaxThreads> a(
        args.m - tile.first_row, row_bytes(Config::kA, args.k - first), [&](int row) {
          return tile.origin(args.a) + (tile.first_row + row) * args.a.stride + row_bytes(Config::kA, first);
        });
    auto b = weight_copier<Transposed>(tile, first, args.k - first);
    [[maybe_unused]] const auto a_scales =
        scale_copier<kTileM>(args.a.scales, args.k, [&](int row) { return tile.token_scales(row); });
    [[maybe_unused]] const auto b_scales =
        scale_copier<kTileN>(args.b.scales, args.k, [&](int col) { return tile.weight_scales(col); });
    release_next_kernel();
    wait_for_previous_kernel();

    const auto load_step = [&](uint32_t step) {
      if (step < steps) {
        Stage& stage = shared.stages[step % kStages];
        b.copy_next(stage.b);
        a.copy_next(stage.a);
        if constexpr (Config::kBlocks != Blocks::None) {
          b_scales.copy(stage.scales, step);
          if constexpr (!Config::kDecodes) a_scales.copy(stage.scales + kTileN * Stage::kWords, step);
        }
      }
      cute::cp_async_fence();
    };
#pragma unroll 1
    for (int step = 0; step < kStages - 1; ++step) load_step(step);
    shared.factors.template load<kMaxThreads>(tile, threadIdx.x);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      cute::cp_async_wait<kStages - 2>();
      __syncthreads();
      const Stage& stage = shared.stages[static_cast<uint32_t>(step) % kStages];
      warp.template begin<Transposed>(stage);
      load_step(step + kStages - 1);
      warp.template multiply<Transposed>(stage, step, steps);
    }
    warp.end();
  }

  // Values come in pairs of neighbouring columns of the tile, which under SwiGLU make one output. The pairs lie as
  // mma.sync's sums do.
  struct Place {
    int batch, row, col, downs, acrosses;
    bool gated;
    static __device__ int down(int i) { return i / 2 % 2 * 8; }
    __device__ int across(int i) const { return (i / 4 * 8 >> gated) + i % 2; }
    __device__ bool has(int i) const { return down(i) < downs && across(i) < acrosses && !(gated && i % 2); }
  };

  static __device__ __forceinline__ bool to_integers(const Op::Args& args) {
    return Config::kIntegers && args.epilogue.out_dtype == DType::I32;
  }

  template <int N>
  static __device__ __forceinline__ void finish(float (&values)[N], const Tile<1>& tile, int row, int col,
                                                const TileFactors& factors) {
    const Op::Args& args = tile.args;
    const int first_row = tile.first_row + row, first_col = tile.first_col + outputs_of(args, col);
    const Place place{tile.batch, first_row, first_col, args.m - first_row, args.n - first_col, args.gated()};
    if (to_integers(args)) return complete_integers(values, args.epilogue, place, args.epilogue.in_pairs);
#pragma unroll
    for (int i = 0; i < N; i += 2) {
      values[i] *= Warp::factor();
      values[i + 1] *= Warp::factor();
      factors.apply(values + i, row + Place::down(i), col + i / 4 * 8);
    }
    if (args.gated()) {
#pragma unroll
      for (int i = 0; i < N; i += 2) values[i] = swiglu(values[i], values[i + 1]);
    }
    complete(values, args.epilogue, place, args.epilogue.in_pairs && !args.gated());
  }

  static __device__ __forceinline__ void finish_from_registers(const Warp& warp, const Tile<1>& tile,
                                                               const Shared& shared) {
    constexpr int kCols = std::min(kWarpN, 32), kRuns = kWarpN / kCols;
    const int lane = threadIdx.x % 32;
    float all[kWarpM * kWarpN / 32];
#pragma unroll
    for (int i = 0; i < kWarpM * kWarpN / 32; ++i)
      all[i] = warp.sums[i / 4 / Warp::kAcross][i / 4 % Warp::kAcross][i % 4];
#pragma unroll 1
    for (int index = 0; index < kWarpM / 16 * kRuns; ++index) {
      float run[kCols / 2];
      take_run(run, all, index);
      finish(run, tile, warp.row + index / kRuns * 16 + lane / 4, warp.col + index % kRuns * kCols + lane % 4 * 2,
             shared.factors);
    }
  }

  static __device__ __forceinline__ void finish_from_slices(const Warp& warp, const Tile<1>& tile, Shared& shared) {
    const int lane = threadIdx.x % 32, slice = warp.first_k / kWarpK;
    Warp::for_each_fragment([&](int i, int j) {
      const int row = warp.row + 16 * i + lane / 4, pair = warp.col / 2 + 4 * j + lane % 4;
      shared.sums[slice][row][pair] = {warp.sums[i][j][0], warp.sums[i][j][1]};
      shared.sums[slice][row + 8][pair] = {warp.sums[i][j][2], warp.sums[i][j][3]};
    });
    __syncthreads();
    const int rows = min(kTileM, tile.args.m - tile.first_row);
#pragma unroll 1
    for (int at = threadIdx.x; at < rows * (kTileN / 2); at += kMaxThreads) {
      const int row = at / (kTileN / 2), pair = at % (kTileN / 2);
      float values[2] = {};
      with_constant<Config::kIntegers>(to_integers(tile.args), [&](auto integers) {
#pragma unroll
        for (const auto& part : shared.sums) {
          values[0] = add_sums<integers>(values[0], part[row][pair].x);
          values[1] = add_sums<integers>(values[1], part[row][pair].y);
        }
      });
      finish(values, tile, row, 2 * pair, shared.factors);
    }
  }

  static __device__ __forceinline__ void run(const Params& params) {
    const Op::Args& args = params.args;
    extern __shared__ __align__(1024) uint8_t memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const int cols = outputs_of(args, kTileN);
    const int2 at = params.order.at(blockIdx.x);
    const Tile<1> tile{args, at.x * kTileM, at.y * cols, kTraits.takes_batches() ? static_cast<int>(blockIdx.y) : 0};
    const int index = threadIdx.x / 32, slice = index / (WarpsM * WarpsN);
    Warp warp(tile, index % WarpsM * kWarpM, index / WarpsM % WarpsN * kWarpN, slice * kWarpK);
    with_constant<Config::kDense>(args.b.transposed,
                                  [&](auto transposed) { multiply<transposed>(warp, tile, shared); });
    __syncthreads();
    if constexpr (WarpsK == 1) {
      finish_from_registers(warp, tile, shared);
    } else {
      finish_from_slices(warp, tile, shared);
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const TileOrder order(ceil_div(args.m, kTileM), ceil_div(args.n, outputs_of(args, kTileN)), args.options.group);
    return launch_kernel<MmaGemm>({order.count(), kMaxThreads, sizeof(Shared), 1, false, args.batch},
                                  Params{args, order}, queue);
  }
};

}  // namespace hilt::gemm
