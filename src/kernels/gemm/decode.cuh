// Turns quantized weights in shared memory into the bf16 or fp16 fragments that mma.sync and wgmma take.
//
// Weights need no repacking. A result is the weight times its block's scale, rounded once if at all.
#pragma once

#include <algorithm>

#include "kernels/common/floats.cuh"
#include "kernels/common/fp8.cuh"
#include "kernels/gemm/tile.cuh"

namespace hilt::gemm {

// Arithmetic on two 16-bit floats in one register.
template <DType A>
struct Halves {
  static constexpr bool kBf16 = A == DType::BF16;
  static constexpr int kMantissaBits = kBf16 ? 7 : 10, kBias = kBf16 ? 127 : 15;
  static constexpr uint32_t kBoth = 0x00010001, kSigns = 0x80008000;

  static constexpr uint32_t power_of_two(int exponent) { return ((exponent + kBias) << kMantissaBits) * kBoth; }

  static __device__ __forceinline__ uint32_t fma(uint32_t a, uint32_t b, uint32_t c) {
    uint32_t result;
    if constexpr (kBf16) {
      asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    } else {
      asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    }
    return result;
  }
  static __device__ __forceinline__ uint32_t times(uint32_t a, uint32_t b) { return fma(a, b, kSigns); }
  static __device__ __forceinline__ uint32_t minus(uint32_t a, uint32_t b) {
    return fma(b, power_of_two(0) | kSigns, a);
  }

  static __device__ __forceinline__ uint32_t repeat(uint32_t pair, bool high) {
    uint32_t result;
    if (high) {
      asm("{.reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {h, h};}" : "=r"(result) : "r"(pair));
    } else {
      asm("{.reg .b16 l, h; mov.b32 {l, h}, %1; mov.b32 %0, {l, l};}" : "=r"(result) : "r"(pair));
    }
    return result;
  }

  // Two E2M1 codes, with their bits placed so that they read as their values times 2^-kFp4Shift.
  static constexpr int kFp4Shift = kBias - 1;
  static __device__ __forceinline__ uint32_t place_fp4(uint32_t byte) {
    const uint32_t codes = byte * 0x1001 & 0x000f000f;
    // One multiplication makes both shifted copies, unless they overlap, as they do in fp16.
    const uint32_t copies = kBf16 ? codes * (1 << 12 | 1 << 6) : codes << 12 | codes << 9;
    return copies & kFp4Bits;
  }

  // Likewise for eight codes, of which pair i holds those at i and i + 4. Two pairs share each merge of signs and
  // magnitudes, since theirs do not overlap.
  static __device__ __forceinline__ void place_fp4(uint32_t word, uint32_t* pairs) {
    constexpr int kDrop = 13 - kMantissaBits, kNear = kBf16 ? 1 : 2, kFar = 3 - kNear;
    const uint32_t merged[] = {select_bits(kSigns | kSigns >> 4 * kNear, word, word >> kDrop),
                               select_bits(kSigns | kSigns >> 4 * kNear, word << 4 * kFar, word << (4 * kFar - kDrop))};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      pairs[3 - i * kFar] = merged[i] & kFp4Bits;
      pairs[3 - i * kFar - kNear] = merged[i] << 4 * kNear & kFp4Bits;
    }
  }

  // The int8 values in one half of a word: their low seven bits above a power of two, less that power and their signs.
  static __device__ __forceinline__ uint32_t from_int8(uint32_t word, bool high = false) {
    const uint32_t spread = __byte_perm(word, power_of_two(kMantissaBits), high ? 0x5352 : 0x5150);
    return minus(spread & 0xff7fff7f, spread & 0xff80ff80);
  }

