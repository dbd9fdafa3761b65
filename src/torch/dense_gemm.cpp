#include "hilt/dense_gemm.hpp"

#include <functional>
#include <numeric>
#include <stdexcept>

#include "torch/bridge.hpp"

namespace hilt::binding {
namespace {

Tensor gemm(const Tensor& a, const Tensor& b, const std::optional<Tensor>& c, double alpha, double beta,
            int32_t out_dtype, bool tf32) {
  const Shape left = a.shape(), right = b.shape();
  if (left.size() < 2 || right.size() < 2) throw std::invalid_argument("a and b must have at least two dimensions");
  Call call(a);
  std::vector<int64_t> shape = broadcast(left.first(left.size() - 2), right.first(right.size() - 2));
  const int64_t batch = std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
  const int64_t m = left.end()[-2], k = left.back(), n = right.back();
  if (right.end()[-2] != k) throw std::invalid_argument("b must have a row for each column of a");
  shape.insert(shape.end(), {m, n});
  Tensor out = call.empty(shape, out_dtype);
  const auto view = [&](const Tensor& tensor, int64_t rows, int64_t cols, const char* name) {
    shape.end()[-2] = rows;
    shape.back() = cols;
    return call.batch(tensor, shape, name);
  };
  dense_gemm(call.context(), view(a, m, k, "a"), view(b, k, n, "b"),
             c ? std::optional(view(*c, m, n, "c")) : std::nullopt, view(out, m, n, "out"), {alpha, beta, batch, tf32});
  return out;
}

const bool registered = implement<gemm>("gemm");

}  // namespace
}  // namespace hilt::binding
