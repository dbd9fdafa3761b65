#include "hilt/quantize.hpp"

#include <stdexcept>

#include "torch/bridge.hpp"

namespace hilt::binding {
namespace {

Tensor amax(const Tensor& x) {
  Call call(x);
  Tensor out = call.empty({}, aoti_torch_dtype_float32());
  hilt::amax(call.context(), call.matrix(x, "x"), static_cast<float*>(out.data()));
  return out;
}

std::tuple<Tensor, Tensor> quantize(const Tensor& x, Format format, int32_t dtype,
                                    const std::optional<Tensor>& static_scale) {
  Call call(x);
  const std::optional<Vector> given = call.vector(static_scale, "scale");
  if (given && (given->size != 1 || given->dtype != DType::F32)) {
    throw std::invalid_argument("scale must be one fp32 value");
  }
  Tensor data = call.empty(x.shape(), dtype);
  Tensor scale = call.empty(format == Format::Fp8Row ? with_last(x.shape(), 1) : std::vector<int64_t>{},
                            aoti_torch_dtype_float32());
  hilt::quantize(call.context(), call.matrix(x, "x"), format, {call.matrix(data, "data"), call.vector(scale, "scale")},
                 given ? static_cast<const float*>(given->data) : nullptr);
  return {std::move(data), std::move(scale)};
}

Tensor dequantize(const Tensor& data, const Tensor& scale, int32_t dtype) {
  Call call(data);
  Tensor out = call.empty(data.shape(), dtype);
  hilt::dequantize(call.context(), {call.matrix(data, "data"), call.vector(scale, "scale")}, call.matrix(out, "out"));
  return out;
}

const bool registered[] = {implement<amax>("amax"), implement<quantize>("quantize"),
                           implement<dequantize>("dequantize")};

}  // namespace
}  // namespace hilt::binding
