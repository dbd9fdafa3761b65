// What one warp of the portable GEMM does with one stage: ldmatrix, decoding, mma.sync and promotion.
#pragma once

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/mma_sm89.hpp>

#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/run_product.cuh"
#include "kernels/pack.hpp"

namespace hilt::gemm {

template <class Config>
struct alignas(128) MmaStage {
  static constexpr int kWords = scale_words(Config::kBlocks, Config::kDepth);
  uint8_t a[Config::kTileM * Config::kRowBytesA];
  uint8_t b[Config::kTileN * Config::kRowBytesB];
  // Those of b, and with 8-bit operands then those of a.
  alignas(16) uint32_t scales[std::max(4, kWords*(Config::kTileN + (Config::kDecodes ? 0 : Config::kTileM)))];
};

__device__ __forceinline__ void load_matrices(uint32_t (&to)[4], const uint8_t* from) {
  cute::SM75_U32x4_LDSM_N::copy(*reinterpret_cast<const cute::uint128_t*>(from), to[0], to[1], to[2], to[3]);
}

// A warp's part of a tile: Rows x Cols from (row, col), over Depth elements of each stage from first_k.
template <class Config, int Rows, int Cols, int Depth>
struct WarpTile {
  static constexpr int kDown = Rows / 16, kAcross = Cols / 8;
  template <class T>
  using Fragments = T[kDown][kAcross][4];

  int row, col, first_k;
  Fragments<float> sums = {};

  template <class Body>
  static __device__ __forceinline__ void for_each_fragment(Body body) {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kAcross; ++j) body(i, j);
    }
  }

  // Called before a stage's copies are issued, and after the last stage.
  template <bool>
  __device__ __forceinline__ void begin(const MmaStage<Config>&) {}
  __device__ __forceinline__ void end() {}

  // 32 bytes of each row, from element k of this warp's part.
  __device__ __forceinline__ void load_a(uint32_t (&to)[kDown][4], const uint8_t* tile, int k) const {
    const int lane = threadIdx.x % 32, byte = row_bytes(Config::kA, first_k + k) + lane / 16 * 16;
#pragma unroll
    for (int i = 0; i < kDown; ++i)
      load_matrices(to[i], tile + swizzled<Config::kRowBytesA>(row + 16 * i + lane % 16, byte));
  }

  // Likewise, for an operand b that is not decoded. Fragment j is at to[j / 2] + j % 2 * 2.
  template <bool Transposed = false>
  __device__ __forceinline__ void load_b(uint32_t (&to)[Cols / 16][4], const uint8_t* tile, int k) const {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int j = 0; j < Cols / 16; ++j) {
      const int first = col + 16 * j + lane / 16 * 8;
      if constexpr (Transposed && Config::kB == DType::F32) {
#pragma unroll
        for (int e = 0; e < 4; ++e) {
          const int at = swizzled<4 * Config::kTileN>(first_k + k + e % 2 * 4 + lane % 4,
                                                      4 * (col + 16 * j + e / 2 * 8 + lane / 4));
          to[j][e] = *reinterpret_cast<const uint32_t*>(tile + at);
        }
      } else if constexpr (Transposed) {
        const uint8_t* from = tile + swizzled<2 * Config::kTileN>(first_k + k + lane % 16, 2 * first);
        cute::SM75_U16x8_LDSM_T::copy(*reinterpret_cast<const cute::uint128_t*>(from), to[j][0], to[j][1], to[j][2],
                                      to[j][3]);
      } else {
        const int byte = row_bytes(Config::kB, first_k + k) + lane / 8 % 2 * 16;
        load_matrices(to[j], tile + swizzled<Config::kRowBytesB>(first + lane % 8, byte));
      }
    }
  }
};

// Both operands have 8 bits. Family sm80 decodes FP8 to fp16, which is exact. Family sm89 multiplies it directly, and
// promotes after every stage because those tensor cores keep fewer bits.
template <Family F, class Config, int Rows, int Cols, int Depth>
class DirectWarp : public WarpTile<Config, Rows, Cols, Depth> {
  using Base = WarpTile<Config, Rows, Cols, Depth>;
  static constexpr DType kA = Config::kA, kB = Config::kB;
  static constexpr bool kIntegers = kA == DType::I8, kScaled = Config::kBlocks != Blocks::None;
  static constexpr bool kWidens = !kIntegers && F < Family::Sm89, kPromotes = !kWidens || kScaled;
  static constexpr int kStepsInInt32 = 512;  // Of products up to 2^14.
  static_assert(Depth == kPromotionDepth);
  using Sum = std::conditional_t<kIntegers, uint32_t, float>;

 public:
  static __device__ constexpr float factor() {
    if constexpr (kWidens) return Fp8<kA>::kHalfFactor * Fp8<kB>::kHalfFactor;
    return 1;
  }

  __device__ DirectWarp(const Tile<1>& tile, int row, int col, int first_k)
      : Base{row, col, first_k}, to_integers_(kIntegers && tile.args.epilogue.out_dtype == DType::I32) {}

