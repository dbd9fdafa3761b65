// Convolution and pooling over a sparse map, in bf16, fp16, fp32 or fp64. Inputs may have any strides; an output's rows
// are dense. Every result has the same bits on every run.
#pragma once

#include "hilt/gemm.hpp"
#include "hilt/sparse_map.hpp"
#include "hilt/tensor.hpp"

namespace hilt {

// Weights as [outputs, taps, inputs of one group]. They are rounded to the features' type.
struct Filter {
  void* data;
  DType dtype;
  int64_t outputs, taps, inputs;
  int64_t output_stride, tap_stride, input_stride;
};

// What follows the sum, in order: a bias, batch normalization with fixed statistics, a residual and an activation. Null
// data leaves a part out.
struct ChannelOps {
  Vector bias, mean, variance, gain, offset;
  double epsilon = 0;
  Matrix residual{};                         // Has the output's type and shape, and does not overlap it.
  Activation activation = Activation::None;  // Any but SwiGLU.
  double negative_slope = 0;                 // Makes ReLU leaky.
};

// out[row] = sum over taps of features[neighbour(row, tap)] * filter[:, tap, :]^T. The count of groups is the features'
// width over the filter's. tf32 lets fp32 operands be rounded to 10 bits.
HILT_API void sparse_conv(const Context& context, const Matrix& features, const Filter& filter,
                          const NeighbourTable& table, const ChannelOps& ops, const Matrix& out, bool tf32 = false);

// The gradient of that filter, as a matrix [outputs, taps * inputs of one group].
HILT_API void sparse_conv_filter_gradient(const Context& context, const Matrix& features, const Matrix& out_gradient,
                                          const PairLists& pairs, int64_t groups, const Matrix& out, bool tf32 = false);

enum class Pooling : int32_t { Max, Average };

// `record` is for the gradient: the row of each maximum, [rows, channels], or the count of neighbours, [rows]. It
// may be null.
HILT_API void sparse_pool(const Context& context, Pooling pooling, const Matrix& features, const NeighbourTable& table,
                          int32_t* record, const Matrix& out);

// `table` leads from the pooling's inputs to its outputs.
HILT_API void sparse_pool_gradient(const Context& context, Pooling pooling, const Matrix& out_gradient,
                                   const NeighbourTable& table, int32_t* record, const Matrix& out);

// out[sample] pools the rows of that sample, or is zero if `counts` finds none. `samples` has an int32 for each row,
// and a row whose sample is out of range is left out.
HILT_API void sparse_global_pool(const Context& context, Pooling pooling, const Matrix& features, const Vector& samples,
                                 const Matrix& out, int32_t* counts);

}  // namespace hilt
