#include "hilt/gemm.hpp"

#include <algorithm>

#include "hilt/quantize.hpp"
#include "runtime/cast.hpp"
#include "runtime/gemm_select.hpp"
#include "runtime/tensor.hpp"

namespace hilt {
namespace {

constexpr int kAlignment = 16;
constexpr int64_t kMaxExtent = int64_t{1} << 30;  // Of one launch, which leaves 32-bit coordinates room for a tile.
constexpr int64_t kPanelBytes = 14 << 20;

// An operand as runs of rows that a kernel can read. An awkward one is copied, a run at a time, into one buffer.
class Panels {
 public:
  Panels(const Context& context, const Matrix& matrix)
      : context_(context), matrix_(matrix), stride_(round_up(matrix.cols, kAlignment)) {
    if (matrix_.rows == 1) matrix_.row_stride = stride_;
    const bool readable = matrix_.col_stride == 1 && matrix_.row_stride >= matrix_.cols &&
                          rows_aligned(matrix_.data, matrix_.row_stride, kAlignment);
    if (readable || matrix_.empty()) return;
    rows_ = std::max<int64_t>(kPanelBytes / stride_, 1);
    if (rows_ > 256) rows_ -= rows_ % 256;
    buffer_ = static_cast<uint8_t*>(context.workspace.take(std::min(rows_, matrix_.rows) * stride_));
  }

  int64_t rows() const { return rows_; }
  int rows_from(int64_t first) const { return std::min(rows_, matrix_.rows - first); }

  gemm::Operand at(int64_t first) {
    Matrix panel = matrix_;
    panel.data = offset(panel.data, panel.dtype, first * panel.row_stride);
    panel.rows = rows_from(first);
    if (!buffer_) return {static_cast<uint8_t*>(panel.data), panel.row_stride};
    if (first != buffered_) {
      const Matrix copy{buffer_, panel.dtype, panel.rows, panel.cols, stride_};
      run_cast(context_, cast::Kind::Repack, DType::E4M3, {panel, copy});
      buffered_ = first;
    }
    return {buffer_, stride_};
  }

 private:
  const Context& context_;
  Matrix matrix_;
  int64_t stride_;
  int64_t rows_ = kMaxExtent;
  uint8_t* buffer_ = nullptr;
  int64_t buffered_ = -1;
};

void require_product(const Matrix& a, const QuantizedMatrix& b, const std::optional<Vector>& bias, const Matrix& out) {
  require_quantized(b, "b");
  require(a.cols == b.values.cols, "a has K = ", a.cols, ", but b has K = ", b.values.cols);
  require(a.cols <= kMaxExtent, "K is ", a.cols, ", but must be at most ", kMaxExtent);
  require_float(out.dtype, "out");
  require_output(out, a.rows, b.values.rows);
  if (!bias) return;
  require_float(bias->dtype, "bias");
  require(bias->size == out.cols, "bias has ", bias->size, " elements, but needs ", out.cols);
}

gemm::Epilogue epilogue_at(int64_t row, int64_t col, const Matrix& scale_a, const Matrix& scale_b, const Vector& bias,
                           const Matrix& out) {
  return {static_cast<float*>(scale_a.data) + row * scale_stride(scale_a),
          static_cast<float*>(scale_b.data) + col * scale_stride(scale_b),
          bias.data ? offset(bias.data, bias.dtype, col * bias.stride) : nullptr,
          offset(out.data, out.dtype, row * out.row_stride + col),
          scale_stride(scale_a),
          scale_stride(scale_b),
          bias.stride,
          out.rows == 1 ? round_up(out.cols, kAlignment) : out.row_stride,
          bias.dtype,
          out.dtype};
}

}  // namespace

void scaled_gemm(const Context& context, const QuantizedMatrix& a, const QuantizedMatrix& b,
                 const std::optional<Vector>& bias, const Matrix& out, bool fast_accum) {
  require_quantized(a, "a");
  require_product(a.values, b, bias, out);
  if (out.empty()) return;
  const Device& device = device_of(context);
  const int k = a.values.cols;
  Panels a_panels(context, a.values), b_panels(context, b.values);
  for (int64_t col = 0; col < out.cols; col += b_panels.rows()) {
    for (int64_t row = 0; row < out.rows; row += a_panels.rows()) {
      const int m = a_panels.rows_from(row), n = b_panels.rows_from(col);
      const auto [kernel, options] = gemm::select_plan({m, n, k, a.values.dtype, b.values.dtype, fast_accum}, device);
      const gemm::Epilogue epilogue = epilogue_at(row, col, a.scale, b.scale, bias.value_or(Vector{}), out);
      kernel.launch({a_panels.at(row), b_panels.at(col), m, n, k, epilogue, options}, device, context);
    }
  }
}

void linear(const Context& context, const Matrix& x, Format input_format, const QuantizedMatrix& weight,
            const std::optional<Vector>& bias, const Matrix& out) {
  require_float(x.dtype, "x");
  require_product(x, weight, bias, out);
  if (out.empty()) return;
  const int64_t stride = round_up(x.cols, kAlignment), scales = input_format == Format::Fp8Row ? x.rows : 1;
  auto* memory = static_cast<uint8_t*>(context.workspace.take(x.rows * stride + scales * sizeof(float)));
  const QuantizedMatrix quantized{input_format,
                                  x.cols,
                                  {memory, DType::E4M3, x.rows, x.cols, stride},
                                  {memory + x.rows * stride, DType::F32, scales, 1, 1}};
  quantize(context, x, quantized);
  scaled_gemm(context, quantized, weight, bias, out);
}

}  // namespace hilt
