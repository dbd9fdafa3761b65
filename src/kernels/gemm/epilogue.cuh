// From fp32 sums to output elements, for every GEMM kernel: scales and bias, activation, residual, store.
//
// The steps work on an array of one thread's values. A Place says where they belong: value i goes to
// (row + down(i), col + across(i)) of the output's matrix `batch`, if has(i).
#pragma once

#include "kernels/common/activation.cuh"
#include "kernels/gemm/block_scales.cuh"
#include "kernels/gemm/tile.cuh"

namespace hilt::gemm {

// `column` is a scale and a bias.
__device__ __forceinline__ float finish(float sum, float row_scale, float2 column) {
  return fmaf(sum * row_scale, column.x, column.y);
}

__device__ __forceinline__ float bias_at(const Epilogue& epilogue, int64_t feature) {
  float bias = 0;
  if (!epilogue.bias) return bias;
  with_float_type(epilogue.bias_dtype,
                  [&]<class T>(T) { bias = static_cast<const T*>(epilogue.bias)[feature * epilogue.bias_stride]; });
  return bias;
}

// One tile's scales and bias, staged in shared memory so that the end of a tile never waits for global memory.
template <int TileM, int TileN>
struct alignas(16) Factors {
  float2 columns[TileN];  // Scale and bias.
  float rows[TileM];

  // `factor` is a power of two that the kernel left out of its sums.
  template <int Threads, int Run>
  __device__ __forceinline__ void load(const Tile<Run>& tile, int thread, float factor = 1) {
    const Epilogue& from = tile.args.epilogue;
    constexpr int kRows = ceil_div(TileM, Threads), kCols = ceil_div(TileN, Threads);
    const auto feature = [&](int i) { return tile.feature(min(i * Threads + thread, TileN - 1)); };
    float row_scales[kRows], col_scales[kCols], biases[kCols] = {};
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      row_scales[i] = from.scale_a ? from.scale_a[tile.token(i * Threads + thread) * from.scale_a_stride] : 1;
    }
#pragma unroll
    for (int i = 0; i < kCols; ++i) col_scales[i] = from.scale_b ? from.scale_b[feature(i) * from.scale_b_stride] : 1;
    if (from.bias) {
      with_float_type(from.bias_dtype, [&]<class T>(T) {
#pragma unroll
        for (int i = 0; i < kCols; ++i) biases[i] = static_cast<const T*>(from.bias)[feature(i) * from.bias_stride];
      });
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (i * Threads + thread < TileM) rows[i * Threads + thread] = row_scales[i] * factor * from.alpha.real;
    }
#pragma unroll
    for (int i = 0; i < kCols; ++i) {
      if (i * Threads + thread < TileN) columns[i * Threads + thread] = {col_scales[i], biases[i]};
    }
  }

  // For swapped operands, which have no scales. `rows` then holds the bias.
  template <int Threads, int Run>
  __device__ __forceinline__ void load_swapped(const Tile<Run>& tile, int thread) {
#pragma unroll 1
    for (int row = thread; row < TileM; row += Threads) rows[row] = bias_at(tile.args.epilogue, tile.token(row));
  }

  // Finishes the sums at (row, col) and (row, col + 1) of the tile, for an even col.
  __device__ __forceinline__ void apply(float* two, int row, int col) const {
    const float4 pair = reinterpret_cast<const float4*>(columns)[col / 2];
    two[0] = finish(two[0], rows[row], {pair.x, pair.y});
    two[1] = finish(two[1], rows[row], {pair.z, pair.w});
  }
};

__device__ __forceinline__ float swiglu(float gate, float up) { return Silu{}(gate)*up; }

template <class T, class Place>
__device__ __forceinline__ T* out_at(const Epilogue& epilogue, const Place& place) {
  return static_cast<T*>(epilogue.out) + place.batch * epilogue.out_batch_stride + place.row * epilogue.out_stride +
         place.col;
}

template <class T, class Place>
__device__ __forceinline__ const T* residual_at(const Epilogue& epilogue, const Place& place, int64_t across) {
  return static_cast<const T*>(epilogue.residual) + place.batch * epilogue.residual_batch_stride +
         place.row * epilogue.residual_row_stride + place.col * across;
}

template <int TileM, int TileN, int Threads, int Run>
__device__ __forceinline__ void prefetch_residual(const Tile<Run>& tile, int thread) {
  const Epilogue& epilogue = tile.args.epilogue;
  if (!epilogue.residual || !epilogue.in_pairs) return;
  const int size = size_of(epilogue.residual_dtype), cols = min(TileN, tile.args.n - tile.first_col);
#pragma unroll 1
  for (int row = tile.first_row + thread; row < min(tile.first_row + TileM, tile.args.m); row += Threads) {
    const char* line =
        static_cast<const char*>(epilogue.residual) +
        (tile.batch * epilogue.residual_batch_stride + row * epilogue.residual_row_stride + tile.first_col) * size;
#pragma unroll 1
    for (int byte = 0; byte < cols * size; byte += 128) prefetch_to_l2(line + byte);
  }
}

