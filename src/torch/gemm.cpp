#include "hilt/gemm.hpp"

#include <algorithm>
#include <stdexcept>

#include "hilt/dense_gemm.hpp"
#include "torch/quantized.hpp"

namespace hilt::binding {
namespace {

using Optional = std::optional<Tensor>;

// What follows a linear layer's product.
struct Ending {
  const Optional& bias;
  Activation activation;
  const Optional& residual;
  int32_t out_dtype;

  template <class Multiply>
  Tensor apply(Call& call, const Tensor& x, const Tensor& weight, Multiply multiply) const {
    if (weight.shape().size() != 2) throw std::invalid_argument("weight must have two dimensions");
    Tensor out = call.empty(with_last(x.shape(), weight.shape()[0] >> (activation == Activation::Swiglu)), out_dtype);
    Finish finish{bias_of(call, bias), activation};
    if (residual) {
      if (!std::ranges::equal(residual->shape(), out.shape()))
        throw std::invalid_argument("residual must have the output's shape");
      finish.residual = call.matrix(*residual, "residual");
    }
    multiply(finish, call.matrix(out, "out"));
    return out;
  }
};

// Everything about a quantized linear layer but its input.
struct Layer {
  const Tensor &weight, &scale;
  Format format;
  const Optional& tensor_scale;
  int64_t padding;
  Ending ending;

  template <class Multiply>
  Tensor apply(Call& call, const Tensor& x, Multiply multiply) const {
    return ending.apply(call, x, weight, [&](const auto&... rest) {
      multiply(
          stored_matrix(call, weight, scale, tensor_scale, format, logical_cols(weight, format, padding), "weight"),
          rest...);
    });
  }
};

Tensor dense_linear(const Tensor& x, const Tensor& weight, const Optional& bias, Activation activation,
                    const Optional& residual, int32_t out_dtype, bool tf32) {
  Call call(x);
  return Ending{bias, activation, residual, out_dtype}.apply(call, x, weight, [&](const auto&... rest) {
    hilt::dense_linear(call.context(), call.matrix(x, "x"), call.matrix(weight, "weight"), rest..., tf32);
  });
}

// A negative input format leaves x as it is.
Tensor linear(const Tensor& x, Format input_format, const Tensor& weight, const Tensor& scale, Format format,
              const Optional& tensor_scale, int64_t padding, const Optional& bias, Activation activation,
              const Optional& residual, int32_t out_dtype) {
  Call call(x);
  const Layer layer{weight, scale, format, tensor_scale, padding, {bias, activation, residual, out_dtype}};
  const auto wanted = input_format < Format{} ? std::nullopt : std::optional(input_format);
  return layer.apply(call, x,
                     [&](const auto&... rest) { hilt::linear(call.context(), call.matrix(x, "x"), wanted, rest...); });
}

// The commonest case of linear. Each argument costs host time, which is most of a small product's.
Tensor fp8_linear(const Tensor& x, const Tensor& weight, const Tensor& scale, Format format, const Optional& bias,
                  int32_t out_dtype) {
  const Format input_format = format <= Format::Fp8Row ? Format::Fp8Row : Format::Fp8Block;
  return linear(x, input_format, weight, scale, format, {}, 0, bias, Activation::None, {}, out_dtype);
}

Tensor quantized_linear(const Tensor& x, const Tensor& x_scale, Format x_format, const Optional& x_tensor_scale,
                        int64_t x_padding, const Tensor& weight, const Tensor& scale, Format format,
                        const Optional& tensor_scale, int64_t padding, const Optional& bias, Activation activation,
                        const Optional& residual, int32_t out_dtype) {
  Call call(x);
  const Layer layer{weight, scale, format, tensor_scale, padding, {bias, activation, residual, out_dtype}};
  if (x_format == Format::Fp8Block2d && x.shape().size() != 2)
    throw std::invalid_argument("x must have two dimensions");
  const QuantizedMatrix input =
      quantized_matrix(call, x, x_scale, x_tensor_scale, x_format, logical_cols(x, x_format, x_padding), "x");
  return layer.apply(call, x, [&](const auto&... rest) { scaled_gemm(call.context(), input, rest...); });
}

const bool registered[] = {implement<linear>("linear"), implement<dense_linear>("dense_linear"),
                           implement<fp8_linear>("fp8_linear"), implement<quantized_linear>("quantized_linear")};

}  // namespace
}  // namespace hilt::binding
