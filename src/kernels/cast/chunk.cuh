// Eight neighbouring elements of a row: what one thread moves at a time in every cast kernel.
#pragma once

#include <algorithm>

#include "kernels/cast/op.hpp"
#include "kernels/common/floats.cuh"
#include "kernels/common/launch.cuh"

namespace hilt::cast {

constexpr int kChunk = 8;

template <Family F, Kind K, DType D>
struct Kernel {
  using Op = cast::Op;
  static constexpr Family kFamily = F;
  static constexpr Op::Traits kTraits{K, D};
};

template <class T>
struct Chunk {
  using Word = std::conditional_t<sizeof(T) == 1, uint2, uint4>;
  static constexpr int kWords = kChunk * sizeof(T) / sizeof(Word);
  Word words[kWords];

  __device__ T& operator[](int i) { return reinterpret_cast<T*>(words)[i]; }
  __device__ const T& operator[](int i) const { return reinterpret_cast<const T*>(words)[i]; }

  // Columns past the end of the row read as zero.
  static __device__ __forceinline__ Chunk load(const Matrix& matrix, int64_t row, int64_t col) {
    const T* source = static_cast<const T*>(matrix.data) + row * matrix.row_stride + col * matrix.col_stride;
    Chunk chunk{};
    if (is_whole(matrix, source, col)) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) chunk.words[i] = reinterpret_cast<const Word*>(source)[i];
    } else if (col < matrix.cols) {
      chunk = gather(source, matrix.col_stride, matrix.cols - col);
    }
    return chunk;
  }

  __device__ __forceinline__ void store(const Matrix& matrix, int64_t row, int64_t col) const {
    T* target = static_cast<T*>(matrix.data) + row * matrix.row_stride + col;
    if (is_whole(matrix, target, col)) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) reinterpret_cast<Word*>(target)[i] = words[i];
    } else if (col < matrix.cols) {
      scatter(*this, target, matrix.cols - col);
    }
  }

  __device__ __forceinline__ float amax() const {
    float largest = 0;
#pragma unroll
    for (int i = 0; i < kChunk; ++i) largest = max_keeping_nan(largest, fabsf(static_cast<float>((*this)[i])));
    return largest;
  }

 private:
  static __device__ __forceinline__ bool is_whole(const Matrix& matrix, const T* at, int64_t col) {
    return matrix.col_stride == 1 && col + kChunk <= matrix.cols && reinterpret_cast<uintptr_t>(at) % sizeof(Word) == 0;
  }

  static __device__ __noinline__ Chunk gather(const T* source, int64_t stride, int64_t count) {
    Chunk chunk{};
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (i < count) chunk[i] = source[i * stride];
    }
    return chunk;
  }

  static __device__ __noinline__ void scatter(Chunk chunk, T* target, int64_t count) {
#pragma unroll
    for (int i = 0; i < kChunk; ++i) {
      if (i < count) target[i] = chunk[i];
    }
  }
};

// Deals a matrix's chunks to a grid's threads in batches, so that each thread has several loads in flight.
struct Sweep {
  static constexpr int kThreads = 256;
  static constexpr int kBatch = 4;

  static __host__ __device__ int64_t batches(const Matrix& matrix) {
    return ceil_div(matrix.rows * ceil_div(matrix.cols, kChunk), kThreads * kBatch);
  }

  // Loads this thread's share of one batch, then calls visit(chunk, row, col) for each chunk.
  template <class T, class Visit>
  static __device__ __forceinline__ void batch(const Matrix& matrix, int64_t index, Visit visit) {
    const int64_t per_row = ceil_div(matrix.cols, kChunk);
    Chunk<T> chunks[kBatch];
    int64_t rows[kBatch], cols[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int64_t chunk = (index * kBatch + i) * kThreads + threadIdx.x;
      rows[i] = matrix.rows == 1 ? 0 : chunk / per_row;
      cols[i] = rows[i] < matrix.rows ? (chunk - rows[i] * per_row) * kChunk : matrix.cols;
      chunks[i] = Chunk<T>::load(matrix, rows[i], cols[i]);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (cols[i] < matrix.cols) visit(chunks[i], rows[i], cols[i]);
    }
  }
};

// The maximum of non-negative values over each aligned group of `width` threads, a power of two. NaN wins, because
// its bits compare above infinity's. The whole block calls this, once.
__device__ __forceinline__ float group_max(float value, int width) {
  uint32_t bits = __float_as_uint(value) & 0x7fffffff;
  if (width < 32) {
    for (int step = 1; step < width; step *= 2) bits = max(bits, __shfl_xor_sync(~0u, bits, step));
    return __uint_as_float(bits);
  }
  bits = __reduce_max_sync(~0u, bits);
  if (width > 32) {
    __shared__ uint32_t by_warp[32];
    const int warp = threadIdx.x / 32, warps = width / 32;
    if (threadIdx.x % 32 == 0) by_warp[warp] = bits;
    __syncthreads();
    bits = __reduce_max_sync(~0u, by_warp[(warp & -warps) + (threadIdx.x & (warps - 1))]);
  }
  return __uint_as_float(bits);
}

}  // namespace hilt::cast
