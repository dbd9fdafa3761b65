// Products and sums of indexed rows, in bf16, fp16, fp32 or fp64, with any strides.
//
// An index out of range never reaches memory. It makes the affected outputs NaN, or drops the row if it is an output's
// index, and hilt_take_index_fault reports it.
#pragma once

#include <optional>

#include "hilt/context.hpp"
#include "hilt/tensor.hpp"

namespace hilt {

// matrix[index], or the whole matrix. The index is int32 or int64.
struct IndexedRows {
  Matrix matrix;
  std::optional<Vector> index;

  constexpr int64_t rows() const { return index ? index->size : matrix.rows; }
};

struct GatherGemmOptions {
  double alpha = 1, beta = 1;  // A beta of zero does not read out.
  bool transpose_a = false, transpose_b = false;
  bool unique_out = false;  // A promise that out's index names no row twice.
  bool tf32 = false;        // Lets fp32 operands be rounded to 10 bits.
};

// out = alpha * a * b + beta * out. Products for the same row of out are summed in order, and beta applies once.
HILT_API void gather_gemm_scatter(const Context& context, const IndexedRows& a, const IndexedRows& b,
                                  const IndexedRows& out, const GatherGemmOptions& options);

// out += source, likewise.
HILT_API void add_rows(const Context& context, const Matrix& source, const IndexedRows& out);

}  // namespace hilt
