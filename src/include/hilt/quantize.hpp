// Conversions between floats (bf16, fp16, fp32) and the quantized formats.
//
// Inputs and scales may have any strides. An output's rows are dense, and may be any distance apart.
// Where a function takes `matrices`, the rows of each argument are those of that many matrices, one after another.
#pragma once

#include "hilt/context.hpp"
#include "hilt/tensor.hpp"

namespace hilt {

// Writes the largest magnitude in x: zero if x is empty, NaN if it holds one.
HILT_API void amax(const Context& context, const Matrix& x, float* out);

// How a power-of-two scale follows from a block's largest magnitude.
enum class ScaleRule : int32_t { RCeil, Ceil, Floor };

// Writes out.values, out.scale and, unless it is null, out.tensor_scale.
// A static scale, for Fp8Tensor and Nvfp4, replaces the per-tensor one derived from x. Only Fp8Block2d tells
// matrices apart, and only it takes more than one.
HILT_API void quantize(const Context& context, const Matrix& x, const QuantizedMatrix& out,
                       const float* static_scale = nullptr, ScaleRule rule = ScaleRule::RCeil, int64_t matrices = 1);

// A null x.scale.data or x.tensor_scale stands for 1.
HILT_API void dequantize(const Context& context, const QuantizedMatrix& x, const Matrix& out, int64_t matrices = 1);

// The shortest row of at least this many bytes that products read without a copy.
constexpr int64_t padded_length(int64_t length) { return (length + 15) / 16 * 16; }

// Writes x as Fp8Row, and its transpose as Fp8Row of the same element type. The transpose may have
// padded_length(x.rows) columns; the extra ones get zeros.
HILT_API void quantize_rows_and_columns(const Context& context, const Matrix& x, const QuantizedMatrix& out,
                                        const QuantizedMatrix& out_transposed);

// Writes x * *scale, or its transpose, as FP8. An element is NaN where either factor is not finite.
HILT_API void saturated_cast(const Context& context, const Matrix& x, const float* scale, const Matrix& out,
                             bool transpose = false, int64_t matrices = 1);

// The bytes of rows x blocks one-byte scales in cuBLAS's layout, which pads them with zeros to tiles of 128 x 4.
constexpr int64_t swizzled_size(int64_t rows, int64_t blocks) { return (rows + 127) / 128 * ((blocks + 3) / 4) * 512; }

HILT_API void swizzle_scales(const Context& context, const Matrix& scale, const Vector& out);
HILT_API void unswizzle_scales(const Context& context, const Vector& swizzled, const Matrix& out);

}  // namespace hilt
