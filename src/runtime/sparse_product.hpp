// Row and pair products on operands of any layout, for convolution and for gather-GEMM-scatter.
#pragma once

#include "runtime/sparse_prepare.hpp"

namespace hilt::sparse {

void require_operand(const Matrix& matrix, const char* name);
void require_channel_vector(const Vector& vector, int64_t channels);

// Whether a row product of this type can write the matrix in place.
bool is_writable(const Matrix& out, DType dtype);

// Both products add to the preparation, and launch it.
//
// An output that is not writable is written through a copy, so the table must then name every row, and beta be zero.
// That is never so for `is_scratch`, which says that the output is laid out like a scratch_matrix.
void multiply_rows(Preparation& preparation, RowOp::Args args, bool is_scratch = false);

// out[i, tap * inputs + j] = alpha * the sum over the tap's pairs of left[row, i] * right[neighbour, j of i's group],
// plus beta * out[i, tap * inputs + j].
void multiply_pairs(Preparation& preparation, Matrix left, Matrix right, const PairLists& pairs, int64_t groups,
                    const Matrix& out, bool tf32, double alpha = 1, double beta = 0);

}  // namespace hilt::sparse
