// A result that is not asked for is returned as a tensor without rows.
#include "hilt/training.hpp"

#include <stdexcept>

#include "hilt/quantize.hpp"
#include "torch/quantized.hpp"

namespace hilt::binding {
namespace {

using Optional = std::optional<Tensor>;

Tensor empty_matrix(const Call& call, int64_t rows, int64_t cols, int32_t dtype) {
  return call.empty(std::array{rows, cols}, dtype);
}

QuantizedMatrix columns_of(Call& call, const Tensor& data, const Tensor& scale) {
  return quantized_matrix(call, data, scale, {}, Format::Fp8Row, logical_cols(data, Format::Fp8Row, 0), "x's columns");
}

Matrix weight_of(Call& call, const Tensor& weight) {
  if (weight.shape().size() != 2) throw std::invalid_argument("weight must have two dimensions");
  return call.matrix(weight, "weight");
}

std::tuple<Tensor, Tensor, Tensor> forward(const Tensor& x, const Tensor& weight, const Optional& bias,
                                           int32_t out_dtype, bool keeps_columns) {
  Call call(x);
  const Matrix in = call.matrix(x, "x"), weights = weight_of(call, weight);
  const int64_t kept = keeps_columns ? in.cols : 0;
  Tensor out = call.empty(with_last(x.shape(), weights.rows), out_dtype);
  Tensor data = empty_matrix(call, kept, padded_length(in.rows), aoti_torch_dtype_float8_e4m3fn());
  Tensor scale = empty_matrix(call, kept, 1, aoti_torch_dtype_float32());
  training_forward(call.context(), in, weights, bias_of(call, bias), call.matrix(out, "out"),
                   keeps_columns ? std::optional(columns_of(call, data, scale)) : std::nullopt);
  return {std::move(out), std::move(data), std::move(scale)};
}

std::tuple<Tensor, Tensor> backward(const Tensor& grad, const Tensor& weight, const Optional& data,
                                    const Optional& scale, int32_t x_dtype, bool of_x, bool transposed) {
  Call call(grad);
  const Matrix weights = weight_of(call, weight);
  const int64_t n = weights.rows, k = weights.cols;
  const bool of_weight = data && scale;
  Tensor grad_x = of_x ? call.empty(with_last(grad.shape(), k), x_dtype) : empty_matrix(call, 0, k, x_dtype);
  Tensor grad_weight = empty_matrix(call, of_weight * (transposed ? k : n), transposed ? n : k, weight.torch_dtype());
  std::optional<InputGradient> first;
  std::optional<WeightGradient> second;
  if (of_x) first = {weights, call.matrix(grad_x, "out")};
  if (of_weight) second = {columns_of(call, *data, *scale), call.matrix(grad_weight, "out"), transposed};
  training_backward(call.context(), call.matrix(grad, "grad"), first, second);
  return {std::move(grad_x), std::move(grad_weight)};
}

const bool registered[] = {implement<forward>("training_forward"), implement<backward>("training_backward")};

}  // namespace
}  // namespace hilt::binding
