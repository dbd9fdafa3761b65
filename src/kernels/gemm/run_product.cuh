// One warp's product of 16-bit tokens and quantized weights on mma.sync, over 64 elements of K.
//
// The order of K does not matter to a sum, so each lane takes a run of 16 neighbouring elements: one wide load and one
// scale for each row of weights. The tokens are loaded in the same order.
#pragma once

#include <cute/arch/mma_sm80.hpp>

#include "kernels/gemm/decode.cuh"

namespace hilt::gemm {

constexpr int kRunsDepth = 64;

template <DType D>
using FloatAtom = std::conditional_t<
    D == DType::F32, cute::SM80_16x8x8_F32TF32TF32F32_TN,
    std::conditional_t<D == DType::BF16, cute::SM80_16x8x16_F32BF16BF16F32_TN, cute::SM80_16x8x16_F32F16F16F32_TN>>;

template <class Atom, class Sum>
__device__ __forceinline__ void mma(Sum (&d)[4], const uint32_t* a, const uint32_t* b) {
  Atom::fma(d[0], d[1], d[2], d[3], a[0], a[1], a[2], a[3], b[0], b[1], d[0], d[1], d[2], d[3]);
}

// Weights are mma.sync's first operand, so a fragment of the sums has 16 rows of weights and 8 tokens. Scales
// were copied for ScaleDepth elements at once.
template <class Config, int Tokens, int Rows, int ScaleDepth>
class RunProduct {
  using Decoder = Decoding<Config>;
  using Run = uint32_t[8];
  static constexpr Blocks kBlocks = Config::kBlocks;
  static constexpr int kScalePitch = 4 * scale_words(kBlocks, ScaleDepth);

 public:
  float sums[Rows / 16][Tokens / 8][4] = {};

  RunProduct() = default;

  // The scales of rows that are eight apart start equally far into their words.
  __device__ __forceinline__ RunProduct(const Tile<1>& tile, int first_row)
      : row_(first_row + threadIdx.x % 32 / 4), source_(reinterpret_cast<uintptr_t>(tile.weight_scales(row_))) {}

  // Multiplies from `token_byte` of each token, and from element k of the stage's weights. The stage's `scales` are
  // part of a copy that began at `step`.
  template <int TokenRowBytes>
  __device__ __forceinline__ void add(const uint8_t* tokens, int token_byte, const uint8_t* weights, int k,
                                      const void* scales, int step) {
    const int own_k = k + threadIdx.x % 4 * 16;
    uint32_t codes[Rows / 8];
    const bool rare = read_scales(codes, scales, own_k, step);
    Run x[Tokens / 8];
#pragma unroll
    for (int j = 0; j < Tokens / 8; ++j) read_tokens<TokenRowBytes>(x[j], tokens + 8 * j * TokenRowBytes, token_byte);
    const uint8_t* first = weights + swizzled<Config::kRowBytesB>(row_, row_bytes(Config::kB, own_k));
    with_scale_range<Decoder>(rare, [&](auto is_rare) {
#pragma unroll
      for (int i = 0; i < Rows / 16; ++i) {
        Run upper, lower;
        decode<is_rare>(upper, first + 16 * i * Config::kRowBytesB, codes[2 * i]);
        decode<is_rare>(lower, first + (16 * i + 8) * Config::kRowBytesB, codes[2 * i + 1]);
#pragma unroll
        for (int pair = 0; pair < 8; pair += 2) {
          const uint32_t w[] = {upper[pair], lower[pair], upper[pair + 1], lower[pair + 1]};
#pragma unroll
          for (int j = 0; j < Tokens / 8; ++j) mma<FloatAtom<Config::kA>>(sums[i][j], w, x[j] + pair);
        }
      }
    });
  }

 private:
  // Returns whether any lane has a rare scale.
  __device__ __forceinline__ bool read_scales(uint32_t (&codes)[Rows / 8], const void* scales, int k, int step) const {
    using Code = std::conditional_t<has_byte_scales(kBlocks), uint8_t, uint32_t>;
    constexpr uint32_t kLength = block_length(kBlocks);
    const uint32_t skipped = has_byte_scales(kBlocks) ? (source_ + step * (Config::kDepth / kLength)) % 4 : 0;
    const uint8_t* first =
        static_cast<const uint8_t*>(scales) + row_ * kScalePitch + skipped + k / kLength * sizeof(Code);
    uint32_t furthest = 0;
#pragma unroll
    for (int i = 0; i < Rows / 8; ++i) {
      codes[i] = kBlocks == Blocks::None ? 0 : *reinterpret_cast<const Code*>(first + 8 * i * kScalePitch);
      furthest = max(furthest, codes[i] - Decoder::kLeastCode);
    }
    return Decoder::kHasRareScales && __any_sync(~0u, furthest > Decoder::kMostCode - Decoder::kLeastCode);
  }

  template <int RowBytes>
  static __device__ __forceinline__ void read_tokens(Run& run, const uint8_t* tokens, int byte) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int at = swizzled<RowBytes>(lane / 4, byte + lane % 4 * 32 + 16 * half);
      const uint4 eight = *reinterpret_cast<const uint4*>(tokens + at);
      const uint32_t pairs[] = {eight.x, eight.y, eight.z, eight.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        run[4 * half + i] =
            Decoder::kFp4 ? __byte_perm(pairs[i / 2], pairs[i / 2 + 2], i % 2 ? 0x7632 : 0x5410) : pairs[i];
      }
    }
  }

  template <bool RareScale>
  static __device__ __forceinline__ void decode(Run& run, const uint8_t* from, uint32_t code) {
    if constexpr (Decoder::kFp4) {
      using Placed = Halves<RareScale ? DType::F16 : Config::kA>;
      const uint2 words = *reinterpret_cast<const uint2*>(from);
      Placed::place_fp4(words.x, run);
      Placed::place_fp4(words.y, run + 4);
#pragma unroll
      for (uint32_t& pair : run) {
        pair = RareScale ? Decoder::with_rare_scale(pair, code) : Placed::times(pair, Decoder::fp4_multiplier(code, 0));
      }
    } else {
      const uint4 bytes = *reinterpret_cast<const uint4*>(from);
      const uint32_t words[] = {bytes.x, bytes.y, bytes.z, bytes.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) Decoder::from_bytes(words[i], run + 2 * i, code);
    }
  }

  int row_;
  uint32_t source_;  // The address that the first row's scales come from.
};

}  // namespace hilt::gemm
