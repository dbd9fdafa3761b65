#include "hilt/training.hpp"

#include "hilt/gemm.hpp"
#include "hilt/quantize.hpp"
#include "runtime/gemm_operand.hpp"

namespace hilt {
namespace {

QuantizedMatrix take_rows(const Context& context, int64_t rows, int64_t cols) {
  return take_quantized(context, {.rows = rows, .cols = cols}, Format::Fp8Row);
}

// Casts the matrix by rows, and also by columns if there is somewhere to put them.
QuantizedMatrix by_rows(const Context& context, const Matrix& matrix,
                        const std::optional<QuantizedMatrix>& columns = {}) {
  const QuantizedMatrix rows = take_rows(context, matrix.rows, matrix.cols);
  if (columns) {
    quantize_rows_and_columns(context, matrix, rows, *columns);
  } else {
    quantize(context, matrix, rows);
  }
  return rows;
}

}  // namespace

void training_forward(const Context& context, const Matrix& x, const Matrix& weight, const std::optional<Vector>& bias,
                      const Matrix& out, const std::optional<QuantizedMatrix>& x_columns) {
  const QuantizedMatrix rows = by_rows(context, x, x_columns);
  scaled_gemm(context, rows, by_rows(context, weight), {bias}, out);
}

void training_backward(const Context& context, const Matrix& grad, const std::optional<InputGradient>& of_x,
                       const std::optional<WeightGradient>& of_weight) {
  if (!of_x && !of_weight) return;
  std::optional<QuantizedMatrix> columns;
  if (of_weight) columns = take_rows(context, grad.cols, padded_length(grad.rows));
  const QuantizedMatrix rows = by_rows(context, grad, columns);
  if (of_x) scaled_gemm(context, rows, by_rows(context, of_x->weight.transposed()), {}, of_x->out);
  if (!of_weight) return;
  const auto& [x_columns, out, transposed] = *of_weight;
  scaled_gemm(context, transposed ? x_columns : *columns, transposed ? *columns : x_columns, {}, out);
}

}  // namespace hilt
