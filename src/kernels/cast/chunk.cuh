// Neighbouring elements of a row: what one thread moves at a time in every cast kernel.
//
// A whole, aligned chunk moves as vectors, and any other dense one as shifted units. A strided one is read by element.
#pragma once

#include "kernels/cast/kernel.cuh"
#include "kernels/cast/unaligned.cuh"
#include "kernels/common/floats.cuh"

namespace hilt::cast {

// The elements of larger magnitude in two words of packed floats, with any signs. NaN wins.
template <class T>
__device__ __forceinline__ uint32_t larger_magnitudes(uint32_t a, uint32_t b) {
  uint32_t larger;
  if constexpr (std::is_same_v<T, float>) {
    larger = __float_as_uint(max_keeping_nan(fabsf(__uint_as_float(a)), fabsf(__uint_as_float(b))));
#if __CUDA_ARCH__ >= 860
  } else if constexpr (std::is_same_v<T, __half>) {
    asm("max.NaN.xorsign.abs.f16x2 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
  } else {
    asm("max.NaN.xorsign.abs.bf16x2 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
#else
  } else {
    using Pair = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;
    reinterpret_cast<Pair&>(larger) =
        __hmax2_nan(__habs2(reinterpret_cast<Pair&>(a)), __habs2(reinterpret_cast<Pair&>(b)));
#endif
  }
  return larger;
}

// Element i of a word of packed floats.
template <class T>
__device__ __forceinline__ float unpack(uint32_t word, int i) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half2float(__ushort_as_half(word >> 16 * i));
  } else {
    return __uint_as_float(sizeof(T) == 4 ? word : i ? word & 0xffff0000 : word << 16);
  }
}

template <class T, int N = 8>
struct alignas(std::min<size_t>(N * sizeof(T), 16)) Chunk {
  static constexpr int kBytes = N * sizeof(T);
  static constexpr int kPerWord = 4 / sizeof(T);
  using Word = std::conditional_t<kBytes == 2, uint16_t, uint32_t>;
  Word words[kBytes / sizeof(Word)];

  __device__ T& operator[](int i) { return reinterpret_cast<T*>(words)[i]; }
  __device__ const T& operator[](int i) const { return reinterpret_cast<const T*>(words)[i]; }
  __device__ __forceinline__ float value(int i) const { return unpack<T>(words[i / kPerWord], i % kPerWord); }

  static __device__ __forceinline__ bool is_aligned(const T* at) {
    return reinterpret_cast<uintptr_t>(at) % alignof(Chunk) == 0;
  }

  // Loads chunks of a matrix that lie `step` elements apart in memory. Chunk i has count(i) elements, and the rest read
  // as zero. `regular` says that each is full or empty, and aligned like the first.
  template <Access A = Access::Any, int Depth, class Count>
  static __device__ __forceinline__ void load(Chunk (&chunks)[Depth], const Matrix& matrix, const T* first,
                                              int64_t step, bool regular, Count count) {
    const bool is_idle = count(0) <= 0;
    if (A == Access::Regular ||
        __all_sync(__activemask(), is_idle || (regular && matrix.col_stride == 1 && is_aligned(first)))) [[likely]] {
#pragma unroll
      for (int i = 0; i < Depth; ++i) {
        chunks[i] = {};
        if (count(i) > 0) chunks[i] = *reinterpret_cast<const Chunk*>(first + i * step);
      }
      return;
    }
    if (sizeof(T) == 1 && Depth <= 4 &&
        matrix.col_stride != 1) {  // Bytes are too few unless all are in flight together.
#pragma unroll
      for (int i = 0; i < Depth; ++i) {
        chunks[i] = load_elements(first + i * step, matrix.col_stride, [&](int j) { return j < count(i); });
      }
      return;
    }
    uint32_t by_element = ~0u;  // A bit for each chunk.
    if constexpr (kBytes >= 4) {
      if (matrix.col_stride == 1) by_element = load_covers(chunks, matrix, first, step, count);
    }
    if (!by_element) return;
#pragma unroll
    for (int i = 0; i < Depth; ++i) {
      if (by_element >> i & 1) chunks[i] = gather(first + i * step, matrix.col_stride, count(i));
    }
  }

  template <Access A = Access::Any, int Depth>
  static __device__ __forceinline__ void load(Chunk (&chunks)[Depth], const Matrix& matrix, const Share& share) {
    load<A>(chunks, matrix, first_of<T, A>(matrix, share), share.step * stride_of<A>(matrix), share.span % N == 0,
            [&](int i) { return share.span - i * share.step; });
  }

  // Rows and columns outside the matrix read as zero.
  static __device__ __forceinline__ Chunk load(const Matrix& matrix, int64_t row, int64_t col) {
    Chunk one[1];
    load(one, matrix, {row, col, N, row < matrix.rows ? within(matrix.cols - col) : 0});
    return one[0];
  }

