// One-byte scales between the logical layout and cuBLAS's: tiles of 128 rows by 4 blocks, each stored as [32][4][4].
//
// A thread moves one [4][4], and neighbouring threads take neighbouring tiles, so both sides move in whole sectors.
// The swizzled side is a matrix of a single row.
#pragma once

#include "kernels/cast/chunk.cuh"

namespace hilt::cast {

struct ScalePosition {
  int64_t row, col;
};

// Where the first of a swizzled word's four scales lies in the logical layout, whose rows have `blocks` scales.
constexpr ScalePosition unswizzled(uint32_t tile, uint32_t word, int64_t blocks) {
  const uint32_t tiles_across = ceil_div(blocks, 4);
  return {int64_t{tile / tiles_across} * 128 + word % 4 * 32 + word / 4, int64_t{tile % tiles_across} * 4};
}

template <Family F, Kind K>
struct Swizzle : Kernel<F, K> {
  static constexpr int kTiles = 8, kTileBytes = 512;
  static constexpr int kMaxThreads = 32 * kTiles;
  static constexpr bool kForwards = K == Kind::Swizzle;
  using Scales = Chunk<uint8_t, 4>;
  using Square = Chunk<uint8_t, 16>;

  static __device__ __forceinline__ void run(const Op::Args& args) {
    const Matrix& logical = kForwards ? args.in : args.out;
    const uint32_t tile = blockIdx.x * kTiles + threadIdx.x % kTiles, line = threadIdx.x / kTiles;
    const ScalePosition position = unswizzled(tile, 4 * line, logical.cols);
    const int64_t row = position.row, col = position.col;
    const int64_t swizzled = int64_t{tile} * kTileBytes + line * sizeof(Square);
    const auto has = [&](int i) { return row + 32 * i < logical.rows; };
    release_next_kernel();
    wait_for_previous_kernel();
    if (kForwards) {
      Scales held[4];
      const int count = Scales::within(logical.cols - col);
      Scales::load(held, logical, element<uint8_t>(logical, row, col), 32 * logical.row_stride, count == 4,
                   [&](int i) { return has(i) ? count : 0; });
      Square{held[0].words[0], held[1].words[0], held[2].words[0], held[3].words[0]}.store(args.out, 0, swizzled);
    } else {
      const Square square = Square::load(args.in, 0, swizzled);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (has(i)) Scales{square.words[i]}.store(logical, row + 32 * i, col);
      }
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const int64_t bytes = (kForwards ? args.out : args.in).cols;
    return launch_kernel<Swizzle>({ceil_div(bytes, kTiles * kTileBytes), kMaxThreads}, args, queue);
  }
};

}  // namespace hilt::cast
