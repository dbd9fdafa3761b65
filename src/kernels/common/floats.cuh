// The three float types, chosen at compile time or by a DType at run time.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "hilt/tensor.hpp"

namespace hilt {

template <DType D>
using Float = std::conditional_t<D == DType::BF16, __nv_bfloat16, std::conditional_t<D == DType::F16, __half, float>>;

// Calls body with a value of the type that dtype names.
template <class Body>
__device__ __forceinline__ void with_float_type(DType dtype, Body body) {
  if (dtype == DType::BF16) {
    body(__nv_bfloat16{});
  } else if (dtype == DType::F16) {
    body(__half{});
  } else {
    body(float{});
  }
}

// Two neighbouring elements: 32 bits, or 64 for fp32.
template <class T>
__device__ __forceinline__ auto make_pair(float first, float second) {
  if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(first, second);
    return reinterpret_cast<const uint32_t&>(pair);
  } else if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = __floats2half2_rn(first, second);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    return make_float2(first, second);
  }
}

// The larger value, or NaN if either is NaN.
__device__ __forceinline__ float max_keeping_nan(float a, float b) {
  float larger;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
  return larger;
}

}  // namespace hilt
