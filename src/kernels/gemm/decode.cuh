// Turns quantized weights in shared memory into the bf16 or fp16 fragments that mma.sync and wgmma take.
//
// Of each 16 elements of a row, lane t of four holds the pairs at 2t and 2t + 8. It reads just those bytes, so
// weights need no repacking. A result is the weight times its block's scale, rounded once if at all.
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
    return copies & (kSigns | (7 << (kMantissaBits - 1)) * kBoth);
  }

  // Two int8 values: their low seven bits above a power of two, less that power and their sign bits.
  static __device__ __forceinline__ uint32_t from_int8(uint32_t bytes) {
    const uint32_t spread = __byte_perm(bytes, power_of_two(kMantissaBits), 0x5150);
    return minus(spread & 0xff7fff7f, spread & 0xff80ff80);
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

// One lane's view of one row of weights, for `Depth` elements at a time.
template <class Config, int Depth>
class RowDecoder {
  static constexpr DType kA = Config::kA, kB = Config::kB;
  static constexpr Blocks kBlocks = Config::kBlocks;
  static constexpr bool kFp4 = kB == DType::E2M1;
  static constexpr int kWords = scale_words(kBlocks, Depth) - has_byte_scales(kBlocks);
  // Keeps an E4M3 scale times 2^kFp4Shift finite. Widening without an instruction for it divides by just as much.
  static constexpr int kNvShift = 8;
  using H = Halves<kA>;
  using Fp8Type = Fp8Pairs<is_fp8(kB) ? kB : DType::E4M3>;

 public:
  // What the sums must be multiplied by.
  static __device__ constexpr float factor() {
    if (kBlocks == Blocks::Nv) return 1 << kNvShift;
    return is_fp8(kB) && kBlocks == Blocks::None ? Fp8Type::kFactor : 1;
  }

  // The offset in its tile at which this lane's view starts.
  static __device__ __forceinline__ int start(int row, int first_k) {
    return swizzled<Config::kRowBytesB>(row, row_bytes(kB, first_k + threadIdx.x % 4 * 2));
  }

  // `words` is the row's part of what ScaleCopier wrote, and `source` the address that its first scale came from.
  __device__ __forceinline__ void read_scales(const uint32_t* words, uint32_t source) {
    if constexpr (kBlocks != Blocks::None) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        scales_[i] = has_byte_scales(kBlocks) ? __funnelshift_r(words[i], words[i + 1], 8 * source) : words[i];
      }
    }
  }

  // Whether an MXFP4 scale is too large or too small to share one multiplication with 2^kFp4Shift.
  static constexpr bool kHasRareScales = kFp4 && kBlocks == Blocks::Mx;
  __device__ __forceinline__ bool has_rare_scale() const {
    constexpr uint32_t kEach = 0x01010101, kLeast = std::max(0, 128 - H::kBias - H::kFp4Shift);
    constexpr uint32_t kUsed = Depth >= 128 ? 0x80808080 : 0x8080;
    uint32_t rare = 0;
#pragma unroll
    for (uint32_t word : scales_) {
      const uint32_t low = word & 0x7f * kEach;
      rare |= word & (low + 0x7f * kEach);  // Above 128.
      if constexpr (kLeast > 0) rare |= ~(word | (low + (128 - kLeast) * kEach));
    }
    return rare & kUsed;
  }

  // Reads the two pairs among elements [k, k + 16) of the view that starts at `at` in `tile`.
  // Here and in decode, k is a constant once loops are unrolled.
  static __device__ __forceinline__ void read(uint32_t (&pairs)[2], const uint8_t* tile, int at, int k) {
    using Bits = std::conditional_t<kFp4, uint8_t, uint16_t>;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int byte = row_bytes(kB, k + 8 * i);
      pairs[i] = *reinterpret_cast<const Bits*>(tile + (at ^ (byte & -16)) + byte % 16);
    }
  }

  template <bool RareScales>
  __device__ __forceinline__ void decode(uint32_t (&pairs)[2], int k) const {
    if constexpr (is_fp8(kB)) Fp8Type::widen(pairs);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      uint32_t& pair = pairs[i];
      if constexpr (kB == DType::I8) {
        pair = H::from_int8(pair);
      } else if constexpr (kFp4 && !RareScales) {
        pair = H::times(H::place_fp4(pair), fp4_multiplier(k));
      } else if constexpr (kFp4) {
        pair = scaled(Halves<DType::F16>::place_fp4(pair), 1 << Halves<DType::F16>::kFp4Shift, float_scale(k));
      } else if constexpr (kBlocks == Blocks::Mx && H::kBf16 && Fp8Type::kFactor == 1) {
        pair =
            H::times(scaled(pair, 1, 1), H::repeat(__float_as_uint(float_scale(k)), true));  // Both are exact in bf16.
      } else if constexpr (kBlocks != Blocks::None) {
        pair = scaled(pair, Fp8Type::kFactor, float_scale(k));
      } else if constexpr (H::kBf16) {
        pair = scaled(pair, 1, 1);
      }
    }
  }

 private:
  // The scale of element k, in the low byte of each half.
  __device__ __forceinline__ uint32_t scale_bytes(int k) const {
    const int block = k / block_length(kBlocks);
    return __byte_perm(scales_[block / 4], 0, 0x4040 + block % 4 * 0x0101);
  }

  __device__ __forceinline__ float float_scale(int k) const {
    if constexpr (kBlocks == Blocks::Mx) {
      const float scale = __uint_as_float(max(scale_bytes(k) << 23, 1u << 22));
      return fmaf(scale, 0, scale);  // Code 255 reads as infinity, and means NaN.
    } else {
      return __uint_as_float(scales_[k / block_length(kBlocks)]);
    }
  }

  __device__ __forceinline__ uint32_t fp4_multiplier(int k) const {
    if constexpr (kBlocks == Blocks::Mx) {
      return (scale_bytes(k) << H::kMantissaBits) +
             (H::power_of_two(H::kFp4Shift) - (127 * H::kBoth << H::kMantissaBits));
    } else {
      // The compiler converts each word once, two scales at a time, and multiplications can pick either half.
      const int block = k / block_length(kBlocks);
      uint32_t pairs[2] = {scales_[block / 4] & 0xffff, scales_[block / 4] >> 16};
      Fp8Type::widen(pairs);
      uint32_t pair = pairs[block / 2 % 2];
      if constexpr (H::kBf16) pair = scaled(pair, 1, 1);
      return H::repeat(H::times(pair, H::power_of_two(H::kFp4Shift - (Fp8Type::kConverts ? kNvShift : 0))), block % 2);
    }
  }

  static __device__ __forceinline__ uint32_t scaled(uint32_t halves, float exact_factor, float scale) {
    const float2 pair = __half22float2(reinterpret_cast<const __half2&>(halves));
    return make_pair<Float<kA>>(pair.x * exact_factor * scale, pair.y * exact_factor * scale);
  }

  uint32_t scales_[kWords > 0 ? kWords : 1];
};

// Whether any lane's rows need the slow way of applying scales.
template <class Decoder, int Rows>
__device__ __forceinline__ bool any_rare_scale(const Decoder (&rows)[Rows]) {
  bool rare = false;
  if constexpr (Decoder::kHasRareScales) {
#pragma unroll
    for (int i = 0; i < Rows; ++i) rare |= rows[i].has_rare_scale();
    rare = __any_sync(~0u, rare);
  }
  return rare;
}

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
