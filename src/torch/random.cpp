#include "hilt/random.hpp"

#include "torch/bridge.hpp"

namespace hilt::binding {
namespace {

Tensor keyed_uniform(const Tensor& keys, int64_t columns) {
  Call call(keys);
  std::vector<int64_t> shape(keys.shape().begin(), keys.shape().end());
  shape.push_back(columns);
  Tensor out = call.empty(shape, aoti_torch_dtype_float32());
  hilt::keyed_uniform(call.context(), call.vector(keys, "keys"), call.matrix(out, "out"));
  return out;
}

const bool registered = implement<keyed_uniform>("keyed_uniform");

}  // namespace
}  // namespace hilt::binding
