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

const float* single_float(Call& call, const std::optional<Tensor>& tensor, const char* name) {
  if (!tensor) return nullptr;
  const Vector value = call.vector(*tensor, name);
  if (value.size != 1 || value.dtype != DType::F32) {
    throw std::invalid_argument(std::string(name) + " must be one fp32 value");
  }
  return static_cast<const float*>(value.data);
}

}  // namespace hilt::binding
