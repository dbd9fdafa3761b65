#include "hilt/block.hpp"

#include "hilt/gemm.hpp"
#include "kernels/block/op.hpp"
#include "kernels/cast/op.hpp"
#include "kernels/cast/repack_op.hpp"
#include "kernels/common/math.hpp"
#include "runtime/registry.hpp"
#include "runtime/tensor.hpp"

namespace hilt {
namespace {

using block::Kind;

Matrix take_matrix(const Context& context, DType dtype, int64_t rows, int64_t cols) {
  const int64_t stride = round_up(cols, 8);
  return {context.workspace.take(rows * stride * size_of(dtype)), dtype, rows, cols, stride};
}

// A norm reads along rows, so a large column-major matrix is worth a copy.
Matrix row_major(const Context& context, const Matrix& x) {
  if (!cast::is_column_major(x) || x.rows < 8 || x.rows * x.cols < 1 << 18) return x;
  const Matrix copy = take_matrix(context, x.dtype, x.rows, x.cols);
  run_kernel<cast::RepackOp>(context, size_of(x.dtype), {x, copy});
  return copy;
}

void normalize(const Context& context, Kind kind, const Matrix& x, const Vector& weight, float eps, const Matrix& out,
               const Matrix& scale) {
  require_float(x.dtype, "x");
  require(weight.dtype == x.dtype, "weight is ", weight.dtype, ", but must be ", x.dtype, ", like x");
  require(weight.size == x.cols, "weight has ", weight.size, " elements, but needs ", x.cols);
  require(eps >= 0, "eps is ", eps, ", but must not be negative");
  require_output(out, x.rows, x.cols);
  if (out.empty() && scale.empty()) return;
  const Matrix factor{weight.data, weight.dtype, x.rows, x.cols, 0, weight.stride};
  run_kernel<block::Op>(context, {kind, x.dtype}, {row_major(context, x), factor, out, scale, eps});
}

std::optional<Matrix> stacked(Matrix top, const Matrix& bottom) {
  const bool follows = top.dtype == bottom.dtype && top.row_stride == bottom.row_stride &&
                       top.col_stride == bottom.col_stride && rows_of(top, top.rows, 0).data == bottom.data;
  top.rows += bottom.rows;
  return follows ? std::optional(top) : std::nullopt;
}

// Two matrices of one shape as a single one, if their memory already is that.
std::optional<QuantizedMatrix> stacked(const QuantizedMatrix& top, const QuantizedMatrix& bottom) {
  const int block_rows = traits_of(top.format).block_rows;
  if (top.format != bottom.format || top.tensor_scale != bottom.tensor_scale) return std::nullopt;
  if (block_rows == FormatTraits::kAll || top.values.rows % block_rows) return std::nullopt;
  const auto values = stacked(top.values, bottom.values), scale = stacked(top.scale, bottom.scale);
  if (!values || !scale) return std::nullopt;
  return QuantizedMatrix{top.format, top.cols, *values, *scale, top.tensor_scale};
}

}  // namespace

void rms_norm(const Context& context, const Matrix& x, const Vector& weight, float eps, const Matrix& out) {
  require(out.dtype == x.dtype, "out is ", out.dtype, ", but must be ", x.dtype, ", like x");
  normalize(context, Kind::Norm, x, weight, eps, out, {});
}

void rms_norm(const Context& context, const Matrix& x, const Vector& weight, float eps, const QuantizedMatrix& out) {
  require(out.format == Format::Fp8Row || out.format == Format::Int8Row, "out must be fp8_row or int8_row");
  require_quantized(out, "out");
  require(out.scale.data || out.scale.empty(), "out has nowhere to write its scales");
  normalize(context, Kind::NormAndQuantize, x, weight, eps, out.values, out.scale);
}

void gated_mlp(const Context& context, const std::variant<Matrix, QuantizedMatrix>& x, const GatedMlp& mlp,
               const std::optional<Matrix>& residual, const Matrix& out) {
  require_quantized(mlp.gate, "gate");
  require_quantized(mlp.up, "up");
  require(mlp.up.values.rows == mlp.gate.values.rows && mlp.up.cols == mlp.gate.cols, "up must have gate's shape");
  require_float(out.dtype, "out");
  const auto project = [&](const QuantizedMatrix& weight, Activation activation, const Matrix& to) {
    if (const auto* floats = std::get_if<Matrix>(&x)) {
      return linear(context, *floats, mlp.input_format, weight, {.activation = activation}, to);
    }
    scaled_gemm(context, std::get<QuantizedMatrix>(x), weight, {.activation = activation}, to);
  };

  const Matrix hidden = take_matrix(context, out.dtype, out.rows, mlp.gate.values.rows);
  if (const auto both = stacked(mlp.gate, mlp.up)) {
    project(*both, Activation::Swiglu, hidden);
  } else {
    const Matrix up = take_matrix(context, hidden.dtype, hidden.rows, hidden.cols);
    project(mlp.gate, Activation::None, hidden);
    project(mlp.up, Activation::None, up);
    if (!hidden.empty()) run_kernel<block::Op>(context, {Kind::Gate, hidden.dtype}, {hidden, up, hidden});
  }
  linear(context, hidden, mlp.input_format, mlp.down, {.residual = residual}, out);
}

}  // namespace hilt
