#include "hilt/quantize.hpp"

#include <algorithm>

#include "kernels/common/math.hpp"
#include "runtime/cast.hpp"
#include "runtime/tensor.hpp"

namespace hilt {
namespace {

using cast::Kind;

bool is_dense(const Matrix& matrix) { return matrix.col_stride == 1 && matrix.row_stride == matrix.cols; }

// One long row needs no index arithmetic, and stays aligned whatever the width.
Matrix as_one_row(const Matrix& matrix) { return {matrix.data, matrix.dtype, 1, matrix.rows * matrix.cols, 0, 1}; }

// For ops that treat all elements alike.
cast::Op::Args elementwise(const Matrix& in, const Matrix& out) {
  if (is_dense(in) && is_dense(out)) return {as_one_row(in), as_one_row(out)};
  return {in, out};
}

// Leaves partial maxima in the workspace, or a single one at `only` if that is given and one block suffices.
Vector find_maxima(const Context& context, Matrix x, float* only = nullptr) {
  if (x.row_stride == 1 && x.col_stride != 1) x = x.transposed();
  if (is_dense(x)) x = as_one_row(x);
  const int count = std::clamp<int64_t>(ceil_div(x.rows * x.cols, cast::kAmaxBlockElements), 1,
                                        4 * device_of(context).multiprocessors);
  float* maxima = count == 1 && only ? only : static_cast<float*>(context.workspace.take(count * sizeof(float)));
  run_cast(context, Kind::Amax, x.dtype, {.in = x, .maxima = maxima, .maxima_count = count});
  return {maxima, DType::F32, count};
}

}  // namespace

void amax(const Context& context, const Matrix& x, float* out) {
  require_float(x.dtype, "x");
  const Vector maxima = find_maxima(context, x, out);
  if (maxima.data != out) find_maxima(context, {maxima.data, DType::F32, 1, maxima.size}, out);
}

void quantize(const Context& context, const Matrix& x, Format format, const QuantizedMatrix& out,
              const float* static_scale) {
  require_float(x.dtype, "x");
  require_quantized(out, "out");
  require_output(out.values, x.rows, x.cols);
  float* scale = static_cast<float*>(out.scale.data);
  if (format == Format::Fp8Row) {
    require(out.scale.size == x.rows && !static_scale, "fp8_row writes one scale for each row, and takes none");
    if (x.rows > 0) run_cast(context, Kind::QuantizeRows, x.dtype, {x, out.values, scale, out.scale.stride});
    return;
  }
  require(format == Format::Fp8Tensor, "format is ", static_cast<int>(format), ", which is not a hilt::Format");
  require(out.scale.size == 1, "out has ", out.scale.size, " scales, but fp8_tensor writes one");
  cast::Op::Args args = elementwise(x, out.values);
  args.scale = scale;
  args.static_scale = static_scale;
  if (!static_scale) {
    const Vector maxima = find_maxima(context, x);
    args.maxima = static_cast<float*>(maxima.data);
    args.maxima_count = maxima.size;
  }
  run_cast(context, Kind::QuantizeTensor, x.dtype, args);
}

void dequantize(const Context& context, const QuantizedMatrix& x, const Matrix& out) {
  require_quantized(x, "x");
  require_float(out.dtype, "out");
  require_output(out, x.values.rows, x.values.cols);
  if (out.empty()) return;
  cast::Op::Args args = x.scale.size == 1 ? elementwise(x.values, out) : cast::Op::Args{x.values, out};
  args.scale = static_cast<float*>(x.scale.data);
  args.scale_stride = scale_stride(x.scale);
  run_cast(context, Kind::Dequantize, out.dtype, args);
}

}  // namespace hilt