  // Writes only the columns that the matrix has.
  template <Access A = Access::Any>
  __device__ __forceinline__ void store(const Matrix& matrix, int64_t row, int64_t col) const {
    T* target = static_cast<T*>(matrix.data) + row * matrix.row_stride + col;
    if constexpr (A == Access::Regular) {
      if (col < matrix.cols) *reinterpret_cast<Chunk*>(target) = *this;
    } else if (col + N <= matrix.cols && is_aligned(target)) [[likely]] {
      *reinterpret_cast<Chunk*>(target) = *this;
    } else if (col < matrix.cols) {
      const int count = within(matrix.cols - col);
      if constexpr (kBytes <= 4) {
        store_elements(target, 1, [&](int i) { return i < count; });
      } else if constexpr (N >= 16 || sizeof(T) == 4) {  // A thread has few of these, so the code stays small.
        store_unaligned(words, target, count * sizeof(T));
      } else {
        scatter(*this, target, count);
      }
    }
  }

  // Element i reads as zero unless has(i).
  template <class Has>
  static __device__ __forceinline__ Chunk load_elements(const T* source, int64_t stride, Has has) {
    Chunk chunk{};
#pragma unroll
    for (int i = 0; i < N; ++i, source += stride) {
      const uint32_t bits = has(i) ? *reinterpret_cast<const Bits*>(source) : 0;
      chunk.words[i / kPerWord] |= bits << 8 * sizeof(T) * (i % kPerWord);
    }
    return chunk;
  }

  // For a share of single elements, which one chunk then holds. Any strides and alignment cost the same.
  static __device__ __forceinline__ Chunk load_spread(const Matrix& matrix, const Share& share) {
    return load_elements(element<T>(matrix, share.row, share.col), share.step * matrix.col_stride,
                         [&](int i) { return share.has(i); });
  }

  __device__ __forceinline__ void store_spread(const Matrix& matrix, const Share& share) const {
    store_elements(element<T>(matrix, share.row, share.col), share.step, [&](int i) { return share.has(i); });
  }

  __device__ __forceinline__ float amax() const {
    uint32_t largest = larger_magnitudes<T>(words[0], words[1]);
#pragma unroll
    for (int i = 2; i < N / kPerWord; ++i) largest = larger_magnitudes<T>(largest, words[i]);
    return kPerWord == 1 ? unpack<T>(largest, 0)
                         : max_keeping_nan(fabsf(unpack<T>(largest, 0)), fabsf(unpack<T>(largest, 1)));
  }

  // How many of a chunk's elements lie in a row that has `left` more.
  static __device__ __forceinline__ int within(int64_t left) { return left >= N ? N : left > 0 ? left : 0; }

 private:
  using Bits = std::conditional_t<sizeof(T) == 1, uint8_t, std::conditional_t<sizeof(T) == 2, uint16_t, uint32_t>>;

  // Returns a bit for each chunk that it left out, because its cover would reach past an end of the matrix.
  template <int Depth, class Count>
  static __device__ __forceinline__ uint32_t load_covers(Chunk (&chunks)[Depth], const Matrix& matrix, const T* first,
                                                         int64_t step, Count count) {
    constexpr uintptr_t kUnit = Cover<T, kBytes>::kUnit;
    const auto begin = round_up(reinterpret_cast<uintptr_t>(matrix.data), kUnit);
    const auto end = reinterpret_cast<uintptr_t>(element<T>(matrix, matrix.rows - 1, matrix.cols)) / kUnit * kUnit;
    const auto bytes = [&](int i) { return min(count(i), N) * static_cast<int>(sizeof(T)); };
    Cover<T, kBytes> covers[Depth];
    uint32_t left_out = 0;
#pragma unroll
    for (int i = 0; i < Depth; ++i) {
      const auto at = reinterpret_cast<uintptr_t>(first + i * step);
      const bool inside = at >= begin && at + bytes(i) <= end;
      covers[i].load(first + i * step, inside ? bytes(i) : 0);
      left_out |= (!inside && bytes(i) > 0) << i;
    }
#pragma unroll
    for (int i = 0; i < Depth; ++i) covers[i].unpack(chunks[i].words, first + i * step, bytes(i));
    return left_out;
  }

  template <class Has>
  __device__ __forceinline__ void store_elements(T* target, int stride, Has has) const {
#pragma unroll
    for (int i = 0; i < N; ++i, target += stride) {
      if (has(i)) *reinterpret_cast<Bits*>(target) = words[i / kPerWord] >> 8 * sizeof(T) * (i % kPerWord);
    }
  }

  static __device__ __noinline__ Chunk gather(const T* source, int64_t stride, int count) {
    __builtin_assume(__isGlobal(source));
    return load_elements(source, stride, [&](int i) { return i < count; });
  }

  static __device__ __noinline__ void scatter(Chunk chunk, T* target, int count) {
    __builtin_assume(__isGlobal(target));
    store_unaligned(chunk.words, target, count * sizeof(T));
  }
};

template <class Values, int Depth>
__device__ __forceinline__ float amax_of(const Values (&chunks)[Depth], float largest = 0) {
#pragma unroll
  for (const Values& chunk : chunks) largest = max_keeping_nan(largest, chunk.amax());
  return largest;
}

// The maximum of non-negative values over each aligned group of `width` threads, a power of two. NaN wins, because
// its bits compare above infinity's. The whole warp calls this. Past 32 the whole block does, with a barrier between
// one call and the next.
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
