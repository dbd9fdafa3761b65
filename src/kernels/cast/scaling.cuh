// fp32 scales: choosing one, and applying it exactly as the reference does.
#pragma once

#include <cfloat>

#include "kernels/cast/elements.cuh"

namespace hilt::cast {

__device__ __forceinline__ float dynamic_scale(float amax, float largest, float smallest = FLT_MIN) {
  return max_keeping_nan(amax / largest, smallest);
}

__device__ __forceinline__ float checked_scale(float given, float smallest = FLT_MIN) {
  return given >= 0 ? fmaxf(given, smallest) : NAN;
}

// Divides many values by one scale, rounding as IEEE division does, without its slow path for zeros and denormals.
// A scale that is not finite gives NaN.
class Divider {
 public:
  Divider() = default;

  __device__ explicit Divider(float scale) {
    shift_ = isfinite(scale) ? __uint_as_float(0x7f800000 - (__float_as_uint(scale) & 0x7f800000)) : NAN;
    divisor_ = scale * shift_;
    reciprocal_ = __frcp_rn(divisor_);
  }

  // For a value that the scale was derived from, which therefore cannot overflow.
  __device__ __forceinline__ float operator()(float value) const { return divide(value * shift_); }

  // For any value. An infinite one gives NaN, so that saturation cannot hide it.
  __device__ __forceinline__ float saturating(float value) const {
    constexpr float kSaturated = 1 << 20;
    return divide(fmaf(value, 0.f, fminf(fmaxf(value * shift_, -kSaturated), kSaturated)));
  }

 private:
  __device__ __forceinline__ float divide(float dividend) const {
    const float estimate = dividend * reciprocal_;
    return fmaf(-fmaf(estimate, divisor_, -dividend), reciprocal_, estimate);
  }

  float shift_;  // The power of two that brings the scale into [2, 4).
  float divisor_;
  float reciprocal_;
};

// A product that is NaN if either factor is not finite. The zero has the scale's sign, so the product keeps its own.
struct Multiplier {
  float scale;

  __device__ __forceinline__ float operator()(float value) const {
    return fmaf(value, scale * 0.f, __fmul_rn(value, scale));
  }
};

}  // namespace hilt::cast
