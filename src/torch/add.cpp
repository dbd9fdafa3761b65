#include "hilt/add.hpp"

#include <stdexcept>

#include "torch/bridge.hpp"

namespace hilt::binding {
namespace {

Tensor add(const Tensor& a, const Tensor& b, AddImpl impl) {
  Call call(a);
  if (b.gpu() != a.gpu() || b.dtype() != a.dtype()) throw std::invalid_argument("b must have a's device and dtype");
  const std::vector<int64_t> shape = broadcast(a.shape(), b.shape());
  const auto a_strides = strides_as(a, shape, "a"), b_strides = strides_as(b, shape, "b");
  Tensor out = call.empty(shape, a.torch_dtype());
  hilt::add(call.context(), shape, a.dtype(), {a.data(), a_strides}, {b.data(), b_strides}, out.data(), impl);
  return out;
}

const bool registered = implement<add>("add");

}  // namespace
}  // namespace hilt::binding
