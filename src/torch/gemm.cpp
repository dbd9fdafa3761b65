#include "hilt/gemm.hpp"

#include <stdexcept>

#include "torch/bridge.hpp"

namespace hilt::binding {
namespace {

QuantizedMatrix scaled(const Matrix& values, const Vector& scale) {
  const Format format = scale.size == 1 ? Format::Fp8Tensor : Format::Fp8Row;
  return {format, values.cols, values, {scale.data, scale.dtype, scale.size, 1, scale.stride}};
}

QuantizedMatrix weight_of(Call& call, const Tensor& data, const Tensor& scale) {
  if (data.shape().size() != 2) throw std::invalid_argument("weight must have two dimensions");
  return scaled(call.matrix(data, "weight"), call.vector(scale, "weight's scale"));
}

std::optional<Vector> bias_of(Call& call, const std::optional<Tensor>& bias) {
  if (bias && bias->shape().size() != 1) throw std::invalid_argument("bias must have one dimension");
  return call.vector(bias, "bias");
}

// torch._scaled_mm's rule: one value, or a column for a and a row for b.
Vector scale_of(Call& call, const Tensor& scale, size_t unit_dimension, const char* name) {
  const Vector vector = call.vector(scale, name);
  if (vector.size != 1 && (scale.shape().size() != 2 || scale.shape()[unit_dimension] != 1)) {
    throw std::invalid_argument("scale_a must be one value or [M, 1], and scale_b one value or [1, N]");
  }
  return vector;
}

Tensor scaled_mm(const Tensor& a, const Tensor& b, const Tensor& scale_a, const Tensor& scale_b,
                 const std::optional<Tensor>& bias, int32_t out_dtype, bool fast_accum) {
  if (a.shape().size() != 2 || b.shape().size() != 2) throw std::invalid_argument("a and b must be matrices");
  Call call(a);
  const QuantizedMatrix left = scaled(call.matrix(a, "a"), scale_of(call, scale_a, 1, "scale_a"));
  const QuantizedMatrix right = scaled(call.matrix(b, "b").transposed(), scale_of(call, scale_b, 0, "scale_b"));
  Tensor out = call.empty(with_last(a.shape(), right.values.rows), out_dtype);
  scaled_gemm(call.context(), left, right, bias_of(call, bias), call.matrix(out, "out"), fast_accum);
  return out;
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& weight_scale, const std::optional<Tensor>& bias,
              Format input_format, int32_t out_dtype) {
  Call call(x);
  const QuantizedMatrix right = weight_of(call, weight, weight_scale);
  Tensor out = call.empty(with_last(x.shape(), right.values.rows), out_dtype);
  hilt::linear(call.context(), call.matrix(x, "x"), input_format, right, bias_of(call, bias), call.matrix(out, "out"));
  return out;
}

Tensor quantized_linear(const Tensor& x, const Tensor& x_scale, const Tensor& weight, const Tensor& weight_scale,
                        const std::optional<Tensor>& bias, int32_t out_dtype) {
  Call call(x);
  const QuantizedMatrix left = scaled(call.matrix(x, "x"), call.vector(x_scale, "x's scale"));
  const QuantizedMatrix right = weight_of(call, weight, weight_scale);
  Tensor out = call.empty(with_last(x.shape(), right.values.rows), out_dtype);
  scaled_gemm(call.context(), left, right, bias_of(call, bias), call.matrix(out, "out"));
  return out;
}

const bool registered[] = {implement<scaled_mm>("scaled_mm"), implement<linear>("linear"),
                           implement<quantized_linear>("quantized_linear")};

}  // namespace
}  // namespace hilt::binding
