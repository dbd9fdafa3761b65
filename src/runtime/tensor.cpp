#include "runtime/tensor.hpp"

#include "runtime/error.hpp"

namespace hilt {

const char* name_of(DType dtype) {
  switch (dtype) {
    case DType::E4M3:
      return "e4m3";
    case DType::E5M2:
      return "e5m2";
    case DType::BF16:
      return "bf16";
    case DType::F16:
      return "fp16";
    case DType::F32:
      return "fp32";
    case DType::F64:
      return "fp64";
    case DType::I32:
      return "int32";
    case DType::I64:
      return "int64";
  }
  return "unknown";
}

void require_float(DType dtype, const char* name) {
  require(is_float(dtype), name, " is ", dtype, ", but must be bf16, fp16 or fp32");
}

void require_quantized(const QuantizedMatrix& matrix, const char* name) {
  const auto& [values, scale] = matrix;
  require(is_fp8(values.dtype), name, " is ", values.dtype, ", but must be e4m3 or e5m2");
  require(scale.dtype == DType::F32, name, "'s scale is ", scale.dtype, ", but must be fp32");
  require(scale.size == 1 || scale.size == values.rows, name, " has ", scale.size, " scales, but needs 1 or ",
          values.rows);
}

void require_output(const Matrix& out, int64_t rows, int64_t cols) {
  require(out.rows == rows && out.cols == cols, "out is ", out.rows, " x ", out.cols, ", but must be ", rows, " x ",
          cols);
  require(out.empty() || (out.col_stride == 1 && (rows == 1 || out.row_stride >= cols)),
          "out's rows must be dense and must not overlap");
}

}  // namespace hilt
