#include "runtime/gemm_operand.hpp"

#include <algorithm>

#include "hilt/quantize.hpp"
#include "runtime/registry.hpp"
#include "runtime/tensor.hpp"

namespace hilt::gemm {
namespace {

bool has_blocks(Format format) { return traits_of(format).block_cols != FormatTraits::kAll; }

}  // namespace

void require_depth(int64_t of_a, int64_t of_b) {
  require(of_a == of_b, "a has K = ", of_a, ", but b has K = ", of_b);
  require(of_a <= kMaxExtent, "K is ", of_a, ", but must be at most ", kMaxExtent);
}

QuantizedMatrix with_dense_byte_scales(const Context& context, QuantizedMatrix matrix) {
  const Matrix scale = matrix.scale;
  if (scale.dtype == DType::F32 || scale.col_stride == 1 || scale.empty()) return matrix;
  const int64_t stride = round_up(scale.cols, kAlignment);
  matrix.scale = {context.workspace.take(scale.rows * stride), scale.dtype, scale.rows, scale.cols, stride};
  copy_to_aligned_rows(context, {{scale, matrix.scale}});
  return matrix;
}

Scales scales_of(const QuantizedMatrix& matrix) {
  const Matrix& scale = matrix.scale;
  if (!has_blocks(matrix.format)) {
    return {.outer = static_cast<const float*>(scale.data), .outer_stride = scale.rows == 1 ? 0 : scale.row_stride};
  }
  const Blocks blocks = scale.dtype == DType::F32 ? Blocks::Fp32 : scale.dtype == DType::E8M0 ? Blocks::Mx : Blocks::Nv;
  const int size = size_of(scale.dtype), row_shift = matrix.format == Format::Fp8Block2d ? 7 : 0;
  const BlockScales inner{static_cast<uint8_t*>(scale.data), size * scale.row_stride, size * scale.col_stride,
                          row_shift};
  return {blocks, inner, matrix.tensor_scale};
}

Scales as_fp32_blocks(const Scales& scales) {
  if (scales.blocks == Blocks::Fp32) return scales;
  return {Blocks::Fp32, {reinterpret_cast<const uint8_t*>(scales.outer), 4 * scales.outer_stride, 0, 0}};
}

void copy_to_aligned_rows(const Context& context, const cast::RepackOp::Args& args) {
  const Matrix& any = args.first.in.empty() ? args.second.in : args.first.in;
  if (!any.empty()) run_kernel<cast::RepackOp>(context, size_of(any.dtype), args);
}

bool has_aligned_rows(const Matrix& matrix) {
  return matrix.col_stride == 1 && (matrix.rows == 1 || matrix.row_stride >= matrix.cols) &&
         rows_aligned(matrix.data, matrix.rows == 1 ? 0 : matrix.row_stride * size_of(matrix.dtype), kAlignment);
}

int64_t rows_in_panel(int64_t rows, int64_t stride, int64_t most_bytes) {
  // Whole tiles, and whole blocks of rows that share a scale.
  const int64_t most = std::max<int64_t>(most_bytes / stride / 256 * 256, 128);
  return std::min(most, round_up(ceil_div(rows, ceil_div(rows, most)), 256));
}

Panels::Panels(const Context& context, const Matrix& matrix, int64_t most_bytes, bool gated)
    : context_(context),
      matrix_(matrix),
      halves_(gated ? 2 : 1),
      stride_(round_up(matrix.cols * size_of(matrix.dtype), kAlignment)) {
  if (matrix_.rows == 1) matrix_.row_stride = stride_ / size_of(matrix.dtype);
  if (!has_aligned_rows(matrix_)) allocate(most_bytes);
}

Panels::Panels(const Context& context, const QuantizedMatrix& matrix, int64_t most_bytes, bool gated, DType dtype)
    : context_(context),
      matrix_{nullptr, dtype, matrix.values.rows, matrix.cols},
      encoded_(matrix),
      halves_(gated ? 2 : 1),
      stride_(round_up(2 * matrix.cols, kAlignment)) {
  encoded_->tensor_scale = nullptr;
  if (!has_blocks(matrix.format)) encoded_->scale.data = nullptr;
  allocate(most_bytes);
}

void Panels::allocate(int64_t most_bytes) {
  if (matrix_.empty()) return;
  rows_ = rows_in_panel(matrix_.rows / halves_, halves_ * stride_, most_bytes);
  buffer_ = static_cast<uint8_t*>(context_.workspace.take(std::min(halves_ * rows_, matrix_.rows) * stride_));
}

void Panels::fill(int64_t first, const Matrix& target) const {
  if (!encoded_) return copy_to_aligned_rows(context_, {{rows_of(matrix_, first, target.rows), target}});
  QuantizedMatrix part = *encoded_;
  const FormatTraits traits = traits_of(part.format);
  part.values = rows_of(part.values, first, target.rows);
  part.scale = rows_of(part.scale, part.scale.data ? first / traits.block_rows : 0, traits.scale_rows(target.rows));
  dequantize(context_, part, target);
}

Operand Panels::at(int64_t first) {
  const int64_t size = size_of(matrix_.dtype), half = matrix_.rows / halves_, count = rows_from(first);
  if (!buffer_) {
    const int64_t stride = matrix_.row_stride * size;
    return {static_cast<uint8_t*>(matrix_.data) + first * stride, stride, half * stride, {}};
  }
  for (int i = 0; i < halves_ && first != buffered_; ++i) {
    fill(first + i * half, {buffer_ + i * count * stride_, matrix_.dtype, count, matrix_.cols, stride_ / size});
  }
  buffered_ = first;
  return {buffer_, stride_, count * stride_, {}};
}

}  // namespace hilt::gemm
