// FP8 encoding and decoding, with integer arithmetic where the GPU has no instruction for it.
#pragma once

#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>

#include "hilt/tensor.hpp"

namespace hilt {

template <DType D>
struct Fp8 {
  static_assert(is_fp8(D));
  static constexpr bool kE4M3 = D == DType::E4M3;
  static constexpr int kMantissaBits = kE4M3 ? 3 : 2;
  static constexpr int kBias = kE4M3 ? 7 : 15;
  static constexpr float kMax = kE4M3 ? 448.f : 57344.f;
  // What the halves from to_halves must be multiplied by: they keep FP8's exponent field under fp16's bias.
  static constexpr float kHalfFactor = 1 << (15 - kBias);

  // Rounds to nearest even and saturates. NaN becomes 0x7f.
  static __device__ __forceinline__ uint32_t encode(float low, float high) {
#if __CUDA_ARCH__ >= 890
    return __nv_cvt_float2_to_fp8x2({low, high}, __NV_SATFINITE, kE4M3 ? __NV_E4M3 : __NV_E5M2);
#else
    return encode_one(low) | encode_one(high) << 8;
#endif
  }

  // Four bytes to two half2 registers, holding bytes 0 and 2 and bytes 1 and 3. Exact, and NaN stays NaN.
  static __device__ __forceinline__ void to_halves(uint32_t bytes, uint32_t& even, uint32_t& odd) {
    if constexpr (kE4M3) {
      uint32_t magnitudes = bytes & 0x7f7f7f7f;
      magnitudes |= (magnitudes + 0x01010101) & 0x80808080;  // Only 0x7f carries, and so fills fp16's exponent.
      even = (magnitudes << 7 & 0x7f807f80) | (bytes << 8 & 0x80008000);
      odd = (magnitudes >> 1 & 0x7f807f80) | (bytes & 0x80008000);
    } else {
      even = bytes << 8 & 0xff00ff00;
      odd = bytes & 0xff00ff00;
    }
  }

  static __device__ __forceinline__ void decode(uint32_t bytes, float* four) {
#if __CUDA_ARCH__ >= 890
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      const float2 pair = __half22float2(__nv_cvt_fp8x2_to_halfraw2(bytes >> 8 * i, kE4M3 ? __NV_E4M3 : __NV_E5M2));
      four[i] = pair.x;
      four[i + 1] = pair.y;
    }
#else
    uint32_t halves[2];
    to_halves(bytes, halves[0], halves[1]);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float2 pair = __half22float2(reinterpret_cast<const __half2&>(halves[i]));
      four[i] = pair.x * kHalfFactor;
      four[i + 2] = pair.y * kHalfFactor;
    }
#endif
  }

 private:
  // Adds a power of two whose last fp32 bit is worth one FP8 step at this magnitude, so the adder does the rounding.
  static __device__ __forceinline__ uint32_t encode_one(float value) {
    constexpr uint32_t kLowestExponent = 128 - kBias;
    const float magnitude = fminf(fabsf(value), kMax);
    const uint32_t exponent = max(__float_as_uint(magnitude) >> 23, kLowestExponent);
    const uint32_t rounder = (exponent + 23 - kMantissaBits) << 23;
    const uint32_t steps = __float_as_uint(magnitude + __uint_as_float(rounder)) - rounder;
    const uint32_t code = ((exponent - kLowestExponent) << kMantissaBits) + steps;
    return isnan(value) ? 0x7f : code | (__float_as_uint(value) >> 24 & 0x80);
  }
};

// Calls body with the Fp8 struct that dtype names.
template <class Body>
__device__ __forceinline__ void with_fp8_type(DType dtype, Body body) {
  if (dtype == DType::E4M3) {
    body(Fp8<DType::E4M3>{});
  } else {
    body(Fp8<DType::E5M2>{});
  }
}

}  // namespace hilt
