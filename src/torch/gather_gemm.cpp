#include "hilt/gather_gemm.hpp"

#include <stdexcept>

#include "kernels/common/math.hpp"
#include "torch/bridge.hpp"

namespace hilt::binding {
namespace {

// Cuts small temporaries from one allocation, since each allocation costs nearly as much host time as a launch.
class SharedScratch final : public Workspace {
 public:
  explicit SharedScratch(const Context& call) : call_(call) {}

  Context context() { return {call_.device, call_.stream, *this}; }

  void* take(size_t bytes) override {
    bytes = round_up(bytes | 1, 256);
    if (bytes > kBytes / 2) return call_.workspace.take(bytes);
    if (bytes > left_) start_ = static_cast<char*>(call_.workspace.take(left_ = kBytes));
    return start_ + (left_ -= bytes);
  }

 private:
  static constexpr size_t kBytes = 1 << 20;
  const Context& call_;
  char* start_ = nullptr;
  size_t left_ = 0;
};

IndexedRows indexed(Call& call, const Tensor& matrix, const std::optional<Tensor>& index, const char* name) {
  if (matrix.shape().size() != 2 || (index && index->shape().size() != 1)) {
    throw std::invalid_argument("operands must have two dimensions, and indices one");
  }
  return {call.matrix(matrix, name), call.vector(index, name)};
}

void gather_gemm_scatter(const Tensor& a, const Tensor& b, const Tensor& out, const std::optional<Tensor>& a_index,
                         const std::optional<Tensor>& b_index, const std::optional<Tensor>& out_index, double alpha,
                         double beta, bool transpose_a, bool transpose_b, bool unique_out, bool tf32) {
  Call call(a);
  SharedScratch scratch(call.context());
  hilt::gather_gemm_scatter(scratch.context(), indexed(call, a, a_index, "a"), indexed(call, b, b_index, "b"),
                            indexed(call, out, out_index, "out"),
                            {alpha, beta, transpose_a, transpose_b, unique_out, tf32});
}

void add_rows(const Tensor& out, const std::optional<Tensor>& index, const Tensor& source) {
  Call call(out);
  hilt::add_rows(call.context(), indexed(call, source, {}, "source").matrix, indexed(call, out, index, "out"));
}

const bool registered[] = {implement<gather_gemm_scatter>("gather_gemm_scatter"), implement<add_rows>("add_rows")};

}  // namespace
}  // namespace hilt::binding
