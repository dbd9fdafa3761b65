// From fp32 sums to output elements, for every GEMM kernel.
#pragma once

#include "kernels/common/floats.cuh"
#include "kernels/gemm/op.hpp"

namespace hilt::gemm {

// `column` is a scale and a bias.
__device__ __forceinline__ float finish(float sum, float row_scale, float2 column) {
  return fmaf(sum * row_scale, column.x, column.y);
}

// One tile's scales and bias, staged in shared memory so that the end of a tile never waits for global memory.
template <int TileM, int TileN>
struct alignas(16) Factors {
  float2 columns[TileN];  // Scale and bias.
  float rows[TileM];

  // Rows and columns past the edge repeat the last one.
  template <int Threads>
  __device__ __forceinline__ void load(const Op::Args& args, int first_row, int first_col, int thread) {
    const Epilogue& from = args.epilogue;
    constexpr int kRows = ceil_div(TileM, Threads), kCols = ceil_div(TileN, Threads);
    const auto col = [&](int i) { return min(first_col + i * Threads + thread, args.n - 1); };
    float row_scales[kRows], col_scales[kCols], biases[kCols] = {};
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      row_scales[i] = from.scale_a[min(first_row + i * Threads + thread, args.m - 1) * from.scale_a_stride];
    }
#pragma unroll
    for (int i = 0; i < kCols; ++i) col_scales[i] = from.scale_b[col(i) * from.scale_b_stride];
    if (from.bias) {
      with_float_type(from.bias_dtype, [&]<class T>(T) {
#pragma unroll
        for (int i = 0; i < kCols; ++i) biases[i] = static_cast<const T*>(from.bias)[col(i) * from.bias_stride];
      });
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (i * Threads + thread < TileM) rows[i * Threads + thread] = row_scales[i];
    }
#pragma unroll
    for (int i = 0; i < kCols; ++i) {
      if (i * Threads + thread < TileN) columns[i * Threads + thread] = {col_scales[i], biases[i]};
    }
  }

  // Finishes the sums at (row, col) and (row, col + 1) of the tile, for an even col.
  __device__ __forceinline__ float2 apply(float first, float second, int row, int col) const {
    const float4 pair = reinterpret_cast<const float4*>(columns)[col / 2];
    return {finish(first, rows[row], {pair.x, pair.y}), finish(second, rows[row], {pair.z, pair.w})};
  }
};

// Writes the output at (row, col) and (row, col + 1), as far as they exist.
template <class T>
__device__ __forceinline__ void store_pair(const Op::Args& args, float2 values, int row, int col) {
  if (row >= args.m || col >= args.n) return;
  T* target = static_cast<T*>(args.epilogue.out) + row * args.epilogue.out_stride + col;
  auto pair = make_pair<T>(values.x, values.y);
  if (col + 1 < args.n && reinterpret_cast<uintptr_t>(target) % sizeof(pair) == 0) {
    *reinterpret_cast<decltype(pair)*>(target) = pair;
  } else {
    target[0] = reinterpret_cast<T*>(&pair)[0];
    if (col + 1 < args.n) target[1] = reinterpret_cast<T*>(&pair)[1];
  }
}

// The position of the index-th tile, in an order that finishes `group` tiles along M for each step along N, and
// turns around at the end of N to meet what L2 still holds.
__device__ __forceinline__ int2 tile_at(int index, int tiles_m, int tiles_n, int group) {
  const int first_m = index / tiles_n / group * group;
  const int height = min(group, tiles_m - first_m), within = index - first_m * tiles_n;
  const bool backwards = first_m / group % 2;
  return {first_m + within % height, backwards ? tiles_n - 1 - within / height : within / height};
}

}  // namespace hilt::gemm
