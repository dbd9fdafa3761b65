// A whole gather-GEMM-scatter in one launch, for problems so small that launches would be most of their time, and for
// fp64. It takes any strides and needs no tensor cores.
//
// A block owns 32 x 32 results. It gathers both factors to shared memory, where four groups of threads divide the
// depth.
#pragma once

#include "kernels/sparse/grouping.cuh"

namespace hilt::sparse {

template <DType D>
struct GatheredProduct : Step<GatheredProduct<D>, GatheredArgs, D, Grouping::kThreads> {
  using T = Element<D>;
  using S = Sum<D>;
  static constexpr int kThreads = Grouping::kThreads, kSide = GatheredArgs::kSide, kGroups = 4, kMinBlocks = 2;
  static constexpr int kDepth = 512 / sizeof(S), kLoads = kSide * kDepth / kThreads;
  static constexpr int64_t kNowhere = INT64_MIN / 4;  // An offset that makes any sum of two less than half of it.

  using Quad = Run<S, 4>;

  struct Tile {
    alignas(16) S lines[kDepth][kSide + 4];
    int64_t row_offsets[kSide], depth_offsets[kDepth];
  };

  static __device__ __forceinline__ int64_t offset_of(const Index& index, int64_t i, int64_t count, int64_t stride) {
    const int64_t at = i < count ? checked_row(index, i) : -1;
    return at < 0 ? kNowhere : at * stride;
  }

  // visit(i, row, depth) for this thread's elements. Adjacent threads follow whichever dimension is dense.
  template <class Visit>
  static __device__ __forceinline__ void for_each_element(const Factor& factor, int depth, Visit visit) {
    const bool along = factor.matrix.col_stride == 1;
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (i / 4 * 32 >= depth) break;
      visit(i, along ? threadIdx.x / 16 + i % 2 * 16 : threadIdx.x % 32,
            i / 2 * 16 + (along ? threadIdx.x % 16 : threadIdx.x / 32 + i % 2 * 8));
    }
  }

  // What is missing becomes NaN. That reaches a stored result only from an index out of range.
  static __device__ __forceinline__ void load(const GatheredArgs& args, Tile (&tiles)[2], int depth) {
    T read[2][kLoads];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      for_each_element(args.factors[side], depth, [&](int i, int row, int at) {
        const int64_t offset = tiles[side].row_offsets[row] + tiles[side].depth_offsets[at];
        read[side][i] = offset < kNowhere / 2 ? T(NAN) : static_cast<const T*>(args.factors[side].matrix.data)[offset];
      });
    }
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      for_each_element(args.factors[side], depth,
                       [&](int i, int row, int at) { tiles[side].lines[at][row] = S(read[side][i]); });
    }
  }

  static __device__ __forceinline__ void run(const GatheredArgs& args) {
    __shared__ Tile tiles[2];
    static_assert(sizeof(tiles) >= 4 * Grouping::kSharedWords && kGroups * kSide <= 2 * kDepth);
    const int block = blockIdx.x - args.group.blocks;
    if (block < 0) return Grouping::run(args.group, blockIdx.x, reinterpret_cast<uint32_t*>(tiles));
    const int rows = args.factors[0].matrix.rows, cols = args.out.cols, total_depth = args.factors[0].matrix.cols;
    const int column_tiles = ceil_div(cols, kSide),
              firsts[] = {block / column_tiles * kSide, block % column_tiles * kSide};
    const int side = threadIdx.x / (kThreads / 2), own = threadIdx.x % (kThreads / 2);
    const Factor& factor = args.factors[side];
    const int64_t row_offset =
        offset_of(factor.rows, firsts[side] + own % kSide, factor.matrix.rows, factor.matrix.row_stride);
    const int first_col = firsts[1] + threadIdx.x % 8, place = firsts[0] + threadIdx.x / 8;
    const int64_t target = place < rows ? checked_row(args.out_index, place) : -1;
    if (own < kSide) tiles[side].row_offsets[own] = row_offset;
    S old[4] = {};
    if (target >= 0 && args.beta != 0) {
      with_element_type(args.out.dtype, [&]<class Out>(Out) {
#pragma unroll
        for (int i = 0; i < 4; ++i) old[i] = S(element<Out>(args.out, target, min(first_col + 8 * i, cols - 1)));
      });
    }

    const int group = threadIdx.x / 64, left = threadIdx.x % 64 / 8 * 4, right = threadIdx.x % 8 * 4;
    Quad sums[4] = {};
    for (int base = 0; base < total_depth; base += kDepth) {
      const int depth = min(kDepth, total_depth - base);
      if (own < kDepth) {
        tiles[side].depth_offsets[own] = offset_of(factor.depth, base + own, total_depth, factor.matrix.col_stride);
      }
      __syncthreads();
      load(args, tiles, depth);
      __syncthreads();
#pragma unroll 4
      for (int at = group; at < depth; at += kGroups) {
        const Quad a = reinterpret_cast<Quad&>(tiles[0].lines[at][left]);
        const Quad b = reinterpret_cast<Quad&>(tiles[1].lines[at][right]);
#pragma unroll
        for (int i = 0; i < 16; ++i) sums[i / 4].values[i % 4] += a.values[i / 4] * b.values[i % 4];
      }
    }

    const auto partial = [&](int of, int row, int col) -> S& { return tiles[of % 2].lines[of / 2 * kSide + row][col]; };
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 4; ++i) reinterpret_cast<Quad&>(partial(group, left + i, right)) = sums[i];
    __syncthreads();
    if (target < 0) return;
    with_element_type(args.out.dtype, [&]<class Out>(Out) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        S sum = 0;
#pragma unroll
        for (int of = 0; of < kGroups; ++of) sum += partial(of, threadIdx.x / 8, threadIdx.x % 8 + 8 * i);
        const int col = first_col + 8 * i;
        if (col < cols) element<Out>(args.out, target, col) = Out(S(args.alpha) * sum + S(args.beta) * old[i]);
      }
    });
  }

  static int64_t threads(const GatheredArgs& args) {
    const int64_t tiles = ceil_div(args.factors[0].matrix.rows, kSide) * ceil_div(args.out.cols, kSide);
    return (args.group.blocks + tiles) * kThreads;
  }
};

}  // namespace hilt::sparse
