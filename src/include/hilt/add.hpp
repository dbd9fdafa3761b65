// The sum of two tensors of fp16, bf16, fp32 or fp64.
#pragma once

#include <span>

#include "hilt/context.hpp"
#include "hilt/tensor.hpp"

namespace hilt {

enum class AddImpl : int32_t { Cutlass, Cute };

// One stride for each dimension of the sum. A stride of zero broadcasts.
struct Addend {
  const void* data;
  std::span<const int64_t> strides;
};

// out is dense, in row-major order.
HILT_API void add(const Context& context, std::span<const int64_t> shape, DType dtype, const Addend& a, const Addend& b,
                  void* out, AddImpl impl = AddImpl::Cutlass);

}  // namespace hilt
