#include "runtime/sparse_prepare.hpp"

#include <algorithm>

#include "kernels/common/math.hpp"
#include "runtime/step.hpp"

namespace hilt::sparse {

bool is_readable(const Filter& filter) {
  const int size = size_of(filter.dtype);
  return filter.input_stride == 1 && filter.inputs % kRun == 0 && filter.output_stride > 0 &&
         (filter.taps == 1 || filter.tap_stride == filter.inputs) && filter.output_stride * size <= INT32_MAX &&
         rows_aligned(filter.data, filter.output_stride * size, 16);
}

Matrix scratch_matrix(const Context& context, DType dtype, int64_t rows, int64_t cols) {
  const int64_t stride = round_up(cols, kRun);
  return {context.workspace.take(rows * stride * size_of(dtype)), dtype, rows, cols, stride};
}

Filter Preparation::pack(const Filter& filter, const Index& outputs, const Index& inputs) {
  if (packs_ == PrepareArgs::kMaxPacks) launch();
  const Matrix lines = scratch_matrix(context, dtype_, filter.outputs * filter.taps, filter.inputs);
  args_.packs[packs_++] = {filter, outputs, inputs, lines.data};
  pending_ = true;
  return {lines.data,       dtype_, filter.outputs, filter.taps, filter.inputs, filter.taps * lines.row_stride,
          lines.row_stride, 1};
}

Filter Preparation::readable(Filter filter) {
  const bool is_copy =
      std::any_of(args_.packs, args_.packs + packs_, [&](const PackJob& job) { return job.out == filter.data; });
  if (!is_copy && (filter.dtype != dtype_ || !is_readable(filter))) filter = pack(filter);
  filter.inputs = round_up(filter.inputs, kRun);
  return filter;
}

void Preparation::launch() {
  if (!pending_) return;
  run_step(context, args_, dtype_);
  args_ = {}, packs_ = 0, pending_ = false;
}

}  // namespace hilt::sparse
