// Products of quantized matrices, with fp32 accumulation. Inputs may have any strides; the output's rows are dense.
#pragma once

#include <optional>

#include "hilt/context.hpp"
#include "hilt/tensor.hpp"

namespace hilt {

// Swiglu takes gate columns, then as many up columns, and so halves the output's width.
enum class Activation : int32_t { None, Relu, Gelu, Silu, Swiglu };

// out = activation(product + bias) + residual. The residual must not overlap out.
struct Finish {
  std::optional<Vector> bias = {};
  Activation activation = Activation::None;
  std::optional<Matrix> residual = {};
};

// The product is a[M, K] * b[N, K]^T, for any two formats. fast_accum lets FP8 tensor cores sum at their own, lower
// precision.
HILT_API void scaled_gemm(const Context& context, const QuantizedMatrix& a, const QuantizedMatrix& b,
                          const Finish& finish, const Matrix& out, bool fast_accum = false);

// The product is x[M, K] * weight[N, K]^T. x is first quantized to input_format; without one it must be bf16 or fp16.
HILT_API void linear(const Context& context, const Matrix& x, std::optional<Format> input_format,
                     const QuantizedMatrix& weight, const Finish& finish, const Matrix& out);

}  // namespace hilt
