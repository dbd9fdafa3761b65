#include "hilt/quantize.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "kernels/common/math.hpp"
#include "runtime/cast.hpp"
#include "runtime/tensor.hpp"

namespace hilt {
namespace {

using cast::is_column_major;
using cast::Kind;

// Up to these sizes, one block can walk a whole row or column sooner than three kernels can run.
constexpr int64_t kFewRows = 128, kShortRow = 32768;

bool is_dense(const Matrix& matrix) { return matrix.col_stride == 1 && matrix.row_stride == matrix.cols; }

// One long row needs no index arithmetic, and stays aligned whatever the width.
Matrix as_one_row(const Matrix& matrix) { return {matrix.data, matrix.dtype, 1, matrix.rows * matrix.cols, 0, 1}; }
Matrix as_one_row(const Vector& vector) { return {vector.data, vector.dtype, 1, vector.size, 0, vector.stride}; }

cast::Batch batch_of(const Matrix& in, const Matrix& out, const Matrix& scale = {}) {
  const auto bytes = [](const Matrix& first) {
    return first.data ? first.rows * first.row_stride * size_of(first.dtype) : 0;
  };
  return {1, bytes(in), bytes(out), bytes(scale)};
}

// For ops that treat all elements alike.
cast::Op::Args elementwise(const Matrix& in, const Matrix& out) {
  if (is_dense(in) && is_dense(out)) return {as_one_row(in), as_one_row(out)};
  return {in, out};
}

// Likewise for a format whose blocks lie within rows, if no row ends inside a block.
cast::Op::Args blockwise(const Matrix& in, const Matrix& out, const QuantizedMatrix& quantized) {
  const FormatTraits traits = traits_of(quantized.format);
  const bool whole_blocks = traits.block_rows == 1 && traits.block_cols > 1 && quantized.cols % traits.block_cols == 0;
  if (whole_blocks && is_dense(in) && is_dense(out) && is_dense(quantized.scale)) {
    return {as_one_row(in), as_one_row(out), as_one_row(quantized.scale)};
  }
  cast::Op::Args args = quantized.format == Format::Fp8Tensor ? elementwise(in, out) : cast::Op::Args{in, out};
  args.scale = quantized.scale;
  args.batch = batch_of(in, out, quantized.scale);
  return args;
}

float* take_floats(const Context& context, int64_t count) {
  return static_cast<float*>(context.workspace.take(count * sizeof(float)));
}

// The most blocks that a kernel which leaves one maximum for each is given.
int64_t most_maxima(const Context& context) { return 4 * device_of(context).multiprocessors; }

// Small tiles, if large ones would leave multiprocessors idle or be half empty.
int tile_for(const Context& context, const Matrix& x, int64_t matrices = 1) {
  const int64_t tiles = matrices * ceil_div(x.rows, cast::kLargeTile) * ceil_div(x.cols, cast::kLargeTile);
  const bool small = tiles < device_of(context).multiprocessors || std::min(x.rows, x.cols) <= cast::kSmallTile;
  return small ? cast::kSmallTile : cast::kLargeTile;
}

void require_destination(const QuantizedMatrix& out, const Matrix& x, const char* name) {
  require_quantized(out, name);
  require(out.cols == x.cols, name, " stands for ", out.cols, " columns, but must stand for ", x.cols);
  require_output(out.values, x.rows, out.values.cols);
  require(out.scale.data || out.scale.empty(), name, " has nowhere to write its scales");
}

void require_swizzle(const Matrix& logical, const Vector& swizzled) {
  require(size_of(logical.dtype) == 1 && swizzled.dtype == logical.dtype, "the scales are ", logical.dtype, " and ",
          swizzled.dtype, ", but must have the same one-byte type");
  const int64_t size = swizzled_size(logical.rows, logical.cols);
  require(swizzled.size == size, "there are ", swizzled.size, " swizzled scales, but must be ", size);
}

Kind quantizer_of(Format format, bool dynamic) {
  switch (format) {
    case Format::Fp8Tensor:
      return dynamic ? Kind::Fp8TensorDynamic : Kind::Fp8Tensor;
    case Format::Fp8Row:
    case Format::Int8Row:
      return Kind::Rows;
    case Format::Fp8Block:
      return Kind::Fp8Block;
    case Format::Fp8Block2d:
      return Kind::Fp8Block2d;
    case Format::Mxfp8:
      return Kind::Mxfp8;
    case Format::Mxfp4:
      return Kind::Mxfp4;
    case Format::Nvfp4:
      return dynamic ? Kind::Nvfp4Dynamic : Kind::Nvfp4;
  }
  fail("format ", static_cast<int>(format), " has no quantizer");
}

void run_rows_and_columns(const Context& context, const Matrix& x, const QuantizedMatrix& out,
                          const QuantizedMatrix& out_transposed) {
  cast::Op::Args args{.in = x,
                      .out = out.values,
                      .scale = out.scale,
                      .out_transposed = out_transposed.values,
                      .column_scale = out_transposed.scale};
  if (x.rows <= kFewRows && x.cols <= kShortRow) return run_cast(context, Kind::FewRowsAndColumns, x.dtype, args);
  args.maxima_count = x.rows + x.cols;
  args.maxima = take_floats(context, args.maxima_count);
  run_cast(context, Kind::ClearMaxima, DType::E4M3, args);
  for (Kind kind : {Kind::LineMaxima, Kind::RowsAndColumns})
    run_cast(context, kind, x.dtype, args, tile_for(context, x));
}

// The transpose alone, of which `out` then holds the columns.
void quantize_columns(const Context& context, const Matrix& x, const QuantizedMatrix& out) {
  run_rows_and_columns(context, x, {out.format, 0, {nullptr, out.values.dtype}, {nullptr, DType::F32}}, out);
}

void quantize_long_rows(const Context& context, cast::Op::Args args) {
  args.maxima_count = 2 * most_maxima(context);
  args.maxima = take_floats(context, args.maxima_count);
  run_cast(context, Kind::LongRows, args.in.dtype,
           {.in = args.in, .maxima = args.maxima, .maxima_count = args.maxima_count});
  run_cast(context, Kind::LongRows, args.in.dtype, args);
}

// Whether the output is dense and 32-bit offsets reach every element.
bool fits_flat(const cast::Op::Args& args) {
  const auto fits = [](const Matrix& x) {
    return std::max(x.rows * x.cols, (x.rows - 1) * std::abs(x.row_stride) + (x.cols - 1) * std::abs(x.col_stride)) <
           1 << 30;
  };
  return (args.out.rows == 1 || is_dense(args.out)) && fits(args.in) && fits(args.out) && fits(args.scale);
}

// A size that takes a launch's time or little more.
bool is_small(const Matrix& x, int64_t matrices) { return matrices * x.rows * x.cols <= 1 << 17; }

bool has_ragged_rows(const Matrix& out) { return out.rows > 1 && out.cols * size_of(out.dtype) % 16; }

int shift_for(unsigned block) { return block == FormatTraits::kAll ? 63 : std::countr_zero(block); }

// Of `count` matrices whose rows follow one another.
Matrix first_of(Matrix all, int64_t count) {
  require(count > 0 ? all.rows % count == 0 : count == 0 && all.rows == 0, "matrices is ", count, ", but must divide ",
          all.rows, " rows");
  all.rows /= std::max<int64_t>(count, 1);
  return all;
}

QuantizedMatrix first_of(QuantizedMatrix all, int64_t count) {
  require(count == 1 || all.format == Format::Fp8Block2d, "matrices is ", count, ", but must be 1 for this format");
  all.values = first_of(all.values, count);
  all.scale = first_of(all.scale, count);
  return all;
}

// Runs a kernel on `count` matrices, of which the arguments describe the first.
void run_batch(const Context& context, Kind kind, DType dtype, cast::Op::Args args, int64_t count, int tile = 0) {
  const int most_layers = kind == Kind::Saturate ? 1 : 65535;
  for (int64_t first = 0; first < count; first += most_layers) {
    args.batch.count = std::min<int64_t>(count - first, most_layers);
    run_cast(context, kind, dtype, args, tile);
    args.skip(args.batch.count);
  }
}

}  // namespace

void amax(const Context& context, const Matrix& x, float* out) {
  require_float(x.dtype, "x");
  Matrix in = x.row_stride == 1 && x.col_stride != 1 ? x.transposed() : x;
  if (is_dense(in)) in = as_one_row(in);
  const auto count = std::clamp<int64_t>(ceil_div(x.rows * x.cols, cast::kAmaxBlockElements), 1, most_maxima(context));
  float* maxima = count == 1 ? out : take_floats(context, count);
  run_cast(context, Kind::Amax, x.dtype, {.in = in, .maxima = maxima, .maxima_count = count});
  if (count > 1) amax(context, {maxima, DType::F32, 1, count}, out);
}

void quantize(const Context& context, const Matrix& all_x, const QuantizedMatrix& all_out, const float* static_scale,
              ScaleRule rule, int64_t matrices) {
  const Matrix x = first_of(all_x, matrices);
  const QuantizedMatrix out = first_of(all_out, matrices);
  require_float(x.dtype, "x");
  require_destination(out, x, "out");
  require(rule >= ScaleRule::RCeil && rule <= ScaleRule::Floor, "rule is ", static_cast<int>(rule),
          ", which is not a hilt::ScaleRule");
  const bool one_scale = out.format == Format::Fp8Tensor;
  cast::Op::Args args = blockwise(x, out.values, out);
  args.tensor_scale = one_scale ? static_cast<float*>(out.scale.data) : const_cast<float*>(out.tensor_scale);
  args.static_scale = static_scale;
  args.rule = rule;
  require(!static_scale || args.tensor_scale, "a static scale is given, but out has no per-tensor scale");
  if (out.scale.empty() && !args.tensor_scale) return;
  const bool dynamic = args.tensor_scale && !static_scale;
  const Kind kind = quantizer_of(out.format, dynamic);
  if (kind == Kind::Rows && is_column_major(x)) return quantize_columns(context, x.transposed(), out);
  if (kind == Kind::Rows && x.cols > 2 * kShortRow && 2 * x.rows <= device_of(context).multiprocessors) {
    return quantize_long_rows(context, args);
  }
  if (kind == Kind::Fp8Tensor && is_small(x, 1) && args.out.cols % 16 && !x.empty() && fits_flat(args)) {
    return run_cast(context, Kind::SaturateFlat, x.dtype, args);
  }
  if (kind == Kind::Fp8Block2d && is_column_major(x)) {
    args = {.in = x.transposed(), .scale = out.scale.transposed(), .out_transposed = out.values, .batch = args.batch};
  }
  if (dynamic) {
    args.maxima_count = most_maxima(context);
    args.maxima = take_floats(context, args.maxima_count);
  }
  run_batch(context, kind, x.dtype, args, matrices);
}

void dequantize(const Context& context, const QuantizedMatrix& all_x, const Matrix& all_out, int64_t matrices) {
  const QuantizedMatrix x = first_of(all_x, matrices);
  const Matrix out = first_of(all_out, matrices);
  require_quantized(x, "x");
  require_float(out.dtype, "out");
  require_output(out, x.values.rows, x.cols);
  if (out.empty()) return;
  cast::Op::Args args = blockwise(x.values, out, x);
  args.tensor_scale = const_cast<float*>(x.tensor_scale);
  args.format = x.format;
  args.row_shift = shift_for(traits_of(x.format).block_rows);
  args.col_shift = shift_for(traits_of(x.format).block_cols);
  const bool awkward = is_column_major(x.values) || args.out.cols % 8;
  const bool flat = is_small(out, matrices) ? awkward : has_ragged_rows(args.out) && !is_column_major(x.values);
  run_batch(context, flat && fits_flat(args) ? Kind::DequantizeFlat : Kind::Dequantize, out.dtype, args, matrices);
}

void quantize_rows_and_columns(const Context& context, const Matrix& x, const QuantizedMatrix& out,
                               const QuantizedMatrix& out_transposed) {
  require_float(x.dtype, "x");
  require_destination(out, x, "out");
  Matrix transposed = x.transposed();
  if (out_transposed.cols == padded_length(x.rows)) transposed.cols = out_transposed.cols;
  require_destination(out_transposed, transposed, "out_transposed");
  require(out.format == Format::Fp8Row && out_transposed.format == Format::Fp8Row &&
              out.values.dtype == out_transposed.values.dtype,
          "out and out_transposed must both be fp8_row, with one element type");
  if (is_column_major(x)) return run_rows_and_columns(context, x.transposed(), out_transposed, out);
  run_rows_and_columns(context, x, out, out_transposed);
}

void saturated_cast(const Context& context, const Matrix& all_x, const float* scale, const Matrix& all_out,
                    bool transpose, int64_t matrices) {
  const Matrix x = first_of(all_x, matrices), out = first_of(all_out, matrices);
  require_float(x.dtype, "x");
  require(is_fp8(out.dtype), "out is ", out.dtype, ", but must be e4m3 or e5m2");
  require(scale, "scale is null, but must point to one value");
  if (matrices == 0) return;
  const Matrix source = transpose ? x.transposed() : x;
  require_output(out, source.rows, source.cols);
  if (out.empty()) return;
  // What counts is whether the input and the output are dense in the same direction.
  const bool crosses = source.row_stride == 1 && source.col_stride != 1 && source.rows > 1;
  cast::Op::Args args = elementwise(source, out);
  args.static_scale = scale;
  args.batch = batch_of(x, out);
  const bool narrow = out.cols <= 16 || out.rows <= 8;
  const bool flat = is_small(out, matrices) ? crosses || matrices > 1 || args.out.cols % 16
                    : crosses               ? narrow
                                            : matrices > 1 || has_ragged_rows(args.out);
  if (flat && fits_flat(args)) return run_batch(context, Kind::SaturateFlat, x.dtype, args, matrices);
  if (!crosses) return run_batch(context, Kind::Saturate, x.dtype, args, matrices);
  args = {.in = source.transposed(), .static_scale = scale, .out_transposed = out, .batch = args.batch};
  const bool thin_or_small =
      std::min(out.rows, out.cols) < cast::kSmallTile || matrices * out.rows * out.cols <= 1 << 21;
  if ((out.rows | out.cols) % 4 && thin_or_small)
    return run_batch(context, Kind::SaturateRaggedTransposed, x.dtype, args, matrices);
  run_batch(context, Kind::SaturateTransposed, x.dtype, args, matrices, tile_for(context, x, matrices));
}

void swizzle_scales(const Context& context, const Matrix& scale, const Vector& out) {
  require_swizzle(scale, out);
  require_output(as_one_row(out), 1, out.size);
  if (!scale.empty()) run_cast(context, Kind::Swizzle, DType::E4M3, {scale, as_one_row(out)});
}

void unswizzle_scales(const Context& context, const Vector& swizzled, const Matrix& out) {
  require_swizzle(out, swizzled);
  require_output(out, out.rows, out.cols);
  if (!out.empty()) run_cast(context, Kind::Unswizzle, DType::E4M3, {as_one_row(swizzled), out});
}

}  // namespace hilt
