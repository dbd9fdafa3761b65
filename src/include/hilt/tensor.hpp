// Views of device memory. They own nothing, and strides count elements.
#pragma once

#include <cstdint>

#include "hilt/export.hpp"

namespace hilt {

// An E2M1 element is a byte that holds two values, the first in its low nibble. U8 is a byte of no stated meaning.
enum class DType : int32_t { E4M3, E5M2, BF16, F16, F32, F64, I32, I64, I8, U8, E2M1, E8M0 };

constexpr bool is_fp8(DType dtype) { return dtype == DType::E4M3 || dtype == DType::E5M2; }
constexpr bool is_float(DType dtype) { return dtype == DType::BF16 || dtype == DType::F16 || dtype == DType::F32; }
constexpr int size_of(DType dtype) {
  if (dtype == DType::F64 || dtype == DType::I64) return 8;
  if (dtype == DType::F32 || dtype == DType::I32) return 4;
  return dtype == DType::BF16 || dtype == DType::F16 ? 2 : 1;
}
HILT_API const char* name_of(DType dtype);

struct Vector {
  void* data = nullptr;
  DType dtype = DType::F32;
  int64_t size = 0;
  int64_t stride = 1;
};

struct Matrix {
  void* data = nullptr;
  DType dtype = DType::F32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t row_stride = 0;
  int64_t col_stride = 1;

  constexpr Matrix transposed() const { return {data, dtype, cols, rows, col_stride, row_stride}; }
  constexpr bool empty() const { return rows == 0 || cols == 0; }
};

enum class Format : int32_t { Fp8Tensor, Fp8Row, Fp8Block, Fp8Block2d, Int8Row, Mxfp8, Mxfp4, Nvfp4 };

struct FormatTraits {
  static constexpr int kAll = 0;

  const char* name = nullptr;  // Null for a value that is not a Format.
  int block_rows = 1;          // One scale serves this many rows and columns, or kAll of them.
  int block_cols = 1;
  DType element = DType::E4M3;
  DType scale = DType::F32;
  bool allows_e5m2 = false;
  bool has_tensor_scale = false;

  constexpr bool allows(DType dtype) const { return dtype == element || (allows_e5m2 && dtype == DType::E5M2); }
  constexpr int values_per_byte() const { return element == DType::E2M1 ? 2 : 1; }
  constexpr int64_t row_bytes(int64_t cols) const { return blocks(cols, values_per_byte()); }
  constexpr int64_t scale_rows(int64_t rows) const { return blocks(rows, block_rows); }
  constexpr int64_t scale_cols(int64_t cols) const { return blocks(cols, block_cols); }

 private:
  static constexpr int64_t blocks(int64_t extent, int size) { return size == kAll ? 1 : (extent + size - 1) / size; }
};

constexpr FormatTraits traits_of(Format format) {
  constexpr int kAll = FormatTraits::kAll;
  switch (format) {
    case Format::Fp8Tensor:
      return {"fp8_tensor", kAll, kAll, DType::E4M3, DType::F32, true};
    case Format::Fp8Row:
      return {"fp8_row", 1, kAll, DType::E4M3, DType::F32, true};
    case Format::Fp8Block:
      return {"fp8_block", 1, 128, DType::E4M3, DType::F32};
    case Format::Fp8Block2d:
      return {"fp8_block2d", 128, 128, DType::E4M3, DType::F32};
    case Format::Int8Row:
      return {"int8_row", 1, kAll, DType::I8, DType::F32};
    case Format::Mxfp8:
      return {"mxfp8", 1, 32, DType::E4M3, DType::E8M0, true};
    case Format::Mxfp4:
      return {"mxfp4", 1, 32, DType::E2M1, DType::E8M0};
    case Format::Nvfp4:
      return {"nvfp4", 1, 16, DType::E2M1, DType::E4M3, false, true};
  }
  return {};
}

// Stands for each value times its block's scale, times the tensor scale.
struct QuantizedMatrix {
  Format format;
  int64_t cols;                         // Of the matrix that this stands for. values.cols counts bytes.
  Matrix values;                        // An FP4 row of odd length ends in a nibble that is not part of it.
  Matrix scale;                         // One element for each block, not swizzled, with any strides.
  const float* tensor_scale = nullptr;  // Only for Nvfp4. Null stands for 1.
};

}  // namespace hilt