  // The E4M3 values in one half of a word, as bf16, without a conversion instruction.
  static __device__ __forceinline__ uint32_t from_e4m3(uint32_t word, bool high) {
    const uint32_t carries = (word & 0x7f7f7f7f) + 0x01010101;  // Only NaN carries into a byte's top bit.
    const uint32_t placed = permute_signed(word, high ? 0xb3a2 : 0x9180) << 4 & 0x87f087f0;
    return times(placed | permute_signed(carries, high ? 0xbbaa : 0x9988), power_of_two(kBias - 7));
  }

 private:
  static constexpr uint32_t kFp4Bits = kSigns | (7 << (kMantissaBits - 1)) * kBoth;

  // In PTX, because the compiler would otherwise fold later masks into it, which takes more instructions.
  static __device__ __forceinline__ uint32_t select_bits(uint32_t mask, uint32_t ones, uint32_t zeros) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xe4;" : "=r"(result) : "r"(ones), "r"(zeros), "r"(mask));
    return result;
  }

  // Unlike __byte_perm, this takes selectors of 8 and more, which fill a byte with the sign of another.
  static __device__ __forceinline__ uint32_t permute_signed(uint32_t word, uint32_t selectors) {
    uint32_t result;
    asm("prmt.b32 %0, %1, 0, %2;" : "=r"(result) : "r"(word), "r"(selectors));
    return result;
  }
};

// Two FP8 pairs as fp16, times 1 / kFactor.
template <DType B>
struct Fp8Pairs {
#if __CUDA_ARCH__ >= 890
  static constexpr bool kConverts = B == DType::E4M3;
#else
  static constexpr bool kConverts = false;
#endif
  static constexpr float kFactor = kConverts ? 1 : Fp8<B>::kHalfFactor;

  static __device__ __forceinline__ void widen(uint32_t (&pairs)[2]) {
    if constexpr (kConverts) {
#pragma unroll
      for (uint32_t& pair : pairs) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<uint16_t>(pair)));
    } else {
      Fp8<B>::to_halves(__byte_perm(pairs[0], pairs[1], 0x5140), pairs[0], pairs[1]);
    }
  }
};

// Decodes pairs of weights under one block's scale. A `code` is that scale's byte, or the bits of an fp32 one.
template <class Config>
struct Decoding {
  static constexpr DType kA = Config::kA, kB = Config::kB;
  static constexpr Blocks kBlocks = Config::kBlocks;
  static constexpr bool kFp4 = kB == DType::E2M1;
  using H = Halves<kA>;
  using Fp8Type = Fp8Pairs<is_fp8(kB) ? kB : DType::E4M3>;
  static constexpr bool kSkipsFp16 = kB == DType::E4M3 && H::kBf16 && !Fp8Type::kConverts && kBlocks != Blocks::Fp32;
  // Keeps an E4M3 scale times 2^kFp4Shift finite. Widening without an instruction for it divides by just as much.
  static constexpr int kNvShift = 8;

  // An MXFP4 scale outside these codes is rare, and cannot share one multiplication with 2^kFp4Shift.
  static constexpr bool kHasRareScales = kFp4 && kBlocks == Blocks::Mx;
  static constexpr uint32_t kLeastCode = std::max(0, 128 - H::kBias - H::kFp4Shift), kMostCode = 128;

  // What the sums must be multiplied by.
  static __device__ constexpr float factor() {
    if (kBlocks == Blocks::Nv) return 1 << kNvShift;
    return is_fp8(kB) && kBlocks == Blocks::None && !kSkipsFp16 ? Fp8Type::kFactor : 1;
  }

  // What placed FP4 codes are multiplied by, for the scale in the given byte of a word.
  static __device__ __forceinline__ uint32_t fp4_multiplier(uint32_t codes, int byte) {
    if constexpr (kBlocks == Blocks::Mx) {
      return code_at(codes, byte) * (H::kBoth << H::kMantissaBits) +
             (H::power_of_two(H::kFp4Shift) - (127 * H::kBoth << H::kMantissaBits));
    } else {
      // The compiler converts each word once, two scales at a time, and multiplications can pick either half.
      uint32_t pairs[2] = {codes & 0xffff, codes >> 16};
      Fp8Type::widen(pairs);
      constexpr uint32_t kShift = H::power_of_two(H::kFp4Shift - (Fp8Type::kConverts ? kNvShift : 0));
      if constexpr (!H::kBf16) return H::repeat(H::times(pairs[byte / 2], kShift), byte % 2);
      const float2 scales = __half22float2(reinterpret_cast<const __half2&>(pairs[byte / 2]));
      return H::repeat(__float_as_uint((byte % 2 ? scales.y : scales.x) * __uint_as_float(kShift << 16)), true);
    }
  }

