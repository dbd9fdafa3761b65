// What the cast kernels share: their traits, how they reach a matrix, and how they start.
#pragma once

#include "kernels/cast/op.hpp"
#include "kernels/common/launch.cuh"
#include "kernels/common/strips.cuh"

namespace hilt::cast {

template <Family F, Kind K, DType D = DType::E4M3, int Tile = 0>
struct Kernel {
  using Op = cast::Op;
  static constexpr Family kFamily = F;
  static constexpr Op::Traits kTraits{K, D, Tile};
};

struct StripParams : Op::Args {
  Strips strips;
};

// For a kernel in which `lanes` neighbouring threads must share a row. In a column-major matrix few others do.
inline Strips strips_of(const Matrix& in, int64_t cols, int chunk, int depth, int lanes = 1) {
  if (!is_column_major(in)) return Strips(in.rows, cols, chunk, depth, lanes);
  return Strips(in.rows, cols, chunk, depth, lanes, std::max(lanes, 2)).downwards();
}

template <class T>
__device__ __forceinline__ T* element(const Matrix& matrix, int64_t row, int64_t col) {
  return static_cast<T*>(matrix.data) + row * matrix.row_stride + col * matrix.col_stride;
}

// Most kernels are compiled for the first two, so that the usual case pays no registers or instructions for the others.
enum class Access {
  Regular,  // Every chunk is whole and aligned.
  Any,
  Spread,  // Any, by Chunk::load_spread.
};

// Whether a matrix is Regular for chunks of this many elements.
inline bool is_regular(const Matrix& matrix, int chunk) {
  const int size = size_of(matrix.dtype);
  const int64_t row_bytes = matrix.rows > 1 ? matrix.row_stride * size : 0;
  return matrix.col_stride == 1 && matrix.cols % chunk == 0 &&
         rows_aligned(matrix.data, row_bytes, std::min(chunk * size, 16));
}

// Launches a kernel that is compiled for Regular access, or its twin, Kernel::ForAny.
template <class Kernel, class Params>
cudaError_t launch_for(bool regular, const Grid& grid, const Params& params, const Queue& queue) {
  if (regular) return launch_kernel<Kernel>(grid, params, queue);
  return launch_kernel<typename Kernel::ForAny>(grid, params, queue);
}

template <Access A>
__device__ __forceinline__ int64_t stride_of(const Matrix& matrix) {
  return A == Access::Regular ? 1 : matrix.col_stride;
}

template <class T, Access A>
__device__ __forceinline__ const T* first_of(const Matrix& matrix, const Share& share) {
  return static_cast<const T*>(matrix.data) + share.row * matrix.row_stride + share.col * stride_of<A>(matrix);
}

// Lets the next kernel start, and waits for the one before. Meanwhile a block that may have started early asks L2 for
// the chunks that it will load, which is safe even if that kernel is still writing them.
template <int Depth, class T, class Has>
__device__ __forceinline__ void prefetch_and_wait(const T* first, int64_t step, Has has) {
  release_next_kernel();
#if __CUDA_ARCH__ >= 900
  constexpr int kEarlyBlocks = 1024;
  if (blockIdx.x < kEarlyBlocks) {
#pragma unroll
    for (int i = 0; i < Depth; ++i) {
      if (has(i)) asm volatile("prefetch.global.L2 [%0];" ::"l"(first + i * step));
    }
  }
#endif
  wait_for_previous_kernel();
}

template <int Depth, class T, Access A = Access::Any>
__device__ __forceinline__ void prefetch_and_wait(const Matrix& matrix, const Share& share) {
  prefetch_and_wait<Depth>(first_of<T, A>(matrix, share), share.step * stride_of<A>(matrix),
                           [&](int i) { return share.has(i); });
}

}  // namespace hilt::cast
