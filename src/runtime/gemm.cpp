// Chooses how a pair of formats is multiplied, and launches the product panel by panel.
#include "hilt/gemm.hpp"

#include "hilt/quantize.hpp"
#include "runtime/error.hpp"
#include "runtime/gemm_collective.hpp"
#include "runtime/gemm_epilogue.hpp"
#include "runtime/gemm_route.hpp"
#include "runtime/gemm_select.hpp"
#include "runtime/gemm_swizzled.hpp"
#include "runtime/tensor.hpp"

namespace hilt {
namespace {

using gemm::Blocks;
using gemm::kAlignment;
using gemm::kScratchBytes;
using gemm::Panels;
using gemm::Route;
using gemm::Scales;

void require_product(int64_t m, int64_t k, const QuantizedMatrix& b, const Finish& finish, const Matrix& out) {
  require_quantized(b, "b");
  gemm::require_depth(k, b.cols);
  gemm::require_finish(m, b.values.rows, finish, out);
}

// `source` is a Matrix that the kernels take as it is, or a QuantizedMatrix that is decoded for them.
template <class Source>
void multiply(const Context& context, const Source& source, Scales a, const QuantizedMatrix& weight,
              const Finish& finish, const Matrix& out, bool fast_accum, const Route& route = {}) {
  const bool gated = finish.activation == Activation::Swiglu, decoded = route.decodes_ahead;
  DType wide = DType::BF16;
  if constexpr (std::is_same_v<Source, Matrix>) wide = source.dtype;
  Panels b_panels = decoded ? Panels(context, weight, route.b_bytes, gated, wide)
                            : Panels(context, weight.values, route.b_bytes, gated);
  Panels a_panels(context, source, std::min(route.a_bytes, kScratchBytes - b_panels.is_buffered() * route.b_bytes));
  Scales b = gemm::scales_of(decoded ? weight : gemm::with_dense_byte_scales(context, weight));
  if (decoded) b.blocks = Blocks::None;
  Blocks blocks = b.blocks;
  if (size_of(a_panels.dtype()) == 1 && (a.blocks != Blocks::None || b.blocks != Blocks::None)) {
    a = as_fp32_blocks(a);
    b = as_fp32_blocks(b);
    const bool shared_by_64 = b.inner.row_stride == 0 || (b.inner.row_shift > 0 && (!gated || out.cols % 64 == 0));
    blocks = shared_by_64 ? Blocks::Fp32Tile : Blocks::Fp32;
  }
  const Device& device = device_of(context);
  for (int64_t col = 0; col < out.cols; col += b_panels.rows()) {
    for (int64_t row = 0; row < out.rows; row += a_panels.rows()) {
      const int m = a_panels.rows_from(row), n = b_panels.rows_from(col), k = weight.cols;
      gemm::Problem problem{m,          int64_t{n} << gated,     k, a_panels.dtype(), b_panels.dtype(), blocks, gated,
                            fast_accum, gemm::is_tma_output(out)};
      problem.keeps_k_whole = true;
      const auto [kernel, options] = gemm::select_plan(problem, device);
      gemm::Op::Args args{
          a_panels.at(row), b_panels.at(col), m, n, k, row, col, out.cols, epilogue_at(row, col, a, b, finish, out),
          options};
      args.a.scales = a.inner;
      args.b.scales = b.inner;
      kernel.launch(args, device, context);
    }
  }
}

// For tokens that are, or become, `dtype`.
Route route_for(const Context& context, DType dtype, bool in_scratch, const QuantizedMatrix& weight,
                const Finish& finish, const Matrix& out) {
  const bool gated = finish.activation == Activation::Swiglu;
  const bool whole_blocks = !gated || weight.format != Format::Fp8Block2d || out.cols % 128 == 0;
  const int m = std::min(out.rows, gemm::kMaxExtent), k = weight.cols;
  const gemm::Problem whole{m,
                            std::min(out.cols, gemm::kMaxExtent) << gated,
                            k,
                            dtype,
                            weight.values.dtype,
                            gemm::scales_of(weight).blocks,
                            gated,
                            false,
                            gemm::is_tma_output(out)};
  return gemm::route_of({whole, in_scratch, whole_blocks}, device_of(context));
}

// Family sm80 has no FP8 tensor cores. fp32 block scales would be rounded if they were applied while decoding.
bool widens_in_registers(const Context& context, const QuantizedMatrix& a, const QuantizedMatrix& b) {
  return a.format <= Format::Fp8Row && b.format <= Format::Fp8Row &&
         device_of(context).kernels.rows.front()->family == Family::Sm80;
}

// Hands both operands and their byte scales to block-scaled tensor cores, if a kernel for those suits the problem.
bool try_block_scaled(const Context& context, const QuantizedMatrix& left, const QuantizedMatrix& right,
                      const Finish& finish, const Matrix& out) {
  const Scales a = gemm::scales_of(left), b = gemm::scales_of(right);
  if (!has_byte_scales(a.blocks) || a.blocks != b.blocks) return false;
  const Device& device = device_of(context);
  const auto in_one_launch = [](int64_t rows) -> int { return std::min<int64_t>(rows, gemm::kMaxCollectiveExtent); };
  const int k = left.cols;
  const auto [kernel, options] = gemm::select_block_scaled_plan(
      {in_one_launch(out.rows), in_one_launch(out.cols), k, left.values.dtype, right.values.dtype, a.blocks,
       finish.activation == Activation::Swiglu, false, gemm::is_tma_output(out)},
      device);
  if (!kernel.row) return false;
  gemm::SwizzledPanels a_panels(context, left, kScratchBytes / 2), b_panels(context, right, kScratchBytes / 2);
  for (int64_t col = 0; col < out.cols; col += b_panels.rows()) {
    for (int64_t row = 0; row < out.rows; row += a_panels.rows()) {
      kernel.launch({a_panels.at(row), b_panels.at(col), a_panels.rows_from(row), b_panels.rows_from(col), k, row, col,
                     out.cols, epilogue_at(row, col, a, b, finish, out), options},
                    device, context);
    }
  }
  return true;
}

// Whether the tensor cores can take both operands' bytes as they are.
bool multiplies_directly(const QuantizedMatrix& a, const QuantizedMatrix& b) {
  if (a.scale.dtype != DType::F32 || b.scale.dtype != DType::F32) return false;
  if (a.values.dtype == b.values.dtype) return true;
  return a.format <= Format::Fp8Row && b.format <= Format::Fp8Row;
}

}  // namespace

// fp32 block scales run along M, so that TMA can copy a tile's.
QuantizedMatrix take_quantized(const Context& context, const Matrix& x, Format format) {
  const FormatTraits traits = traits_of(format);
  require(traits.name, "input_format is ", static_cast<int>(format), ", which is not a hilt::Format");
  const int64_t bytes = traits.row_bytes(x.cols), stride = round_up(bytes, kAlignment);
  const int64_t rows = traits.scale_rows(x.rows), cols = traits.scale_cols(x.cols);
  const int64_t scale_bytes = round_up(rows, 4) * cols * size_of(traits.scale);
  auto* memory = static_cast<uint8_t*>(context.workspace.take(x.rows * stride + scale_bytes + sizeof(float)));
  uint8_t* scales = memory + x.rows * stride;
  const Matrix along_k{scales, traits.scale, rows, cols, cols},
      along_m{scales, traits.scale, rows, cols, 1, round_up(rows, 4)};
  return {format,
          x.cols,
          {memory, traits.element, x.rows, bytes, stride},
          format == Format::Fp8Block ? along_m : along_k,
          traits.has_tensor_scale ? reinterpret_cast<float*>(scales + scale_bytes) : nullptr};
}

void scaled_gemm(const Context& context, const QuantizedMatrix& a, const QuantizedMatrix& b, const Finish& finish,
                 const Matrix& out, bool fast_accum) {
  require_quantized(a, "a");
  require_product(a.values.rows, a.cols, b, finish, out);
  if (out.empty()) return;
  const bool direct = multiplies_directly(a, b);
  if (!direct && try_block_scaled(context, a, b, finish, out)) return;
  const bool decodes = !direct || widens_in_registers(context, a, b);
  const Route route =
      decodes ? route_for(context, direct ? a.values.dtype : DType::BF16, !direct, b, finish, out) : Route{};
  if (direct && !route.decodes_ahead)
    return multiply(context, a.values, gemm::scales_of(a), b, finish, out, fast_accum);
  multiply(context, a, gemm::scales_of(a), b, finish, out, false, route);
}

void linear(const Context& context, const Matrix& x, std::optional<Format> input_format, const QuantizedMatrix& weight,
            const Finish& finish, const Matrix& out) {
  require_float(x.dtype, "x");
  require(input_format || x.dtype != DType::F32, "x is fp32, but must be bf16 or fp16 unless it is quantized");
  require_product(x.rows, x.cols, weight, finish, out);
  if (out.empty()) return;
  if (!input_format) {
    const Route route = route_for(context, x.dtype, !gemm::has_aligned_rows(x), weight, finish, out);
    return multiply(context, x, {}, weight, finish, out, false, route);
  }
  const QuantizedMatrix quantized = take_quantized(context, x, *input_format);
  quantize(context, x, quantized);
  scaled_gemm(context, quantized, weight, finish, out);
}

}  // namespace hilt
