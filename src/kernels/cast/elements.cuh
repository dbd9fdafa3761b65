// Chunks of fp32 values to the narrow element types, and back. Encoding rounds to nearest even.
#pragma once

#include "kernels/cast/chunk.cuh"
#include "kernels/common/fp8.cuh"

namespace hilt::cast {

constexpr float kE2M1Max = 6;

constexpr float largest_of(DType dtype) {
  if (dtype == DType::E2M1) return kE2M1Max;
  return dtype == DType::I8 ? 127 : dtype == DType::E4M3 ? Fp8<DType::E4M3>::kMax : Fp8<DType::E5M2>::kMax;
}

template <int N>
struct Floats {
  float values[N];

  // Of value(i), for each i.
  template <class Value>
  __device__ __forceinline__ explicit Floats(Value value) {
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = value(i);
  }

  template <class T, class Function>
  __device__ __forceinline__ Floats(const Chunk<T, N>& chunk, Function function)
      : Floats([&](int i) { return function(chunk.value(i)); }) {}

  // Saturates. NaN becomes 0x7f.
  __device__ __forceinline__ Chunk<uint8_t, N> to_fp8(DType dtype) const {
    Chunk<uint8_t, N> bytes;
    with_fp8_type(dtype, [&](auto fp8) {
#pragma unroll
      for (int i = 0; i < N; i += 4) {
        bytes.words[i / 4] = fp8.encode(values[i], values[i + 1]) | fp8.encode(values[i + 2], values[i + 3]) << 16;
      }
    });
    return bytes;
  }

  // For values that round into [-127, 127]. NaN becomes 0.
  __device__ __forceinline__ Chunk<uint8_t, N> to_int8() const {
    const auto pair = [&](int i) {
      return __byte_perm(__float2int_rn(values[i]), __float2int_rn(values[i + 1]), 0x40);
    };
    Chunk<uint8_t, N> bytes;
#pragma unroll
    for (int i = 0; i < N; i += 4) bytes.words[i / 4] = __byte_perm(pair(i), pair(i + 2), 0x5410);
    return bytes;
  }

  __device__ __forceinline__ Chunk<uint8_t, N> to_bytes(DType dtype) const {
    return dtype == DType::I8 ? to_int8() : to_fp8(dtype);
  }

  // Saturates. Only for values that are not NaN.
  __device__ __forceinline__ Chunk<uint8_t, N / 2> to_e2m1() const {
    Chunk<uint8_t, N / 2> bytes;
#pragma unroll
    for (int first = 0; first < N; first += 8) {
      uint32_t codes = 0, signs = 0;
#pragma unroll
      for (int i = first + 7; i >= first; --i) {
        codes = codes * 16 + (__float_as_uint(rounded_e2m1_code(fabsf(values[i]))) - __float_as_uint(kRounder));
        signs = __funnelshift_l(__float_as_uint(values[i]), signs, 4);
      }
      bytes.words[first / 8] = codes | (signs & 0x88888888);
    }
    return bytes;
  }

 private:
  static constexpr float kRounder = 1 << 23;  // A sum with it is rounded to a whole number.

  // The code, plus kRounder. As a function of the magnitude it is the lowest of three lines, one for each step size.
  static __device__ __forceinline__ float rounded_e2m1_code(float magnitude) {
    const float by_halves = fmaf(magnitude, 2, kRounder), by_ones = magnitude + (kRounder + 2);
    const float by_twos = __saturatef(fmaf(magnitude, 0.5f, -2)) + (kRounder + 6);
    return fminf(fminf(by_halves, by_ones), by_twos);
  }
};

// What to_e2m1 gives for a chunk times a power of two, two values at a time: such a product is exact in bf16.
template <int N>
__device__ __forceinline__ Chunk<uint8_t, N / 2> scaled_to_e2m1(const Chunk<__nv_bfloat16, N>& chunk, float power) {
  const auto both = [](float value) { return __float2bfloat162_rn(value); };
  // A code in bytes 0 and 2.
  const auto codes = [&](int word) {
    constexpr float kRounder = 128;
    const uint32_t signs = chunk.words[word] & 0x80008000, magnitudes = chunk.words[word] & 0x7fff7fff;
    const auto scaled = __hmul2_rn(reinterpret_cast<const __nv_bfloat162&>(magnitudes), both(power));
    const auto line = [&](float slope, float offset) { return __hfma2(scaled, both(slope), both(kRounder + offset)); };
    const auto lowest = __hmin2(__hmin2(line(2, 0), line(1, 2)), __hmin2(line(0.5f, 4), both(kRounder + 7)));
    return reinterpret_cast<const uint32_t&>(lowest) + (signs >> 12);
  };
  Chunk<uint8_t, N / 2> bytes;
#pragma unroll
  for (int i = 0; i < N / 2; i += 4) {
    const uint32_t low = __byte_perm(codes(i), codes(i + 1), 0x6240),
                   high = __byte_perm(codes(i + 2), codes(i + 3), 0x6240);
    bytes.words[i / 4] = __byte_perm(low, high, 0x5410) + 16 * __byte_perm(low, high, 0x7632);
  }
  return bytes;
}

template <class T, int N>
__device__ __forceinline__ Chunk<uint8_t, N / 2> scaled_to_e2m1(const Chunk<T, N>& chunk, float power) {
  return Floats(chunk, [&](float value) { return value * power; }).to_e2m1();
}

// For e4m3, e5m2 and int8.
template <int N>
__device__ __forceinline__ Floats<N> decode_bytes(const Chunk<uint8_t, N>& bytes, DType dtype) {
  if (dtype == DType::I8) return Floats<N>([&](int i) { return static_cast<int8_t>(bytes.words[i / 4] >> i % 4 * 8); });
  Floats<N> floats([](int) { return 0; });
  with_fp8_type(dtype, [&](auto fp8) {
#pragma unroll
    for (int i = 0; i < N; i += 4) fp8.decode(bytes.words[i / 4], floats.values + i);
  });
  return floats;
}

// A code's bits, placed at the bottom of fp32's exponent, are its value under fp32's bias.
template <int Bytes>
__device__ __forceinline__ Floats<2 * Bytes> decode_e2m1(const Chunk<uint8_t, Bytes>& bytes) {
  return Floats<2 * Bytes>([&](int i) {
    const int32_t on_top = static_cast<uint32_t>(bytes.words[i / 8]) << (28 - i % 8 * 4);
    return __uint_as_float(on_top >> 6 & 0x81c00000) * 0x1p126f;
  });
}

// For a scale of e4m3 or e8m0.
__device__ __forceinline__ float decode_scale(uint32_t byte, DType dtype) {
  if (dtype == DType::E8M0) return byte == 255 ? NAN : __uint_as_float(max(byte << 23, 1u << 22));
  float four[4];
  Fp8<DType::E4M3>::decode(byte, four);
  return four[0];
}

}  // namespace hilt::cast
