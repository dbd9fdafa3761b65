#include "hilt/add.hpp"

#include <algorithm>
#include <stdexcept>

#include "torch/bridge.hpp"

namespace hilt::binding {
namespace {

// Grows `shape` to hold the tensor, and returns the strides that broadcast the tensor to it.
std::vector<int64_t> broadcast(const Tensor& tensor, std::vector<int64_t>& shape) {
  const Shape sizes = tensor.shape(), own_strides = tensor.strides();
  std::vector<int64_t> strides(shape.size(), 0);
  for (size_t own = 0, dim = shape.size() - sizes.size(); own < sizes.size(); ++own, ++dim) {
    if (sizes[own] == 1) continue;
    if (shape[dim] != 1 && shape[dim] != sizes[own]) throw std::invalid_argument("a and b do not broadcast");
    shape[dim] = sizes[own];
    strides[dim] = own_strides[own];
  }
  return strides;
}

Tensor add(const Tensor& a, const Tensor& b, AddImpl impl) {
  Call call(a);
  if (b.gpu() != a.gpu() || b.dtype() != a.dtype()) throw std::invalid_argument("b must have a's device and dtype");
  std::vector<int64_t> shape(std::max(a.shape().size(), b.shape().size()), 1);
  const auto a_strides = broadcast(a, shape), b_strides = broadcast(b, shape);
  Tensor out = call.empty(shape, a.torch_dtype());
  hilt::add(call.context(), shape, a.dtype(), {a.data(), a_strides}, {b.data(), b_strides}, out.data(), impl);
  return out;
}

const bool registered = implement<add>("add");

}  // namespace
}  // namespace hilt::binding
