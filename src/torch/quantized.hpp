// From the tensors that products take, such as the parts of a Python QuantizedTensor, to hilt's views.
#pragma once

#include "torch/bridge.hpp"

namespace hilt::binding {

// The columns that data stands for. `padding` is 1 if each FP4 row ends in an unused nibble, and otherwise 0.
int64_t logical_cols(const Tensor& data, Format format, int64_t padding);

// Leading dimensions become rows. FP4 values and e8m0 scales arrive as uint8. The op that takes the result checks it.
QuantizedMatrix quantized_matrix(Call& call, const Tensor& data, const Tensor& scale,
                                 const std::optional<Tensor>& tensor_scale, Format format, int64_t cols,
                                 const char* name);

// Likewise for a weight [N, K], whose parts may also be a module's buffers: fp32 as int32, and the rest as uint8.
QuantizedMatrix stored_matrix(Call& call, const Tensor& data, const Tensor& scale,
                              const std::optional<Tensor>& tensor_scale, Format format, int64_t cols, const char* name);

std::optional<Vector> bias_of(Call& call, const std::optional<Tensor>& bias);

// The address of a tensor's one fp32 value, or null if there is no tensor.
const float* single_float(Call& call, const std::optional<Tensor>& tensor, const char* name);

}  // namespace hilt::binding
