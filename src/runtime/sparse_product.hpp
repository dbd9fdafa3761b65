// Row and pair products on operands of any layout, for convolution and for gather-GEMM-scatter.
#pragma once

#include "kernels/sparse/op.hpp"

namespace hilt::sparse {

void require_operand(const Matrix& matrix, const char* name);
void require_channel_vector(const Vector& vector, int64_t channels);

// Dense rows in the workspace, padded to whole runs.
Matrix scratch_matrix(const Context& context, DType dtype, int64_t rows, int64_t cols);

// Copies to the workspace in a layout that every kernel can read. The indices gather outputs and inputs.
Filter pack(const Context& context, const Filter& filter, DType dtype, const Index& outputs = {},
            const Index& inputs = {});

constexpr Filter as_filter(const Matrix& m) {
  return {m.data, m.dtype, m.rows, 1, m.cols, m.row_stride, 0, m.col_stride};
}
constexpr Matrix as_matrix(const Filter& f) {
  return {f.data, f.dtype, f.outputs, f.inputs, f.output_stride, f.input_stride};
}

// Whether a row product of this type can write the matrix in place.
bool is_writable(const Matrix& out, DType dtype);

// An output that is not writable is written through a copy, so the table must then name every row, and beta be zero.
void multiply_rows(const Context& context, RowOp::Args args);

// out[i, tap * inputs + j] = the sum over the tap's pairs of left[row, i] * right[neighbour, j of i's group].
void multiply_pairs(const Context& context, Matrix left, Matrix right, const PairLists& pairs, int64_t groups,
                    const Matrix& out, bool tf32);

}  // namespace hilt::sparse
