// One-byte scales between the logical layout and cuBLAS's: tiles of 128 rows by 4 blocks, each stored as [32][4][4].
//
// A thread moves the four scales that one row has in one tile. The swizzled side is a matrix of a single row.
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
  static constexpr int kMaxThreads = 128;
  static constexpr bool kForwards = K == Kind::Swizzle;
  using Scales = Chunk<uint8_t, 4>;

  static __device__ __forceinline__ void run(const Op::Args& args) {
    const auto [row, col] = unswizzled(blockIdx.x, threadIdx.x, (kForwards ? args.in : args.out).cols);
    const int64_t swizzled = (int64_t{blockIdx.x} * kMaxThreads + threadIdx.x) * 4;
    release_next_kernel();
    wait_for_previous_kernel();
    if (kForwards) {
      Scales::load(args.in, row, col).store(args.out, 0, swizzled);
    } else if (row < args.out.rows) {
      Scales::load(args.in, 0, swizzled).store(args.out, row, col);
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    return launch_kernel<Swizzle>({(kForwards ? args.out : args.in).cols / (4 * kMaxThreads), kMaxThreads}, args,
                                  queue);
  }
};

}  // namespace hilt::cast
