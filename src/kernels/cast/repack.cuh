// Copies matrices with any strides into aligned, dense rows, which every GEMM kernel can read.
//
// Threads write units of 16 bytes. They read a dense row along its length, and any other source down its columns, as a
// tile that turns in shared memory.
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
  static constexpr int kUnit = 16 / sizeof(T);
  static constexpr int kTileRows = 64, kTileUnits = 8, kTurns = kTileRows * kTileUnits / kMaxThreads;

  struct Params {
    Op::Copy copies[2];
    int64_t first_blocks;
  };

  static constexpr bool is_dense(const Matrix& in) { return in.col_stride == 1; }
  static constexpr int64_t units_of(const Matrix& in) { return ceil_div(in.cols, kUnit); }

  static __device__ __forceinline__ void realign(const Matrix& in, const Matrix& out, int64_t block) {
    const int64_t index = block * kMaxThreads + threadIdx.x, row = index / units_of(in);
    const int64_t col = (index - row * units_of(in)) * kUnit;
    prefetch_and_wait<1>(element<T>(in, row, col), 0, [&](int) { return row < in.rows; });
    const auto unit = Chunk<T, kUnit>::load(in, row, col);
    if (row < in.rows) unit.template store<Access::Regular>(out, row, col);
  }

  static __device__ __forceinline__ void turn(const Matrix& in, const Matrix& out, int64_t block) {
    __shared__ Chunk<T, kUnit> tile[kTileRows][kTileUnits + 1];
    const int64_t tiles_down = ceil_div(in.rows, kTileRows), across = block / tiles_down;
    const int64_t first_row = (block - across * tiles_down) * kTileRows, first_col = across * kTileUnits * kUnit;
    const int down = threadIdx.x % kTileRows, along = threadIdx.x / kTileRows * kTurns;
    const int64_t row = first_row + down, col = first_col + along * kUnit, early = col + down % (kTurns * kUnit);
    prefetch_and_wait<1>(element<T>(in, row, early), 0, [&](int) { return row < in.rows && early < in.cols; });
    using Units = Chunk<T, kTurns * kUnit>;
    const int count = row < in.rows ? Units::within(in.cols - col) : 0;
    *reinterpret_cast<Units*>(&tile[down][along]) = Units::load_spread(in, {row, col, 1, count});
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kTurns; ++i) {
      const int line = (i * kMaxThreads + threadIdx.x) / kTileUnits, unit = threadIdx.x % kTileUnits;
      if (first_row + line < in.rows)
        tile[line][unit].template store<Access::Regular>(out, first_row + line, first_col + unit * kUnit);
    }
  }

  static __device__ __forceinline__ void run(const Params& params) {
    const bool second = blockIdx.x >= params.first_blocks;
    const Op::Copy& copy = params.copies[second];
    if (blockIdx.y >= copy.batch) return;
    Matrix in = copy.in, out = copy.out;
    in.data = static_cast<T*>(in.data) + blockIdx.y * copy.in_batch_stride;
    out.data = static_cast<T*>(out.data) + blockIdx.y * copy.out_batch_stride;
    const int64_t block = blockIdx.x - second * params.first_blocks;
    if (is_dense(copy.in)) {
      realign(in, out, block);
    } else {
      turn(in, out, block);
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
