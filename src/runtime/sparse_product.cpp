#include "runtime/sparse_product.hpp"

#include <algorithm>
#include <bit>

#include "kernels/common/math.hpp"
#include "runtime/sparse_select.hpp"
#include "runtime/step.hpp"
#include "runtime/tensor.hpp"

namespace hilt::sparse {
namespace {

constexpr int64_t kMaxRows = int64_t{1} << 30, kMaxCols = int64_t{1} << 27;
constexpr int64_t kWideGroup = 16;  // Groups with this many channels each get a launch on the tensor cores.

bool needs_scalar(DType dtype, int64_t groups, int64_t inputs, int64_t outputs) {
  return dtype == DType::F64 || inputs == 0 || (groups > 1 && std::min(inputs, outputs) < kWideGroup);
}

Matrix columns(Matrix matrix, int64_t group, int64_t width) {
  matrix.data = offset(matrix.data, matrix.dtype, group * width * matrix.col_stride);
  matrix.cols = width;
  return matrix;
}

RowOp::Args one_group(RowOp::Args args, int64_t group, int64_t outputs) {
  Filter& filter = args.filter;
  args.features = columns(args.features, group, filter.inputs);
  args.out = columns(args.out, group, outputs);
  if (args.ops.residual.data) args.ops.residual = columns(args.ops.residual, group, outputs);
  filter.data = offset(filter.data, filter.dtype, group * outputs * filter.output_stride);
  filter.outputs = outputs;
  for (Vector* each : {&args.ops.bias, &args.ops.mean, &args.ops.variance, &args.ops.gain, &args.ops.offset}) {
    if (each->data) each->data = offset(each->data, each->dtype, group * outputs * each->stride);
  }
  return args;
}

// Swaps the roles of outputs and inputs. Packing such a view puts adjacent outputs together, as scalar kernels want.
Filter swapped(const Filter& f) {
  return {f.data, f.dtype, f.inputs, f.taps, f.outputs, f.input_stride, f.tap_stride, f.output_stride};
}

}  // namespace

void require_operand(const Matrix& matrix, const char* name) {
  require(is_float(matrix.dtype) || matrix.dtype == DType::F64, name, " is ", matrix.dtype,
          ", but must be bf16, fp16, fp32 or fp64");
  require(matrix.rows <= kMaxRows && matrix.cols <= kMaxCols, name, " is ", matrix.rows, " x ", matrix.cols,
          ", but may be at most ", kMaxRows, " x ", kMaxCols);
}

void require_channel_vector(const Vector& vector, int64_t channels) {
  require(vector.size == channels && (is_float(vector.dtype) || vector.dtype == DType::F64),
          "a bias or a statistic must be ", channels, " floats");
}

bool is_writable(const Matrix& out, DType dtype) {
  return (out.dtype == dtype || out.dtype == sum_type(dtype)) && is_readable(as_filter(out));
}

void multiply_rows(Preparation& preparation, RowOp::Args args, bool is_scratch) {
  const Context& context = preparation.context;
  if (args.table.rows == 0 || args.out.cols == 0) return;
  const DType dtype = args.features.dtype;
  const int64_t inputs = args.filter.inputs, groups = inputs ? args.features.cols / inputs : 1;
  const int64_t outputs = args.out.cols / groups;
  const bool scalar = needs_scalar(dtype, groups, inputs, outputs);
  if (groups > 1 && !scalar) {
    for (int64_t group = 0; group < groups; ++group) multiply_rows(preparation, one_group(args, group, outputs));
    return;
  }
  const Device& device = device_of(context);
  const Kernel<RowOp> kernel = select_row_kernel(
      {dtype, args.table.rows, args.table.taps, inputs, outputs, scalar, args.out.dtype == dtype && args.beta == 0},
      device);
  const Matrix out = args.out;
  if (scalar) {
    preparation.launch();  // It may be what writes the filter.
    args.filter = swapped(preparation.pack(swapped(args.filter)));
  } else {
    args.filter = preparation.readable(args.filter);
    args.features = preparation.readable(args.features);
    if (args.ops.residual.data) args.ops.residual = preparation.readable(args.ops.residual);
    if (!is_scratch && !is_writable(out, dtype)) args.out = scratch_matrix(context, out.dtype, out.rows, out.cols);
  }
  if (kernel.traits().method == Method::Persistent) args.ticket = take<unsigned long long>(context, 1);
  preparation.launch();
  kernel.launch(args, device, context);
  if (args.out.data != out.data) run_step(context, ScatterArgs{args.out, out, {}, 1, 0}, sum_type(dtype));
}

void multiply_pairs(Preparation& preparation, Matrix left, Matrix right, const PairLists& pairs, int64_t groups,
                    const Matrix& out, bool tf32, double alpha, double beta) {
  const Context& context = preparation.context;
  if (out.empty()) return;
  const DType dtype = left.dtype;
  const int64_t inputs = right.cols / groups, outputs = left.cols / groups;
  const bool scalar = needs_scalar(dtype, groups, inputs, outputs);
  if (groups > 1 && !scalar) {
    for (int64_t group = 0; group < groups; ++group) {
      multiply_pairs(preparation, columns(left, group, outputs), columns(right, group, inputs), pairs, 1,
                     columns(out.transposed(), group, outputs).transposed(), tf32, alpha, beta);
    }
    return;
  }
  const Device& device = device_of(context);
  const auto [kernel, slots] = select_pair_plan({dtype, pairs.rows, pairs.taps, inputs, left.cols, scalar}, device);
  if (!scalar) {
    left = preparation.readable(left);
    left.cols = outputs;
    right = preparation.readable(right);
  }
  preparation.launch();
  if (slots == 1 && !scalar && is_writable(out, dtype)) {
    return kernel.launch({left, right, pairs, 1, 1, nullptr, 0, nullptr, tf32, out, float(alpha), float(beta)}, device,
                         context);
  }
  const int64_t stride = round_up(inputs, scalar ? 4 : kRun),
                bytes = slots * left.cols * stride * size_of(sum_type(dtype));
  char* partials = take<char>(context, bytes + pairs.taps * sizeof(Share));
  auto* shares = reinterpret_cast<Share*>(partials + bytes);
  kernel.launch({left, right, pairs, static_cast<int>(groups), slots, partials, stride, shares, tf32}, device, context);
  const int ways = std::bit_floor<unsigned>(std::clamp(slots / pairs.taps / 2, 1, 16));
  run_step(context, ReduceArgs{partials, shares, inputs, stride, pairs.taps, ways, out, alpha, beta}, sum_type(dtype));
}

}  // namespace hilt::sparse
