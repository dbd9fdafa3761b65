// Products of plain tensors and their scales. Both operands become rows along K.
#include <stdexcept>

#include "hilt/gemm.hpp"
#include "hilt/quantize.hpp"
#include "torch/quantized.hpp"

namespace hilt::binding {
namespace {

using Optional = std::optional<Tensor>;

// torch._scaled_mm's rule: a scale is one value, or a column for a and a row for b.
QuantizedMatrix scaled(Call& call, const Matrix& values, const Tensor& scale, size_t unit_dimension) {
  const Vector each = call.vector(scale, "a scale");
  if (each.size != 1 && (scale.shape().size() != 2 || scale.shape()[unit_dimension] != 1)) {
    throw std::invalid_argument("scale_a must be one value or [M, 1], and scale_b one value or [1, N]");
  }
  const bool single = each.size == 1;
  return {values.dtype == DType::I8 ? Format::Int8Row : Format::Fp8Row,
          values.cols,
          values,
          {each.data, each.dtype, single ? values.rows : each.size, 1, single ? 0 : each.stride}};
}

Format format_with_fp32(const Matrix& values, const Matrix& scale) {
  if (values.dtype == DType::I8) return Format::Int8Row;
  if (scale.rows == 1 && scale.cols == 1) return Format::Fp8Tensor;
  if (scale.rows != values.rows) return Format::Fp8Block2d;
  return scale.cols == 1 ? Format::Fp8Row : Format::Fp8Block;
}

// The scale's dtype and shape tell the format. The product checks that the parts fit it.
QuantizedMatrix block_scaled(Call& call, const Tensor& tensor, const Tensor& scale, const Optional& tensor_scale,
                             bool is_b, bool swizzled) {
  const auto along_k = [&](const Matrix& matrix) { return is_b ? matrix.transposed() : matrix; };
  const DType element = tensor.dtype_or(DType::E2M1), scale_dtype = scale.dtype_or(DType::E8M0);
  const bool packed = element == DType::E2M1;
  QuantizedMatrix q{.format = packed ? scale_dtype == DType::E4M3 ? Format::Nvfp4 : Format::Mxfp4 : Format::Mxfp8,
                    .cols = 0,
                    .values = along_k(call.matrix(tensor, "an operand", element)),
                    .scale = along_k(call.matrix(scale, "a scale", scale_dtype)),
                    .tensor_scale = single_float(call, tensor_scale, "a tensor scale")};
  q.cols = q.values.cols << packed;
  if (scale_dtype == DType::F32) q.format = format_with_fp32(q.values, q.scale);
  if (swizzled) {
    const int64_t rows = q.values.rows, blocks = traits_of(q.format).scale_cols(q.cols);
    q.scale = {call.take(rows * blocks), scale_dtype, rows, blocks, blocks};
    unswizzle_scales(call.context(), call.vector(scale, "a scale", scale_dtype), q.scale);
  } else if (scale.shape().size() != 2 && q.format != Format::Fp8Tensor) {
    throw std::invalid_argument("logical scales must be matrices");
  }
  return q;
}

void require_matrices(const Tensor& a, const Tensor& b) {
  if (a.shape().size() != 2 || b.shape().size() != 2) throw std::invalid_argument("a and b must be matrices");
}

Tensor multiply(Call& call, const QuantizedMatrix& a, const QuantizedMatrix& b, const Optional& bias, int32_t out_dtype,
                bool fast_accum) {
  Tensor out = call.empty(std::array{a.values.rows, b.values.rows}, out_dtype);
  scaled_gemm(call.context(), a, b, {bias_of(call, bias)}, call.matrix(out, "out"), fast_accum);
  return out;
}

Tensor scaled_mm(const Tensor& a, const Tensor& b, const Tensor& scale_a, const Tensor& scale_b, const Optional& bias,
                 int32_t out_dtype, bool fast_accum) {
  require_matrices(a, b);
  Call call(a);
  return multiply(call, scaled(call, call.matrix(a, "a"), scale_a, 1),
                  scaled(call, call.matrix(b, "b").transposed(), scale_b, 0), bias, out_dtype, fast_accum);
}

Tensor block_scaled_mm(const Tensor& a, const Tensor& b, const Tensor& scale_a, const Tensor& scale_b,
                       const Optional& bias, int32_t out_dtype, bool swizzled, const Optional& tensor_scale_a,
                       const Optional& tensor_scale_b) {
  require_matrices(a, b);
  Call call(a);
  return multiply(call, block_scaled(call, a, scale_a, tensor_scale_a, false, swizzled),
                  block_scaled(call, b, scale_b, tensor_scale_b, true, swizzled), bias, out_dtype, false);
}

const bool registered[] = {implement<scaled_mm>("scaled_mm"), implement<block_scaled_mm>("block_scaled_mm")};

}  // namespace
}  // namespace hilt::binding
