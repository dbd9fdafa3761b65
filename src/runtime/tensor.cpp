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
    case DType::I8:
      return "int8";
    case DType::U8:
      return "uint8";
    case DType::E2M1:
      return "e2m1";
    case DType::E8M0:
      return "e8m0";
  }
  return "unknown";
}

void require_float(DType dtype, const char* name) {
  require(is_float(dtype), name, " is ", dtype, ", but must be bf16, fp16 or fp32");
}

void require_quantized(const QuantizedMatrix& matrix, const char* name) {
  const auto& [format, cols, values, scale, tensor_scale] = matrix;
  const FormatTraits traits = traits_of(format);
  require(traits.name, name, "'s format is ", static_cast<int>(format), ", which is not a hilt::Format");
  require(traits.allows(values.dtype), name, " is ", values.dtype, ", but must be ", traits.element,
          traits.allows_e5m2 ? " or e5m2" : "", " for ", traits.name);
  require(cols >= 0 && values.cols == traits.row_bytes(cols), name, " has rows of ", values.cols, " bytes, but ", cols,
          " columns of ", traits.name, " need ", traits.row_bytes(cols));
  require(scale.dtype == traits.scale, name, "'s scale is ", scale.dtype, ", but must be ", traits.scale);
  require(scale.rows == traits.scale_rows(values.rows) && scale.cols == traits.scale_cols(cols), name, "'s scale is ",
          scale.rows, " x ", scale.cols, ", but must be ", traits.scale_rows(values.rows), " x ",
          traits.scale_cols(cols));
  require(!tensor_scale || traits.has_tensor_scale, name, " has a tensor scale, but ", traits.name, " takes none");
}

void require_output(const Matrix& out, int64_t rows, int64_t cols) {
  require(out.rows == rows && out.cols == cols, "out is ", out.rows, " x ", out.cols, ", but must be ", rows, " x ",
          cols);
  require(out.empty() || (out.col_stride == 1 && (rows == 1 || out.row_stride >= cols)),
          "out's rows must be dense and must not overlap");
}

}  // namespace hilt
