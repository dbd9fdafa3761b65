// FP8 matrix products with fp32 accumulation. Inputs may have any strides; the output's rows are dense.
#pragma once

#include <optional>

#include "hilt/context.hpp"
#include "hilt/tensor.hpp"

namespace hilt {

// out[M, N] = a[M, K] * b[N, K]^T + bias[N]. fast_accum lets the tensor cores sum at their own, lower precision.
HILT_API void scaled_gemm(const Context& context, const QuantizedMatrix& a, const QuantizedMatrix& b,
                          const std::optional<Vector>& bias, const Matrix& out, bool fast_accum = false);

// The same product, after quantizing x[M, K] to e4m3 in the given format.
HILT_API void linear(const Context& context, const Matrix& x, Format input_format, const QuantizedMatrix& weight,
                     const std::optional<Vector>& bias, const Matrix& out);

}  // namespace hilt
