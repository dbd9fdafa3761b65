// Views of device memory. They own nothing, and strides count elements.
#pragma once

#include <cstdint>

#include "hilt/export.hpp"

namespace hilt {

enum class DType : int32_t { E4M3, E5M2, BF16, F16, F32, F64, I32, I64 };

constexpr bool is_fp8(DType dtype) { return dtype == DType::E4M3 || dtype == DType::E5M2; }
constexpr bool is_float(DType dtype) { return dtype == DType::BF16 || dtype == DType::F16 || dtype == DType::F32; }
constexpr int size_of(DType dtype) {
  if (dtype == DType::F64 || dtype == DType::I64) return 8;
  return is_fp8(dtype) ? 1 : dtype == DType::BF16 || dtype == DType::F16 ? 2 : 4;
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

// Stands for values times scale. The scale is fp32, with one element or one for each row.
struct QuantizedMatrix {
  Matrix values;
  Vector scale;
};

enum class Format : int32_t { Fp8Tensor, Fp8Row };

}  // namespace hilt
