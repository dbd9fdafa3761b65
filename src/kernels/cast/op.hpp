// Kernels that pass over one matrix, reducing, converting or copying it.
#pragma once

#include "hilt/quantize.hpp"

namespace hilt::cast {

enum class Kind {
  Amax,
  Rows,
  LongRows,
  Fp8Tensor,
  Fp8TensorDynamic,
  Fp8Block,
  Fp8Block2d,
  Mxfp8,
  Mxfp4,
  Nvfp4,
  Nvfp4Dynamic,
  Saturate,
  SaturateTransposed,
  SaturateRaggedTransposed,
  SaturateFlat,
  ClearMaxima,
  LineMaxima,
  RowsAndColumns,
  FewRowsAndColumns,
  Dequantize,
  DequantizeFlat,
  Swizzle,
  Unswizzle,
};

// Each layer of a grid takes one of `count` matrices, which lie these many bytes apart.
struct Batch {
  int count = 1;
  int64_t in = 0, out = 0, scale = 0;

  constexpr bool keeps_alignment() const { return count == 1 || (in | out) % 16 == 0; }
};

// One block of an amax launch covers at least this many elements.
constexpr int64_t kAmaxBlockElements = 8192;

constexpr int kLargeTile = 128, kSmallTile = 64;

constexpr bool is_column_major(const Matrix& x) {
  return x.row_stride == 1 && x.col_stride > 1 && x.rows > 1 && x.cols > 1;
}

struct Op {
  static constexpr const char* kName = "cast";

  struct Traits {
    Kind kind;
    DType dtype;   // Of the float side. Kernels that have none say E4M3.
    int tile = 0;  // For a kernel that is built for both sides of tile.

    bool operator==(const Traits&) const = default;
  };

  struct Args {
    Matrix in;
    Matrix out{};
    Matrix scale{};                 // Written by the quantizers and read by Dequantize.
    float* tensor_scale = nullptr;  // Likewise.
    const float* static_scale = nullptr;
    float* maxima = nullptr;  // One for each block of the grid; for LineMaxima, for each column and then each row.
    int64_t maxima_count = 0;
    ScaleRule rule = ScaleRule::RCeil;
    Format format = Format::Fp8Tensor;  // Only Dequantize is told it at run time.
    int row_shift = 0, col_shift = 0;   // For dequantizing: from an element's coordinates to its scale's.
    Matrix out_transposed{};
    Matrix column_scale{};
    Batch batch{};

    // Moves on in a batch.
    constexpr void skip(int64_t matrices) {
      in.data = static_cast<char*>(in.data) + matrices * batch.in;
      out.data = static_cast<char*>(out.data) + matrices * batch.out;
      out_transposed.data = static_cast<char*>(out_transposed.data) + matrices * batch.out;
      scale.data = static_cast<char*>(scale.data) + matrices * batch.scale;
    }
  };
};

}  // namespace hilt::cast
