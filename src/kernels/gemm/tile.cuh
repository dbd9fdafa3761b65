// Which part of the problem a tile covers.
#pragma once

#include <type_traits>

#include "kernels/gemm/op.hpp"

namespace hilt::gemm {

// Output columns of a tile that holds this many rows of b.
constexpr int outputs_of(const Op::Args& args, int rows) { return rows >> args.gated(); }

// A block's part of K.
struct Steps {
  int first, count;
};

// The rows of a and b behind a tile's rows and columns. Those past the edge repeat the last one.
// Under SwiGLU the columns alternate between Run gate rows and the matching up rows.
template <int Run>
struct Tile {
  const Op::Args& args;
  int first_row, first_col;
  int batch = 0;

  template <class Config>
  __device__ __forceinline__ Steps steps() const {
    const int all = ceil_div(args.k, Config::kDepth), first = batch * args.part_steps;
    return Config::kDense && args.part_steps ? Steps{first, min(args.part_steps, all - first)} : Steps{0, all};
  }

  __device__ __forceinline__ int64_t token(int row) const {
    return args.first_token + min(first_row + row, args.m - 1);
  }

  __device__ __forceinline__ int output(int col) const {
    return min(first_col + (args.gated() ? col / (2 * Run) * Run + col % Run : col), args.n - 1);
  }
  __device__ __forceinline__ bool is_up(int col) const { return args.gated() && col / Run % 2; }

  __device__ __forceinline__ int64_t feature(int col) const {
    return args.first_feature + output(col) + (is_up(col) ? args.up_features : 0);
  }
  __device__ __forceinline__ const uint8_t* weights(int col) const {
    return origin(args.b) + output(col) * args.b.stride + (is_up(col) ? args.b.up_offset : 0);
  }
  __device__ __forceinline__ const uint8_t* origin(const Operand& operand) const {
    return operand.data + batch * operand.batch_stride;
  }
  // An operand that the whole batch shares is described to TMA as one matrix.
  __device__ __forceinline__ int layer(const Operand& operand) const { return operand.batch_stride ? batch : 0; }

  __device__ __forceinline__ const uint8_t* token_scales(int row) const { return line(args.a.scales, token(row)); }
  __device__ __forceinline__ const uint8_t* weight_scales(int col) const { return line(args.b.scales, feature(col)); }

 private:
  static __device__ __forceinline__ const uint8_t* line(const BlockScales& scales, int64_t row) {
    return scales.data + (row >> scales.row_shift) * scales.row_stride;
  }
};

// Calls body with `value` as a constant, which is always false unless Possible.
template <bool Possible, class Body>
__device__ __forceinline__ void with_constant(bool value, Body body) {
  if constexpr (Possible) {
    if (value) return body(std::true_type{});
  }
  body(std::false_type{});
}

// Where byte `col` of a row lies in a tile of shared memory, under the swizzle that TMA and ldmatrix favour.
template <int RowBytes>
__device__ __forceinline__ int swizzled(int row, int col) {
  constexpr int kRowsInLine = RowBytes < 128 ? 128 / RowBytes : 1;
  return row * RowBytes + (col ^ (row % 8 / kRowsInLine * 16));
}

}  // namespace hilt::gemm
