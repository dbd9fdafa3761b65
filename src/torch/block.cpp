#include "hilt/block.hpp"

#include <algorithm>
#include <stdexcept>

#include "torch/quantized.hpp"

namespace hilt::binding {
namespace {

using Optional = std::optional<Tensor>;

Vector norm_weight(Call& call, const Tensor& x, const Tensor& weight) {
  if (x.shape().empty() || weight.shape().size() != 1) throw std::invalid_argument("x must be [..., K], weight [K]");
  return call.vector(weight, "weight");
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, double eps) {
  Call call(x);
  Tensor out = call.empty(x.shape(), x.torch_dtype());
  hilt::rms_norm(call.context(), call.matrix(x, "x"), norm_weight(call, x, weight), eps, call.matrix(out, "out"));
  return out;
}

std::tuple<Tensor, Tensor> rms_norm_quantize(const Tensor& x, const Tensor& weight, double eps, Format format) {
  Call call(x);
  Tensor data =
      call.empty(x.shape(), format == Format::Int8Row ? aoti_torch_dtype_int8() : aoti_torch_dtype_float8_e4m3fn());
  Tensor scale = call.empty(with_last(x.shape(), 1), aoti_torch_dtype_float32());
  hilt::rms_norm(call.context(), call.matrix(x, "x"), norm_weight(call, x, weight), eps,
                 quantized_matrix(call, data, scale, {}, format, x.shape().back(), "out"));
  return {std::move(data), std::move(scale)};
}

// With a scale, x is already in the input format. A negative input format leaves floats as they are.
Tensor gated_mlp(const Tensor& x, const Optional& x_scale, Format input_format, const Tensor& gate,
                 const Tensor& gate_scale, const Optional& gate_tensor_scale, const Tensor& up, const Tensor& up_scale,
                 const Optional& up_tensor_scale, const Tensor& down, const Tensor& down_scale,
                 const Optional& down_tensor_scale, Format format, const Optional& residual, int32_t out_dtype) {
  Call call(x);
  std::variant<Matrix, QuantizedMatrix> input;
  const int64_t k = x.shape().empty() ? 0 : x.shape().back();
  if (x_scale) {
    input = quantized_matrix(call, x, *x_scale, {}, input_format, k, "x");
  } else {
    input = call.matrix(x, "x");
  }
  const QuantizedMatrix first = stored_matrix(call, gate, gate_scale, gate_tensor_scale, format, k, "gate");
  const GatedMlp mlp{first, stored_matrix(call, up, up_scale, up_tensor_scale, format, k, "up"),
                     stored_matrix(call, down, down_scale, down_tensor_scale, format, first.values.rows, "down"),
                     input_format < Format{} ? std::nullopt : std::optional(input_format)};
  Tensor out = call.empty(with_last(x.shape(), mlp.down.values.rows), out_dtype);
  if (residual && !std::ranges::equal(residual->shape(), out.shape())) {
    throw std::invalid_argument("residual must have the output's shape");
  }
  hilt::gated_mlp(call.context(), input, mlp,
                  residual ? std::optional(call.matrix(*residual, "residual")) : std::nullopt, call.matrix(out, "out"));
  return out;
}

const bool registered[] = {implement<rms_norm>("rms_norm"), implement<rms_norm_quantize>("rms_norm_quantize"),
                           implement<gated_mlp>("gated_mlp")};

}  // namespace
}  // namespace hilt::binding
