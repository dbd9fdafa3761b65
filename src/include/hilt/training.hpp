// The three products of a linear layer that trains in FP8. Inputs are floats with any strides; an output's rows are
// dense. Each operand is cast to e4m3, with one scale for each line that its product sums along.
#pragma once

#include <optional>

#include "hilt/context.hpp"
#include "hilt/tensor.hpp"

namespace hilt {

// Writes x[M, K] * weight[N, K]^T + bias. The weight's gradient needs x_columns, which gets x's transpose as Fp8Row
// [K, padded_length(M)].
HILT_API void training_forward(const Context& context, const Matrix& x, const Matrix& weight,
                               const std::optional<Vector>& bias, const Matrix& out,
                               const std::optional<QuantizedMatrix>& x_columns = {});

struct InputGradient {
  Matrix weight;
  Matrix out;  // [M, K]
};

struct WeightGradient {
  QuantizedMatrix x_columns;
  Matrix out;  // [N, K], or [K, N] if it is transposed.
  bool transposed = false;
};

// Writes the gradients that are asked for, from the output's gradient [M, N].
HILT_API void training_backward(const Context& context, const Matrix& grad, const std::optional<InputGradient>& of_x,
                                const std::optional<WeightGradient>& of_weight);

}  // namespace hilt
