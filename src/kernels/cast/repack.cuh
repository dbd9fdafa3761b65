// Copies matrices with any strides into aligned, dense rows, which every GEMM kernel can read.
//
// Threads write units of 16 bytes. In a dense row, a unit is shifted out of the two aligned ones around it. Any other
// source is gathered down its columns, and a tile of units turns in shared memory.
#pragma once

#include <algorithm>

#include "kernels/cast/chunk.cuh"
#include "kernels/cast/repack_op.hpp"

namespace hilt::cast {

// T stands for every type of its size.
template <Family F, class T>
struct Repack {
  using Op = RepackOp;
  static constexpr Family kFamily = F;
  static constexpr Op::Traits kTraits = sizeof(T);
  static constexpr int kMaxThreads = 256;
  static constexpr int kUnit = 16 / sizeof(T), kPerWord = 4 / sizeof(T);
  static constexpr int kTileRows = 64, kTileUnits = 8, kTurns = kTileRows * kTileUnits / kMaxThreads;

  struct Params {
    Op::Copy copies[2];
    int64_t first_blocks;
  };

  static constexpr bool is_dense(const Matrix& in) { return in.col_stride == 1; }
  static constexpr int64_t units_of(const Matrix& in) { return ceil_div(in.cols, kUnit); }

  // The first `count` elements, then zeros.
  static __device__ __forceinline__ uint4 gather(const T* first, int64_t stride, int64_t count) {
    const int present = max(int64_t{0}, min(int64_t{kUnit}, count));
    uint32_t elements[kUnit], words[4] = {};
#pragma unroll
    for (int i = 0; i < kUnit; ++i) elements[i] = i < present ? first[i * stride] : 0;
#pragma unroll
    for (int i = 0; i < kUnit; ++i) words[i / kPerWord] |= elements[i] << i % kPerWord * 8 * sizeof(T);
    return {words[0], words[1], words[2], words[3]};
  }

  static __device__ __forceinline__ uint4 shift_out(const T* first) {
    const int skew = reinterpret_cast<uintptr_t>(first) % 16;
    const auto* pair = reinterpret_cast<const uint4*>(first - skew / sizeof(T));
    const uint4 low = pair[0], high = pair[1];
    uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int i = 0; i < 6; ++i) words[i] = skew & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) words[i] = skew & 4 ? words[i + 1] : words[i];
    const auto word = [&](int i) { return __funnelshift_r(words[i], words[i + 1], 8 * skew); };
    return {word(0), word(1), word(2), word(3)};
  }

  static __device__ __forceinline__ void realign(const Op::Copy& copy, const T* from, T* to, int64_t block) {
    const Matrix& in = copy.in;
    const int64_t index = block * kMaxThreads + threadIdx.x, row = index / units_of(in);
    const int64_t col = (index - row * units_of(in)) * kUnit;
    // One choice for the whole warp, which would otherwise wait for memory twice.
    const bool inside = __all_sync(~0u, col > 0 && col + 2 * kUnit <= in.cols);
    from += row * in.row_stride + col;
    prefetch_and_wait<1>(from, 0, [&](int) { return row < in.rows; });
    if (row >= in.rows) return;
    *reinterpret_cast<uint4*>(to + row * copy.out.row_stride + col) =
        inside ? shift_out(from) : gather(from, 1, in.cols - col);
  }

  static __device__ __forceinline__ void turn(const Op::Copy& copy, const T* from, T* to, int64_t block) {
    __shared__ uint4 tile[kTileRows][kTileUnits + 1];
    const Matrix& in = copy.in;
    const int64_t tiles_down = ceil_div(in.rows, kTileRows), across = block / tiles_down;
    const int64_t first_row = (block - across * tiles_down) * kTileRows, first_unit = across * kTileUnits;
    const int down = threadIdx.x % kTileRows, along = threadIdx.x / kTileRows * kTurns;
    const int64_t row = first_row + down, early = (first_unit + along) * kUnit + down % (kTurns * kUnit);
    prefetch_and_wait<1>(from + row * in.row_stride + early * in.col_stride, 0,
                         [&](int) { return row < in.rows && early < in.cols; });
    uint4 units[kTurns];
#pragma unroll
    for (int i = 0; i < kTurns; ++i) {
      const int64_t col = (first_unit + along + i) * kUnit;
      units[i] =
          gather(from + row * in.row_stride + col * in.col_stride, in.col_stride, row < in.rows ? in.cols - col : 0);
    }
#pragma unroll
    for (int i = 0; i < kTurns; ++i) tile[down][along + i] = units[i];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kTurns; ++i) {
      const int line = (i * kMaxThreads + threadIdx.x) / kTileUnits, unit = threadIdx.x % kTileUnits;
      if (first_row + line >= in.rows || first_unit + unit >= units_of(in)) continue;
      reinterpret_cast<uint4*>(to + (first_row + line) * copy.out.row_stride)[first_unit + unit] = tile[line][unit];
    }
  }

  static __device__ __forceinline__ void run(const Params& params) {
    const bool second = blockIdx.x >= params.first_blocks;
    const Op::Copy& copy = params.copies[second];
    if (blockIdx.y >= copy.batch) return;
    const T* from = static_cast<const T*>(copy.in.data) + blockIdx.y * copy.in_batch_stride;
    T* to = static_cast<T*>(copy.out.data) + blockIdx.y * copy.out_batch_stride;
    const int64_t block = blockIdx.x - second * params.first_blocks;
    if (is_dense(copy.in)) {
      realign(copy, from, to, block);
    } else {
      turn(copy, from, to, block);
    }
  }

  static int64_t blocks_for(const Matrix& in) {
    return is_dense(in) ? ceil_div(in.rows * units_of(in), kMaxThreads)
                        : ceil_div(in.rows, kTileRows) * ceil_div(units_of(in), kTileUnits);
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const Params params{{args.first, args.second}, blocks_for(args.first.in)};
    const Grid grid{.blocks = params.first_blocks + blocks_for(args.second.in),
                    .threads = kMaxThreads,
                    .layers = std::max(args.first.batch, args.second.batch)};
    return launch_kernel<Repack>(grid, params, queue);
  }
};

}  // namespace hilt::cast
