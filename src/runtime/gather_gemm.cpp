#include "hilt/gather_gemm.hpp"

#include "hilt/dense_gemm.hpp"
#include "kernels/common/math.hpp"
#include "runtime/fault.hpp"
#include "runtime/gather_gemm_route.hpp"
#include "runtime/sparse_product.hpp"
#include "runtime/sparse_sort.hpp"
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

// The gathered rows as rows x depth, or their transpose.
Factor factor_of(const IndexedRows& operand, bool transpose) {
  Matrix view = operand.matrix;
  view.rows = operand.rows();
  return transpose ? Factor{view.transposed(), {}, index_of(operand)} : Factor{view, index_of(operand), {}};
}

// A matrix that holds the factor: itself, if it has no index.
Matrix gather(Preparation& preparation, const Factor& factor) {
  if (!factor.rows.values.data && !factor.depth.values.data) return factor.matrix;
  return as_matrix(preparation.pack(as_filter(factor.matrix), factor.rows, factor.depth));
}

// A product whose `out` has no repeated row, and which runs a job that shares its first launch.
struct Product {
  const IndexedRows &a, &b;
  IndexedRows out;
  GatherGemmOptions options;
  GroupJob group{};
};

void multiply_at_once(const Context& context, const Product& product) {
  const auto& [a, b, out, options, group] = product;
  run_step(context,
           GatheredArgs{{factor_of(a, options.transpose_a), factor_of(b, !options.transpose_b)},
                        out.matrix,
                        index_of(out),
                        options.alpha,
                        options.beta,
                        group},
           a.matrix.dtype);
}

// The sum runs along a's rows.
void multiply_gathered_rows(Preparation& preparation, const Product& product) {
  const auto& [a, b, out, options, _] = product;
  const Filter filter = as_filter(gather(preparation, factor_of(b, !options.transpose_b)));
  NeighbourTable table{nullptr, nullptr, a.rows(), 1};
  table.entries = take<int32_t>(preparation.context, table.size() + table.rows);
  table.order = table.entries + table.size();
  preparation.add(IndexJob{index_of(a), index_of(out), table.rows, table, out.matrix});
  multiply_rows(preparation, {a.matrix, filter, table, {}, out.matrix, options.alpha, options.beta, options.tf32},
                !is_writable(out.matrix, a.matrix.dtype));
}

// The sum runs over the gathered rows.
void multiply_gathered_pairs(Preparation& preparation, const Product& product) {
  const auto& [a, b, out, options, _] = product;
  const IndexedRows right = options.transpose_b ? IndexedRows{gather(preparation, factor_of(b, true)), {}} : b;
  const PairLists pairs{take<PairLists::Pair>(preparation.context, a.rows() + 1), a.rows(), 1};
  preparation.add(IndexJob{.neighbours = index_of(right), .rows = index_of(a), .count = pairs.rows, .pairs = pairs});
  multiply_pairs(preparation, a.matrix, right.matrix, pairs, 1, out.matrix, options.tf32, options.alpha, options.beta);
}

void multiply_copies(Preparation& preparation, const Product& product) {
  const auto& [a, b, out, options, _] = product;
  // Only 16-bit GEMMs are as fast when the depth runs across rows.
  const auto copy = [&](const IndexedRows& operand, bool transpose) {
    if (size_of(operand.matrix.dtype) > 2) return gather(preparation, factor_of(operand, transpose));
    const Matrix rows = gather(preparation, factor_of(operand, false));
    return transpose ? rows.transposed() : rows;
  };
  const MatrixBatch left{copy(a, options.transpose_a)}, right{copy(b, !options.transpose_b).transposed()},
      result{out.matrix};
  preparation.launch();
  dense_gemm(preparation.context, left, right, result, result, {options.alpha, options.beta, 1, options.tf32});
}

void multiply(const Context& context, Route route, const Product& product) {
  if (route == Route::AtOnce) return multiply_at_once(context, product);
  Preparation preparation(context, product.a.matrix.dtype);
  preparation.add(product.group);
  if (route == Route::Dense) return multiply_copies(preparation, product);
  if (product.options.transpose_a) return multiply_gathered_pairs(preparation, product);
  multiply_gathered_rows(preparation, product);
}

// Whether the product can go straight to `out`.
bool writes_in_place(Route route, const Product& product) {
  const auto& [a, b, out, options, _] = product;
  if (may_overlap(a.matrix, out.matrix) || may_overlap(b.matrix, out.matrix)) return false;
  if (route == Route::AtOnce) return !out.index || options.unique_out;
  if (route == Route::Sparse && options.transpose_a) return !out.index;
  const bool rows_fit = route == Route::Sparse ? !out.index || options.unique_out
                                               : !out.index && out.matrix.row_stride >= out.matrix.cols;
  return rows_fit && is_writable(out.matrix, a.matrix.dtype);
}

void scatter(const Context& context, const Matrix& source, const IndexedRows& out, const Sort::Item* sorted,
             double alpha, double beta) {
  run_step(context, ScatterArgs{source, out.matrix, index_of(out), alpha, beta, sorted}, sum_type(source.dtype));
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

  const Product product{a, b, out, options};
  const Route route = select_route(device_of(context), dtype, m, n, k, options);
  if (writes_in_place(route, product)) return multiply(context, route, product);

  const Index repeating = options.unique_out ? Index{} : index_of(out);
  const int64_t stride = round_up(n, kRun), bytes = m * stride * size_of(sum_type(dtype));
  char* scratch = take<char>(context, bytes + grouping_bytes(repeating));
  const Matrix sums{scratch, sum_type(dtype), m, n, stride};
  const GroupJob group = plan_grouping(repeating, scratch + bytes);
  multiply(context, route,
           {a, b, {sums, {}}, {1, 0, options.transpose_a, options.transpose_b, true, options.tf32}, group});
  scatter(context, sums, out, group.count ? finish_grouping(context, group) : nullptr, options.alpha, options.beta);
}

void add_rows(const Context& context, const Matrix& source, const IndexedRows& out) {
  require_operand(source, "source");
  require_target(out, source.dtype, source.rows, source.cols);
  if (!source.empty()) scatter(context, source, out, out.index ? group(context, index_of(out)) : nullptr, 1, 1);
}

}  // namespace hilt