  // For bf16, which holds every such scale exactly.
  static __device__ __forceinline__ uint32_t with_mx_scale(uint32_t pair, uint32_t code) {
    return H::times(pair, H::repeat(__float_as_uint(float_scale(code)), true));
  }

  // For FP4 codes that are placed as fp16.
  static __device__ __forceinline__ uint32_t with_rare_scale(uint32_t pair, uint32_t code) {
    return scaled(pair, 1 << Halves<DType::F16>::kFp4Shift, float_scale(code));
  }

  // From two pairs of bytes, each in the low half of its register.
  static __device__ __forceinline__ void from_bytes(uint32_t (&pairs)[2], uint32_t code) {
    if constexpr (is_fp8(kB) && !kSkipsFp16) Fp8Type::widen(pairs);
#pragma unroll
    for (uint32_t& pair : pairs) pair = finish_bytes(pair, false, code);
  }

  // From a word of four bytes.
  static __device__ __forceinline__ void from_bytes(uint32_t word, uint32_t* to, uint32_t code) {
    uint32_t pairs[2] = {word, word};
    if constexpr (is_fp8(kB) && !kSkipsFp16) {
      pairs[1] >>= 16;
      Fp8Type::widen(pairs);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) to[i] = finish_bytes(pairs[i], i, code);
  }

  static __device__ __forceinline__ uint32_t code_at(uint32_t codes, int byte) {
    return has_byte_scales(kBlocks) ? codes >> 8 * byte & 0xff : codes;
  }

 private:
  // `bits` has been widened to fp16, if its format goes that way, and otherwise holds bytes in its low or high half.
  static __device__ __forceinline__ uint32_t finish_bytes(uint32_t bits, bool high, uint32_t code) {
    if constexpr (kB == DType::I8) {
      return H::from_int8(bits, high);
    } else if constexpr (kSkipsFp16 ||
                         (H::kBf16 && (kBlocks == Blocks::None || (kBlocks == Blocks::Mx && Fp8Type::kFactor == 1)))) {
      const uint32_t pair = kSkipsFp16 ? H::from_e4m3(bits, high) : scaled(bits, 1, 1);
      return kBlocks == Blocks::None ? pair : with_mx_scale(pair, code);
    } else {
      return kBlocks == Blocks::None ? bits : scaled(bits, Fp8Type::kFactor, float_scale(code));
    }
  }

  static __device__ __forceinline__ float float_scale(uint32_t code) {
    if constexpr (kBlocks != Blocks::Mx) return __uint_as_float(code);
    const float scale = __uint_as_float(max(code << 23, 1u << 22));
    return fmaf(scale, 0, scale);  // Code 255 reads as infinity, and means NaN.
  }

  static __device__ __forceinline__ uint32_t scaled(uint32_t halves, float exact_factor, float scale) {
    const float2 pair = __half22float2(reinterpret_cast<const __half2&>(halves));
    return make_pair<Float<kA>>(pair.x * exact_factor * scale, pair.y * exact_factor * scale);
  }
};

// Calls body with `rare` as a constant.
template <class Decoder, class Body>
__device__ __forceinline__ void with_scale_range(bool rare, Body body) {
  if (Decoder::kHasRareScales && rare) [[unlikely]] {
    body(std::bool_constant<Decoder::kHasRareScales>{});
  } else {
    body(std::false_type{});
  }
}

}  // namespace hilt::gemm
