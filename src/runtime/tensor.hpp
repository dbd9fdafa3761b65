// Checks and slices of the public views, for the ops.
#pragma once

#include "hilt/tensor.hpp"

namespace hilt {

void require_float(DType dtype, const char* name);
void require_quantized(const QuantizedMatrix& matrix, const char* name);
void require_output(const Matrix& out, int64_t rows, int64_t cols);

inline void* offset(void* data, DType dtype, int64_t elements) {
  return static_cast<char*>(data) + elements * size_of(dtype);
}

inline Matrix rows_of(Matrix matrix, int64_t first, int64_t count) {
  matrix.data = offset(matrix.data, matrix.dtype, first * matrix.row_stride);
  matrix.rows = count;
  return matrix;
}

}  // namespace hilt
