// The portable GEMM: cp.async into swizzled shared memory, then mma.sync.
//
// Narrow tiles spread K over warps. All sums meet in shared memory, in a fixed order, on their way to the epilogue.
#pragma once

#include <cute/arch/copy_sm80.hpp>

#include "kernels/common/launch.cuh"
#include "kernels/gemm/block_scales.cuh"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/sm80_warp.cuh"

namespace hilt::gemm {

template <Family F, class Config, int WarpsM, int WarpsN, int WarpsK>
struct MmaGemm {
  using Op = gemm::Op;
  static constexpr Family kFamily = F;
  static constexpr Op::Traits kTraits = Config::traits(Schedule::Mma);
  static constexpr int kTileM = Config::kTileM, kTileN = Config::kTileN, kDepth = Config::kDepth;
  static constexpr int kMaxThreads = 32 * WarpsM * WarpsN * WarpsK;
  static constexpr int kWarpM = kTileM / WarpsM, kWarpN = kTileN / WarpsN, kWarpK = kDepth / WarpsK;
  using Warp = std::conditional_t<Config::kDecodes, DecodingWarp<F, Config, kWarpM, kWarpN, kWarpK>,
                                  DirectWarp<F, Config, kWarpM, kWarpN, kWarpK>>;
  using Stage = MmaStage<Config>;
  using TileFactors = Factors<kTileM, kTileN>;
  static constexpr int kStages = std::min<int>(6, (max_shared_bytes(F) - sizeof(TileFactors)) / sizeof(Stage));
  static_assert(kStages >= 2);

  struct Shared {
    union {
      Stage stages[kStages];
      float2 sums[WarpsK][kTileM][kTileN / 2 + 4];
    };
    TileFactors factors;
  };
  static_assert(sizeof(Shared) <= max_shared_bytes(F));

  // One thread's share of an operand's tile. Whatever lies past K arrives as zeros.
  template <int Rows, int RowBytes>
  class Copier {
    static constexpr int kUnits = RowBytes / 16, kRowStep = kMaxThreads / kUnits, kTurns = ceil_div(Rows, kRowStep);
    const uint8_t* sources_[kTurns];
    int targets_[kTurns];  // Negative for a row that does not exist.
    int64_t left_;         // Bytes from this thread's column to the end of a row.

   public:
    // Rows from `rows` on keep what they held, which only affects outputs that do not exist.
    template <class Line>
    __device__ __forceinline__ Copier(int rows, int64_t bytes, Line line) {
      const int col = threadIdx.x % kUnits * 16;
      left_ = bytes - col;
#pragma unroll
      for (int i = 0; i < kTurns; ++i) {
        const int row = i * kRowStep + threadIdx.x / kUnits;
        sources_[i] = line(row) + (left_ > 0 ? col : 0);
        targets_[i] = row < min(Rows, rows) ? swizzled<RowBytes>(row, col) : -1;
      }
    }

    __device__ __forceinline__ void copy_next(uint8_t* tile) {
      const int valid = max(int64_t{0}, min(int64_t{16}, left_));
      left_ -= RowBytes;
      const int step = left_ > 0 ? RowBytes : 0;
#pragma unroll
      for (int i = 0; i < kTurns; ++i) {
        if (targets_[i] >= 0) copy_async<16>(tile + targets_[i], sources_[i], valid);
        sources_[i] += step;
      }
    }
  };

  template <int Rows, class Line>
  static __device__ __forceinline__ auto scale_copier(const BlockScales& scales, int k, Line line) {
    if constexpr (Config::kBlocks != Blocks::None) {
      return ScaleCopier<Config::kBlocks, kDepth, Rows, kMaxThreads>(scales, k, threadIdx.x, line);
    } else {
      return nullptr;
    }
  }

  static __device__ __forceinline__ void multiply(Warp& warp, const Tile<1>& tile, Shared& shared) {
    const Op::Args& args = tile.args;
    Copier<kTileM, Config::kRowBytesA> a(args.m - tile.first_row, row_bytes(Config::kA, args.k),
                                         [&](int row) { return args.a.data + (tile.first_row + row) * args.a.stride; });
    Copier<kTileN, Config::kRowBytesB> b(kTileN, row_bytes(Config::kB, args.k),
                                         [&](int col) { return tile.weights(col); });
    [[maybe_unused]] const auto a_scales =
        scale_copier<kTileM>(args.a.scales, args.k, [&](int row) { return tile.token_scales(row); });
    [[maybe_unused]] const auto b_scales =
        scale_copier<kTileN>(args.b.scales, args.k, [&](int col) { return tile.weight_scales(col); });
    const int steps = ceil_div(args.k, kDepth);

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
      load_step(step + kStages - 1);
      warp.multiply(shared.stages[static_cast<uint32_t>(step) % kStages], step, steps);
    }
  }

  struct Place {
    int row, col, count;
    __device__ int down(int) const { return 0; }
    __device__ int across(int i) const { return i; }
    __device__ bool has(int i) const { return i < count; }
  };

  // Each thread takes two neighbouring columns of the tile at a time, which under SwiGLU make one output.
  static __device__ __forceinline__ void finish(const Tile<1>& tile, const Shared& shared) {
    const Op::Args& args = tile.args;
    const Epilogue& epilogue = args.epilogue;
    const int rows = min(kTileM, args.m - tile.first_row);
#pragma unroll 1
    for (int at = threadIdx.x; at < rows * (kTileN / 2); at += kMaxThreads) {
      const int row = at / (kTileN / 2), pair = at % (kTileN / 2), col = tile.first_col + outputs_of(args, 2 * pair);
      float values[2] = {};
#pragma unroll
      for (const auto& part : shared.sums) {
        values[0] += part[row][pair].x;
        values[1] += part[row][pair].y;
      }
      values[0] *= Warp::factor();
      values[1] *= Warp::factor();
      shared.factors.apply(values, row, 2 * pair);
      if (args.gated()) values[0] = swiglu(values[0], values[1]);
      const Place place{tile.first_row + row, col, min(outputs_of(args, 2), args.n - col)};
      complete(values, epilogue, place, epilogue.in_pairs && !args.gated());
    }
  }

  static __device__ __forceinline__ void run(const Op::Args& args) {
    extern __shared__ __align__(1024) uint8_t memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const int cols = outputs_of(args, kTileN);
    const int2 at = tile_at(blockIdx.x, ceil_div(args.m, kTileM), ceil_div(args.n, cols), args.options.group);
    const Tile<1> tile{args, at.x * kTileM, at.y * cols};
    const int index = threadIdx.x / 32, lane = threadIdx.x % 32, slice = index / (WarpsM * WarpsN);
    Warp warp(tile, index % WarpsM * kWarpM, index / WarpsM % WarpsN * kWarpN, slice * kWarpK);
    multiply(warp, tile, shared);

    __syncthreads();
    Warp::for_each_fragment([&](int i, int j) {
      const int row = warp.row + 16 * i + lane / 4, pair = warp.col / 2 + 4 * j + lane % 4;
      shared.sums[slice][row][pair] = {warp.sums[i][j][0], warp.sums[i][j][1]};
      shared.sums[slice][row + 8][pair] = {warp.sums[i][j][2], warp.sums[i][j][3]};
    });
    __syncthreads();
    finish(tile, shared);
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const int64_t tiles = int64_t{ceil_div(args.m, kTileM)} * ceil_div(args.n, outputs_of(args, kTileN));
    return launch_kernel<MmaGemm>({tiles, kMaxThreads, sizeof(Shared)}, args, queue);
  }
};

}  // namespace hilt::gemm
