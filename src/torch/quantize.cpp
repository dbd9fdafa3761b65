#include "hilt/quantize.hpp"

#include <algorithm>
#include <stdexcept>

#include "torch/quantized.hpp"

namespace hilt::binding {
namespace {

using Sizes = std::vector<int64_t>;

void require_dims(const Tensor& tensor, size_t dims) {
  if (tensor.shape().size() < dims) throw std::invalid_argument("a tensor has too few dimensions");
}

// Like with_last, but a scalar stays one.
Sizes with_cols(Shape shape, int64_t cols) { return shape.empty() ? Sizes{} : with_last(shape, cols); }

Sizes scale_shape(const Tensor& x, const FormatTraits& traits) {
  if (traits.block_rows == FormatTraits::kAll) return {};
  require_dims(x, std::min(traits.block_rows, 2));
  Sizes shape = with_last(x.shape(), traits.scale_cols(x.shape().back()));
  if (traits.block_rows > 1) shape.end()[-2] = traits.scale_rows(shape.end()[-2]);
  return shape;
}

int32_t scale_dtype(const FormatTraits& traits) {
  if (traits.scale == DType::F32) return aoti_torch_dtype_float32();
  return traits.scale == DType::E4M3 ? aoti_torch_dtype_float8_e4m3fn() : aoti_torch_dtype_uint8();
}

// The matrices that the last two dimensions of a tensor form.
int64_t matrices_in(const Tensor& tensor) {
  require_dims(tensor, 2);
  int64_t count = 1;
  for (int64_t size : tensor.shape().first(tensor.shape().size() - 2)) count *= size;
  return count;
}

// Leading dimensions become rows, unless a block of rows would then straddle two matrices.
int64_t batches_of(const Tensor& tensor, Format format) {
  const int block_rows = traits_of(format).block_rows;
  if (block_rows <= 1) return 1;
  const int64_t matrices = matrices_in(tensor);
  return tensor.shape().end()[-2] % block_rows ? std::max<int64_t>(matrices, 1) : 1;
}

// New tensors for the quantized form of a tensor of some shape, and a view of them.
struct Parts {
  Tensor data, scale;
  QuantizedMatrix matrix;

  Parts(Call& call, Shape shape, int64_t cols, Shape scale_shape, Format format, int32_t dtype,
        const std::optional<Tensor>& tensor_scale = std::nullopt)
      : data(call.empty(with_cols(shape, traits_of(format).row_bytes(cols)), dtype)),
        scale(call.empty(scale_shape, scale_dtype(traits_of(format)))),
        matrix(quantized_matrix(call, data, scale, tensor_scale, format, cols, "out")) {}
};

Tensor amax(const Tensor& x) {
  Call call(x);
  Tensor out = call.empty({}, aoti_torch_dtype_float32());
  hilt::amax(call.context(), call.matrix(x, "x"), static_cast<float*>(out.data()));
  return out;
}

template <bool TwoLevel>
auto quantize(const Tensor& x, Format format, int32_t dtype, const std::optional<Tensor>& static_scale,
              ScaleRule rule) {
  const FormatTraits traits = traits_of(format);
  if (traits.has_tensor_scale != TwoLevel) throw std::invalid_argument("this op does not write that format");
  Call call(x);
  const Matrix in = call.matrix(x, "x");
  const float* given = single_float(call, static_scale, "scale");
  std::optional<Tensor> tensor_scale;
  if (TwoLevel) tensor_scale = call.empty({}, aoti_torch_dtype_float32());
  Parts out(call, x.shape(), in.cols, scale_shape(x, traits), format, dtype, tensor_scale);
  hilt::quantize(call.context(), in, out.matrix, given, rule, batches_of(x, format));
  if constexpr (TwoLevel) {
    return std::tuple(std::move(out.data), std::move(out.scale), std::move(*tensor_scale));
  } else {
    return std::tuple(std::move(out.data), std::move(out.scale));
  }
}

Tensor dequantize(const Tensor& data, const Tensor& scale, Format format, const std::optional<Tensor>& tensor_scale,
                  int64_t padding, int32_t dtype) {
  Call call(data);
  const int64_t cols = logical_cols(data, format, padding);
  const QuantizedMatrix in = quantized_matrix(call, data, scale, tensor_scale, format, cols, "q");
  Tensor out = call.empty(with_cols(data.shape(), cols), dtype);
  hilt::dequantize(call.context(), in, call.matrix(out, "out"), batches_of(data, format));
  return out;
}

std::tuple<Tensor, Tensor, Tensor, Tensor> quantize_rows_and_columns(const Tensor& x, int32_t dtype, bool pad) {
  Call call(x);
  const Matrix in = call.matrix(x, "x");
  const int64_t length = pad ? padded_length(in.rows) : in.rows;
  Parts rows(call, x.shape(), in.cols, with_last(x.shape(), 1), Format::Fp8Row, dtype);
  Parts columns(call, Sizes{in.cols, length}, length, Sizes{in.cols, 1}, Format::Fp8Row, dtype);
  hilt::quantize_rows_and_columns(call.context(), in, rows.matrix, columns.matrix);
  return {std::move(rows.data), std::move(rows.scale), std::move(columns.data), std::move(columns.scale)};
}

Tensor saturated_cast(const Tensor& x, Tensor scale, int32_t dtype, bool transpose) {
  Call call(x);
  const int64_t count = transpose ? matrices_in(x) : 1;
  Sizes shape(x.shape().begin(), x.shape().end());
  if (transpose) std::swap(shape.end()[-1], shape.end()[-2]);
  Tensor out = call.empty(shape, dtype);
  const std::optional<Tensor> given(std::move(scale));
  const float* factor = single_float(call, given, "scale");
  const Matrix in = call.matrix(x, "x"), cast = call.matrix(out, "out");
  hilt::saturated_cast(call.context(), in, factor, cast, transpose, count);
  return out;
}

Tensor swizzle_scales(const Tensor& scale) {
  Call call(scale);
  const Matrix in = call.matrix(scale, "scale");
  Tensor out = call.empty(Sizes{swizzled_size(in.rows, in.cols)}, aoti_torch_dtype_uint8());
  hilt::swizzle_scales(call.context(), in, call.vector(out, "out"));
  return out;
}

Tensor unswizzle_scales(const Tensor& swizzled, int64_t rows, int64_t blocks) {
  Call call(swizzled);
  Tensor out = call.empty(Sizes{rows, blocks}, aoti_torch_dtype_uint8());
  hilt::unswizzle_scales(call.context(), call.vector(swizzled, "swizzled"), call.matrix(out, "out"));
  return out;
}

const bool registered[] = {implement<amax>("amax"),
                           implement<quantize<false>>("quantize"),
                           implement<quantize<true>>("quantize_two_level"),
                           implement<dequantize>("dequantize"),
                           implement<quantize_rows_and_columns>("quantize_rows_and_columns"),
                           implement<saturated_cast>("saturated_cast"),
                           implement<swizzle_scales>("swizzle_scales"),
                           implement<unswizzle_scales>("unswizzle_scales")};

}  // namespace
}  // namespace hilt::binding
