// Conversions between floats (bf16, fp16, fp32) and FP8. Inputs may have any strides; an output's rows are dense.
#pragma once

#include "hilt/context.hpp"
#include "hilt/tensor.hpp"

namespace hilt {

// Writes the largest magnitude in x: zero if x is empty, NaN if it holds one.
HILT_API void amax(const Context& context, const Matrix& x, float* out);

// Writes out.values and out.scale. A static scale, for Format::Fp8Tensor, replaces the one derived from x.
HILT_API void quantize(const Context& context, const Matrix& x, Format format, const QuantizedMatrix& out,
                       const float* static_scale = nullptr);

HILT_API void dequantize(const Context& context, const QuantizedMatrix& x, const Matrix& out);

}  // namespace hilt