// Here and in store, a Run of 2 moves values i and i + 1 together, and needs Epilogue::in_pairs.
template <int Run, class T, int N, class Place>
__device__ __forceinline__ void add_residual(float (&values)[N], const Epilogue& epilogue, const Place& place) {
  struct alignas(Run * sizeof(T)) Elements {
    T at[Run];
  };
  const int64_t down = epilogue.residual_row_stride, across = Run == 1 ? epilogue.residual_col_stride : 1;
  const T* origin = residual_at<T>(epilogue, place, across);
#pragma unroll
  for (int i = 0; i < N; i += Run) {
    Elements run{};
    if (place.has(i))
      run = *reinterpret_cast<const Elements*>(origin + place.down(i) * down + place.across(i) * across);
#pragma unroll
    for (int e = 0; e < Run; ++e)
      values[i + e] = fmaf(epilogue.beta.real, static_cast<float>(run.at[e]), values[i + e]);
  }
}

template <int N, class Place>
__device__ __forceinline__ void activate_and_add(float (&values)[N], const Epilogue& epilogue, const Place& place) {
  activate(values, epilogue.activation);
  if (epilogue.residual) {
    with_float_type(epilogue.residual_dtype, [&]<class T>(T) { add_residual<1, T>(values, epilogue, place); });
  }
}

template <int Run, int N, class Place>
__device__ __forceinline__ void store(const float (&values)[N], const Epilogue& epilogue, const Place& place) {
  with_float_type(epilogue.out_dtype, [&]<class T>(T) {
    T* origin = out_at<T>(epilogue, place);
#pragma unroll
    for (int i = 0; i < N; i += Run) {
      T* target = origin + place.down(i) * epilogue.out_stride + place.across(i);
      if constexpr (Run == 1) {
        if (place.has(i)) *target = static_cast<T>(values[i]);
      } else {
        auto pair = make_pair<T>(values[i], values[i + 1]);
        if (place.has(i)) *reinterpret_cast<decltype(pair)*>(target) = pair;
      }
    }
  });
}

// The steps after scales, bias and SwiGLU, for any dtypes and strides. Kernels call this from a real loop, since a copy
// of it for all of a thread's values would not stay in the instruction cache.
template <int N, class Place>
__device__ __forceinline__ void complete(float (&values)[N], const Epilogue& epilogue, const Place& place,
                                         bool in_pairs) {
  activate_and_add(values, epilogue, place);
  if (in_pairs) {
    store<2>(values, epilogue, place);
  } else {
    store<1>(values, epilogue, place);
  }
}

// Integer sums travel as the bits of floats, until this converts them or complete_integers stores them.
template <int N>
__device__ __forceinline__ void convert_integers(float (&values)[N]) {
#pragma unroll
  for (float& value : values) value = __float_as_int(value);
}

template <bool Integers>
__device__ __forceinline__ float add_sums(float a, float b) {
  return Integers ? __uint_as_float(__float_as_uint(a) + __float_as_uint(b)) : a + b;
}

// The whole epilogue for int32 output, in arithmetic that wraps around.
template <int N, class Place>
__device__ __forceinline__ void complete_integers(const float (&values)[N], const Epilogue& epilogue,
                                                  const Place& place, bool in_pairs) {
  const int64_t down = epilogue.residual_row_stride, across = epilogue.residual_col_stride;
  uint32_t results[N];
#pragma unroll
  for (int i = 0; i < N; ++i) results[i] = __float_as_uint(values[i]) * epilogue.alpha.integer;
  if (epilogue.residual) {
    const uint32_t* residual = residual_at<uint32_t>(epilogue, place, across);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (place.has(i)) results[i] += residual[place.down(i) * down + place.across(i) * across] * epilogue.beta.integer;
    }
  }
  uint32_t* origin = out_at<uint32_t>(epilogue, place);
#pragma unroll
  for (int i = 0; i < N; ++i) {
    uint32_t* target = origin + place.down(i) * epilogue.out_stride + place.across(i);
    if (!in_pairs && place.has(i)) *target = results[i];
    if (in_pairs && i % 2 == 0 && place.has(i)) *reinterpret_cast<uint2*>(target) = {results[i], results[i + 1]};
  }
}

// Copies the index-th run of N values, by selection, because registers cannot be indexed.
template <int N, int All>
__device__ __forceinline__ void take_run(float (&run)[N], const float (&values)[All], int index) {
#pragma unroll
  for (int i = 0; i < All; ++i) {
    if (i < N || i / N == index) run[i % N] = values[i];
  }
}

}  // namespace hilt::gemm
