#include "torch/quantized.hpp"

#include <stdexcept>
#include <string>

namespace hilt::binding {

int64_t logical_cols(const Tensor& data, Format format, int64_t padding) {
  const Shape shape = data.shape();
  return (shape.empty() ? 1 : shape.back()) * traits_of(format).values_per_byte() - padding;
}

QuantizedMatrix quantized_matrix(Call& call, const Tensor& data, const Tensor& scale,
                                 const std::optional<Tensor>& tensor_scale, Format format, int64_t cols,
                                 const char* name) {
  QuantizedMatrix matrix{format, cols, call.matrix(data, name), call.matrix(scale, "a scale"),
                         single_float(call, tensor_scale, "a tensor scale")};
  if (matrix.values.dtype == DType::U8) matrix.values.dtype = DType::E2M1;
  if (matrix.scale.dtype == DType::U8) matrix.scale.dtype = DType::E8M0;
  return matrix;
}

QuantizedMatrix stored_matrix(Call& call, const Tensor& data, const Tensor& scale,
                              const std::optional<Tensor>& tensor_scale, Format format, int64_t cols,
                              const char* name) {
  const auto view = [&](const Tensor& part, DType meant) {
    Matrix matrix = call.matrix(part, name);
    if (matrix.dtype == (meant == DType::F32 ? DType::I32 : DType::U8)) matrix.dtype = meant;
    return matrix;
  };
  const Matrix single = tensor_scale ? view(*tensor_scale, DType::F32) : Matrix{.rows = 1, .cols = 1};
  if (data.shape().size() != 2 || single.rows != 1 || single.cols != 1 || single.dtype != DType::F32) {
    throw std::invalid_argument(std::string(name) + " must be a matrix, with at most one fp32 tensor scale");
  }
  const FormatTraits traits = traits_of(format);
  return {format, cols, view(data, traits.element), view(scale, traits.scale), static_cast<const float*>(single.data)};
}

std::optional<Vector> bias_of(Call& call, const std::optional<Tensor>& bias) {
  if (bias && bias->shape().size() != 1) throw std::invalid_argument("bias must have one dimension");
  return call.vector(bias, "bias");
}

const float* single_float(Call& call, const std::optional<Tensor>& tensor, const char* name) {
  if (!tensor) return nullptr;
  const Vector value = call.vector(*tensor, name);
  if (value.size != 1 || value.dtype != DType::F32) {
    throw std::invalid_argument(std::string(name) + " must be one fp32 value");
  }
  return static_cast<const float*>(value.data);
}

}  // namespace hilt::binding
