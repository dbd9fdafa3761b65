#include "hilt/sparse_conv.hpp"

#include <algorithm>

#include "runtime/sparse_product.hpp"
#include "runtime/step.hpp"
#include "runtime/tensor.hpp"

namespace hilt {
namespace {

using namespace sparse;

void require_result(const Matrix& source, int64_t rows, const Matrix& out, int64_t cols) {
  require_operand(source, "features");
  require(out.dtype == source.dtype, "out is ", out.dtype, ", but must be ", source.dtype, ", like the features");
  require_output(out, rows, cols);
}

void pool(const Context& context, const PoolArgs& args) {
  require_result(args.source, args.table.rows, args.out, args.source.cols);
  run_step(context, args, args.out.dtype);
}

}  // namespace

void sparse_conv(const Context& context, const Matrix& features, const Filter& filter, const NeighbourTable& table,
                 const ChannelOps& ops, const Matrix& out, bool tf32) {
  require_result(features, table.rows, out, filter.outputs);
  require_operand(as_matrix(filter), "the filter");
  require(filter.taps == table.taps, "the filter has ", filter.taps, " taps, but the table has ", table.taps);
  const int64_t groups = filter.inputs ? features.cols / filter.inputs : 1;
  require(groups > 0 && groups * filter.inputs == features.cols && filter.outputs % groups == 0, "a filter of ",
          filter.inputs, " inputs and ", filter.outputs, " outputs does not fit ", features.cols, " channels");
  for (const Vector& each : {ops.bias, ops.mean, ops.variance, ops.gain, ops.offset}) {
    if (each.data) require_channel_vector(each, out.cols);
  }
  const Matrix& residual = ops.residual;
  require(!residual.data || (residual.dtype == out.dtype && residual.rows == out.rows && residual.cols == out.cols),
          "the residual must be ", out.rows, " x ", out.cols, " of ", out.dtype, ", like the output");
  require(ops.activation >= Activation::None && ops.activation < Activation::Swiglu,
          "the activation must be ReLU, GELU, SiLU or none");
  require(ops.negative_slope == 0 || ops.activation == Activation::Relu, "only ReLU has a negative slope");
  Preparation preparation(context, features.dtype);
  multiply_rows(preparation,
                {.features = features, .filter = filter, .table = table, .ops = ops, .out = out, .tf32 = tf32});
}

void sparse_conv_filter_gradient(const Context& context, const Matrix& features, const Matrix& out_gradient,
                                 const PairLists& pairs, int64_t groups, const Matrix& out, bool tf32) {
  require_operand(features, "features");
  require_operand(out, "out");
  require(out_gradient.dtype == features.dtype && out_gradient.rows == pairs.rows, "the gradient must be ", pairs.rows,
          " rows of ", features.dtype);
  require(groups > 0 && features.cols % groups == 0 && out_gradient.cols % groups == 0, "groups is ", groups,
          ", but must divide both counts of channels");
  require_output(out, out_gradient.cols, pairs.taps * (features.cols / groups));
  Preparation preparation(context, features.dtype);
  multiply_pairs(preparation, out_gradient, features, pairs, groups, out, tf32);
}

void sparse_pool(const Context& context, Pooling pooling, const Matrix& features, const NeighbourTable& table,
                 int32_t* record, const Matrix& out) {
  pool(context, {pooling, false, features, table, record, out});
}

void sparse_pool_gradient(const Context& context, Pooling pooling, const Matrix& out_gradient,
                          const NeighbourTable& table, int32_t* record, const Matrix& out) {
  pool(context, {pooling, true, out_gradient, table, record, out});
}

void sparse_global_pool(const Context& context, Pooling pooling, const Matrix& features, const Vector& samples,
                        const Matrix& out, int32_t* counts) {
  require_result(features, out.rows, out, features.cols);
  require(samples.dtype == DType::I32 && samples.size == features.rows, "samples must be an int32 for each row");
  require(features.cols > 0, "features must have at least one channel");
  if (out.rows == 0) return;
  const int64_t blocks = 4 * device_of(context).multiprocessors;
  const int parts = std::clamp<int64_t>(std::min(features.rows / 128, blocks) / out.rows, 1, blocks);
  const int64_t words = round_up(2 * out.rows, 4);
  const auto [spans, part_counts] = take_arrays<uint32_t, int32_t>(context, words, out.rows * parts);
  const Matrix partials = scratch_matrix(context, sum_type(out.dtype), out.rows * parts, out.cols);
  run_step(context, sparse_map::ClearArgs{{}, nullptr, spans, words});
  using enum GlobalPoolArgs::Phase;
  for (const auto phase : {Span, Parts, Join}) {
    run_step(context,
             GlobalPoolArgs{phase, pooling, features, samples, reinterpret_cast<GlobalPoolArgs::Span*>(spans), parts,
                            partials, part_counts, out, counts},
             out.dtype);
  }
}

}  // namespace hilt
