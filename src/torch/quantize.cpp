#include "hilt/quantize.hpp"

#include <stdexcept>

#include "torch/quantized.hpp"

namespace hilt::binding {
namespace {

Tensor amax(const Tensor& x) {
  Call call(x);
  Tensor out = call.empty({}, aoti_torch_dtype_float32());
  hilt::amax(call.context(), call.matrix(x, "x"), static_cast<float*>(out.data()));
  return out;
}

std::tuple<Tensor, Tensor> quantize(const Tensor& x, Format format, int32_t dtype,
                                    const std::optional<Tensor>& static_scale, ScaleRule rule) {
  Call call(x);
  const std::optional<Vector> given = call.vector(static_scale, "scale");
  if (given && (given->size != 1 || given->dtype != DType::F32)) {
    throw std::invalid_argument("scale must be one fp32 value");
  }
  Tensor data = call.empty(x.shape(), dtype);
  Tensor scale = call.empty(format == Format::Fp8Row ? with_last(x.shape(), 1) : std::vector<int64_t>{},
                            aoti_torch_dtype_float32());
  hilt::quantize(call.context(), call.matrix(x, "x"),
                 quantized_matrix(call, data, scale, std::nullopt, format, logical_cols(data, format, 0), "out"),
                 given ? static_cast<const float*>(given->data) : nullptr, rule);
  return {std::move(data), std::move(scale)};
}

Tensor dequantize(const Tensor& data, const Tensor& scale, Format format, const std::optional<Tensor>& tensor_scale,
                  int64_t padding, int32_t dtype) {
  Call call(data);
  Tensor out = call.empty(data.shape(), dtype);
  hilt::dequantize(call.context(),
                   quantized_matrix(call, data, scale, tensor_scale, format, logical_cols(data, format, padding), "q"),
                   call.matrix(out, "out"));
  return out;
}

const bool registered[] = {implement<amax>("amax"), implement<quantize>("quantize"),
                           implement<dequantize>("dequantize")};

}  // namespace
}  // namespace hilt::binding