  template <bool>
  __device__ __forceinline__ void multiply(const MmaStage<Config>& stage, int step, int steps) {
#pragma unroll
    for (int k = 0; k < Depth; k += 32) {
      uint32_t a[Base::kDown][4], b[Cols / 16][4];
      this->load_a(a, stage.a, k);
      this->load_b(b, stage.b, k);
      Base::for_each_fragment([&](int i, int j) {
        if constexpr (kPromotes) {
          accumulate(partial_[i][j], a[i], b[j / 2] + j % 2 * 2);
        } else {
          accumulate(this->sums[i][j], a[i], b[j / 2] + j % 2 * 2);
        }
      });
    }
    if (kPromotes && (!kIntegers || (step + 1) % kStepsInInt32 == 0 || step + 1 == steps)) promote(stage);
  }

 private:
  static __device__ __forceinline__ void accumulate(Sum (&d)[4], const uint32_t (&a)[4], const uint32_t* b) {
    if constexpr (kIntegers) {
      mma<cute::SM80_16x8x32_S32S8S8S32_TN>(d, a, b);
    } else if constexpr (kWidens) {
      // Decoding reorders K, in the same way on both sides.
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        uint32_t x[4], y[2];
        Fp8<kA>::to_halves(a[2 * half], x[0], x[2]);
        Fp8<kA>::to_halves(a[2 * half + 1], x[1], x[3]);
        Fp8<kB>::to_halves(b[half], y[0], y[1]);
        mma<cute::SM80_16x8x16_F32F16F16F32_TN>(d, x, y);
      }
    } else {
      constexpr bool kA4 = kA == DType::E4M3, kB4 = kB == DType::E4M3;
      mma<std::conditional_t<
          kA4, std::conditional_t<kB4, cute::SM89_16x8x32_F32E4M3E4M3F32_TN, cute::SM89_16x8x32_F32E4M3E5M2F32_TN>,
          std::conditional_t<kB4, cute::SM89_16x8x32_F32E5M2E4M3F32_TN, cute::SM89_16x8x32_F32E5M2E5M2F32_TN>>>(d, a,
                                                                                                                b);
    }
  }

  __device__ __forceinline__ void promote(const MmaStage<Config>& stage) {
    const int lane = threadIdx.x % 32;
    const auto scale = [&](int line) {
      return __uint_as_float(stage.scales[line * stage.kWords + this->first_k / kPromotionDepth]);
    };
    Base::for_each_fragment([&](int i, int j) {
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        float value = kIntegers ? static_cast<float>(static_cast<int32_t>(partial_[i][j][e])) : partial_[i][j][e];
        if constexpr (kScaled) {
          value *= scale(Config::kTileN + this->row + 16 * i + e / 2 * 8 + lane / 4);
          value *= scale(this->col + 8 * j + lane % 4 * 2 + e % 2);
        }
        float& sum = this->sums[i][j][e];
        sum = to_integers_ ? add_sums<true>(sum, __builtin_bit_cast(float, partial_[i][j][e])) : sum + value;
        partial_[i][j][e] = 0;
      }
    });
  }

  typename Base::template Fragments<Sum> partial_ = {};
  bool to_integers_;
};

// a has 16 bits, and b is decoded to match.
template <Family F, class Config, int Rows, int Cols, int Depth>
class DecodingWarp : public WarpTile<Config, Rows, Cols, Depth> {
  using Base = WarpTile<Config, Rows, Cols, Depth>;
  using Product = RunProduct<Config, Rows, Cols, Config::kDepth>;
  static_assert(Depth % kRunsDepth == 0 && Cols % 16 == 0);

 public:
  static __device__ constexpr float factor() { return Decoding<Config>::factor(); }

  __device__ DecodingWarp(const Tile<1>& tile, int row, int col, int first_k)
      : Base{row, col, first_k}, product_(tile, col) {}

  template <bool>
  __device__ __forceinline__ void multiply(const MmaStage<Config>& stage, int step, int) {
#pragma unroll
    for (int k = this->first_k, left = Depth; left > 0; k += kRunsDepth, left -= kRunsDepth) {
      product_.template add<Config::kRowBytesA>(stage.a + this->row * Config::kRowBytesA, 2 * k, stage.b, k,
                                                stage.scales, step);
    }
  }

  // Turns each 8 x 8 matrix of sums, as two matrices of 16 bits, so that its rows are tokens.
  __device__ __forceinline__ void end() {
    Base::for_each_fragment([&](int i, int j) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float* from = product_.sums[j / 2][2 * i + half] + j % 2 * 2;
        uint32_t low, high;
        cute::SM75_U32x1_MOVM_T::copy(__byte_perm(__float_as_uint(from[0]), __float_as_uint(from[1]), 0x5410), low);
        cute::SM75_U32x1_MOVM_T::copy(__byte_perm(__float_as_uint(from[0]), __float_as_uint(from[1]), 0x7632), high);
        this->sums[i][j][2 * half] = __uint_as_float(__byte_perm(low, high, 0x5410));
        this->sums[i][j][2 * half + 1] = __uint_as_float(__byte_perm(low, high, 0x7632));
      }
    });
  }

 private:
  Product product_;
};

}  // namespace hilt::gemm
