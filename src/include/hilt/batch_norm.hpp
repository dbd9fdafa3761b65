// Batch normalization of rows by their own statistics, and an optional ReLU, as follow a sparse convolution in
// training.
//
// Matrices are bf16, fp16 or fp32. They are dense and aligned to 16 bytes, with at least two rows and a multiple of 8
// columns, at most 2048. Results have the same bits on every run.
#pragma once

#include "hilt/context.hpp"
#include "hilt/tensor.hpp"

namespace hilt {

// What one channel's gradient needs: out = (x - mean) * scale + offset.
struct alignas(16) ChannelStatistics {
  float mean, inverse_deviation, scale, offset;
};

struct BatchNorm {
  Vector running_mean, running_variance, gain, offset;
  int64_t* batches;  // Counts the calls.
  double epsilon, momentum;
};

// Also moves the running statistics toward this batch's.
HILT_API void batch_norm(const Context& context, const Matrix& x, const BatchNorm& norm, bool relu,
                         ChannelStatistics* statistics, const Matrix& out);

// `parameter_gradients` receives the gain's and then the offset's, as fp32.
HILT_API void batch_norm_gradient(const Context& context, const Matrix& x, const Matrix& out_gradient, bool relu,
                                  ChannelStatistics* statistics, float* parameter_gradients, const Matrix& out);

}  // namespace hilt
