#include "hilt/batch_norm.hpp"

#include <algorithm>

#include "kernels/common/math.hpp"
#include "runtime/sparse_product.hpp"
#include "runtime/step.hpp"
#include "runtime/tensor.hpp"

namespace hilt {
namespace {

using namespace sparse;

void require_like(const Matrix& x, const Matrix& matrix, const char* name) {
  require(matrix.dtype == x.dtype && matrix.rows == x.rows && matrix.cols == x.cols && matrix.col_stride == 1 &&
              matrix.row_stride == x.cols && rows_aligned(matrix.data, 0, 16),
          name, " must be dense, aligned to 16 bytes, and ", x.rows, " x ", x.cols, " of ", x.dtype);
}

void run_phases(const Context& context, NormArgs args) {
  const Matrix& x = args.x;
  require_float(x.dtype, "x");
  require(x.rows > 1 && x.cols > 0 && x.cols % kRun == 0 && x.cols <= NormArgs::kMaxCols, "x is ", x.rows, " x ",
          x.cols, ", but needs two rows or more, and a multiple of 8 columns up to ", NormArgs::kMaxCols);
  require_like(x, x, "x");
  require_like(x, args.out, "out");
  constexpr int kFewestRuns = 4 * NormArgs::kThreads;  // For a block.
  args.blocks =
      std::min<int64_t>(ceil_div(x.rows * x.cols / kRun, kFewestRuns), 2 * device_of(context).multiprocessors);
  args.sums = take<NormArgs::Sums>(context, x.cols * args.blocks);
  for (const auto phase : {NormArgs::Phase::Sum, NormArgs::Phase::Settle, NormArgs::Phase::Apply}) {
    args.phase = phase;
    run_step(context, args, x.dtype);
  }
}

}  // namespace

void batch_norm(const Context& context, const Matrix& x, const BatchNorm& norm, bool relu,
                ChannelStatistics* statistics, const Matrix& out) {
  for (const Vector& each : {norm.running_mean, norm.running_variance, norm.gain, norm.offset}) {
    require_channel_vector(each, x.cols);
  }
  run_phases(context, {x, {}, out, norm, relu, statistics, nullptr});
}

void batch_norm_gradient(const Context& context, const Matrix& x, const Matrix& out_gradient, bool relu,
                         ChannelStatistics* statistics, float* parameter_gradients, const Matrix& out) {
  require_like(x, out_gradient, "the gradient");
  run_phases(context, {x, out_gradient, out, {}, relu, statistics, parameter_gradients});
}

}  // namespace hilt
