#include "hilt/random.hpp"

#include "kernels/random/op.hpp"
#include "runtime/registry.hpp"
#include "runtime/tensor.hpp"

namespace hilt {

void keyed_uniform(const Context& context, const Vector& keys, const Matrix& out) {
  require(keys.dtype == DType::I64, "keys is ", keys.dtype, ", but must be int64");
  require(out.dtype == DType::F32, "out is ", out.dtype, ", but must be fp32");
  require_output(out, keys.size, out.cols);
  if (!out.empty()) run_kernel<random::Op>(context, {}, {keys, out});
}

}  // namespace hilt
