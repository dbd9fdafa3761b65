#include "hilt/gather_gemm.hpp"

#include <bit>

#include "runtime/fault.hpp"
#include "runtime/sparse_product.hpp"
#include "runtime/step.hpp"
#include "runtime/tensor.hpp"

namespace hilt {
namespace {

using namespace sparse;

void require_indexed(const IndexedRows& operand, const char* name) {
  Matrix gathered = operand.matrix;
  require_operand(gathered, name);
  gathered.rows = operand.rows();
  require_operand(gathered, name);
  require(!operand.index || operand.index->dtype == DType::I32 || operand.index->dtype == DType::I64, name,
          "'s index must be int32 or int64");
}

void require_target(const IndexedRows& out, DType dtype, int64_t rows, int64_t cols) {
  require_indexed(out, "out");
  const Matrix& matrix = out.matrix;
  require(matrix.dtype == dtype || matrix.dtype == sum_type(dtype), "out is ", matrix.dtype, ", but must be ", dtype,
          " or ", sum_type(dtype));
  require(out.rows() == rows && matrix.cols == cols, "out names ", out.rows(), " x ", matrix.cols,
          " values, but must name ", rows, " x ", cols);
  require(matrix.empty() || ((matrix.rows == 1 || matrix.row_stride) && (matrix.cols == 1 || matrix.col_stride)),
          "out's elements must not share memory");
}

Index index_of(const IndexedRows& operand) {
  return operand.index ? Index{*operand.index, operand.matrix.rows, index_fault_flag()} : Index{};
}

bool may_overlap(const Matrix& a, const Matrix& b) {
  const auto end = [](const Matrix& m) {
    return offset(m.data, m.dtype, (m.rows - 1) * m.row_stride + (m.cols - 1) * m.col_stride + 1);
  };
  return !a.empty() && !b.empty() && a.data < end(b) && b.data < end(a);
}

// A dense copy of the gathered rows, or of their transpose.
Matrix gather(const Context& context, const IndexedRows& operand, bool transpose) {
  Matrix view = operand.matrix;
  view.rows = operand.rows();
  const Index index = index_of(operand), none;
  return as_matrix(transpose ? pack(context, as_filter(view.transposed()), view.dtype, none, index)
                             : pack(context, as_filter(view), view.dtype, index, none));
}

void scatter(const Context& context, const Matrix& source, const IndexedRows& out, const GatherGemmOptions& options) {
  ScatterArgs args{source, out.matrix, index_of(out), options.alpha, options.beta};
  if (out.index && !options.unique_out) {
    const int64_t count = source.rows;
    auto* keys = take<uint32_t>(context, 4 * count);
    auto* places = reinterpret_cast<int32_t*>(keys + 2 * count);
    run_step(context, IndexArgs{.neighbours = {}, .rows = args.index, .count = count, .keys = keys, .places = places});
    size_t bytes = 0;
    const int bits = std::bit_width<uint64_t>(out.matrix.rows | 1);
    SortKeysArgs sort{keys, keys + count, places, places + count, static_cast<int>(count), bits, nullptr, &bytes};
    run_step(context, sort);
    sort.scratch = context.workspace.take(bytes);
    run_step(context, sort);
    args.sorted = sort.sorted;
    args.order = sort.order;
  }
  run_step(context, args, sum_type(source.dtype));
}

// The sum runs along a's rows.
void multiply_gathered_rows(const Context& context, IndexedRows a, const IndexedRows& b, const IndexedRows& out,
                            const GatherGemmOptions& options) {
  if (may_overlap(a.matrix, out.matrix)) a = {gather(context, a, false), {}};
  const bool b_as_it_is = options.transpose_b && !b.index && !may_overlap(b.matrix, out.matrix);
  const Filter filter = as_filter(b_as_it_is ? b.matrix : gather(context, b, !options.transpose_b));
  NeighbourTable table{nullptr, nullptr, a.rows(), 1};
  table.entries = take<int32_t>(context, table.size() + table.rows);
  table.order = table.entries + table.size();
  run_step(context, IndexArgs{index_of(a), index_of(out), table.rows, table, out.matrix});
  multiply_rows(context, {a.matrix, filter, table, {}, out.matrix, options.alpha, options.beta, options.tf32});
}

// The sum runs over the gathered rows.
void multiply_gathered_pairs(const Context& context, const IndexedRows& a, IndexedRows b, const Matrix& out,
                             const GatherGemmOptions& options) {
  if (options.transpose_b) b = {gather(context, b, true), {}};
  const PairLists pairs{take<PairLists::Pair>(context, a.rows() + 1), a.rows(), 1};
  run_step(context, IndexArgs{.neighbours = index_of(b), .rows = index_of(a), .count = pairs.rows, .pairs = pairs});
  multiply_pairs(context, a.matrix, b.matrix, pairs, 1, out, options.tf32);
}

}  // namespace

void gather_gemm_scatter(const Context& context, const IndexedRows& a, const IndexedRows& b, const IndexedRows& out,
                         const GatherGemmOptions& options) {
  require_indexed(a, "a");
  require_indexed(b, "b");
  const DType dtype = a.matrix.dtype;
  require(b.matrix.dtype == dtype, "b is ", b.matrix.dtype, ", but must be ", dtype, ", like a");
  int64_t m = a.rows(), k = a.matrix.cols, b_k = b.rows(), n = b.matrix.cols;
  if (options.transpose_a) std::swap(m, k);
  if (options.transpose_b) std::swap(b_k, n);
  require(k == b_k, "a has K = ", k, ", but b has K = ", b_k);
  require_target(out, dtype, m, n);
  if (m == 0 || n == 0) return;

  if (!options.transpose_a && (!out.index || options.unique_out) && is_writable(out.matrix, dtype)) {
    return multiply_gathered_rows(context, a, b, out, options);
  }
  Matrix product = scratch_matrix(context, sum_type(dtype), m, n);
  if (options.transpose_a) {
    multiply_gathered_pairs(context, a, b, product, options);
  } else {
    multiply_gathered_rows(context, a, b, {product, {}},
                           {.beta = 0, .transpose_b = options.transpose_b, .tf32 = options.tf32});
  }
  scatter(context, product, out, options);
}

void add_rows(const Context& context, const Matrix& source, const IndexedRows& out) {
  require_operand(source, "source");
  require_target(out, source.dtype, source.rows, source.cols);
  if (!source.empty()) scatter(context, source, out, {});
}

}  // namespace hilt
