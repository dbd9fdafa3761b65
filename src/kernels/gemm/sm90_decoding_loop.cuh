// The Hopper loop over K for 16-bit tokens and quantized weights.
//
// Each warpgroup decodes its 64 rows of weights into registers, which wgmma multiplies by the tokens in shared memory.
// Two sets of registers take turns, so that one chunk is decoded while the one before is multiplied.
#pragma once

#include "kernels/gemm/block_scales.cuh"
#include "kernels/gemm/decode.cuh"
#include "kernels/gemm/sm90_mainloop.cuh"

namespace hilt::gemm {

// One lane's view of one row of a stage. Of each 16 elements, lane t of four holds the pairs at 2t and 2t + 8.
template <class Config>
class RowDecoder : public Decoding<Config> {
  using Base = Decoding<Config>;
  static constexpr Blocks kBlocks = Config::kBlocks;
  static constexpr int kWords = scale_words(kBlocks, Config::kDepth) - has_byte_scales(kBlocks);

 public:
  // Between the widest products, a second multiplication costs less than a branch on the scales' range.
  static constexpr bool kMultipliesTwice = Base::kHasRareScales && Base::H::kBf16 && Config::kTileM > 128;
  static constexpr bool kHasRareScales = Base::kHasRareScales && !kMultipliesTwice;

  // The offset in its tile at which this lane's view starts.
  static __device__ __forceinline__ int start(int row) {
    return swizzled<Config::kRowBytesB>(row, row_bytes(Config::kB, threadIdx.x % 4 * 2));
  }

  // `words` is the row's part of what ScaleCopier wrote, in which the stage's scales start at `byte`.
  __device__ __forceinline__ void read_scales(const uint32_t* words, uint32_t byte) {
    using Ring = ScaleRing<Config>;
    if constexpr (kBlocks != Blocks::None) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        const int at = byte / 4 + i, next = Ring::kStepBytes < 4 ? min(at + 1, Ring::kWords - 1) : at + 1;
        scales_[i] = has_byte_scales(kBlocks) ? __funnelshift_r(words[at], words[next], 8 * byte) : words[at];
      }
    }
  }

  __device__ __forceinline__ bool has_rare_scale() const {
    constexpr uint32_t kEach = 0x01010101, kUsed = Config::kDepth >= 128 ? 0x80808080 : 0x8080;
    uint32_t rare = 0;
#pragma unroll
    for (uint32_t word : scales_) {
      const uint32_t low = word & 0x7f * kEach;
      rare |= word & (low + (255 - Base::kMostCode) * kEach);
      if constexpr (Base::kLeastCode > 0) rare |= ~(word | (low + (128 - Base::kLeastCode) * kEach));
    }
    return rare & kUsed;
  }

  // Reads the two pairs among elements [k, k + 16) of the view that starts at `at` in `tile`.
  // Here and in decode, k is a constant once loops are unrolled.
  static __device__ __forceinline__ void read(uint32_t (&pairs)[2], const uint8_t* tile, int at, int k) {
    using Bits = std::conditional_t<Base::kFp4, uint8_t, uint16_t>;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int byte = row_bytes(Config::kB, k + 8 * i);
      pairs[i] = *reinterpret_cast<const Bits*>(tile + (at ^ (byte & -16)) + byte % 16);
    }
  }

  template <bool RareScales>
  __device__ __forceinline__ void decode(uint32_t (&pairs)[2], int k) const {
    const int block = k / block_length(kBlocks);
    const uint32_t codes = kWords ? scales_[has_byte_scales(kBlocks) ? block / 4 : block] : 0;
    if constexpr (kMultipliesTwice) {
#pragma unroll
      for (uint32_t& pair : pairs) {
        pair = Base::H::times(Base::H::place_fp4(pair), Base::H::power_of_two(Base::H::kFp4Shift));
        pair = Base::with_mx_scale(pair, Base::code_at(codes, block % 4));
      }
    } else if constexpr (Base::kFp4) {
#pragma unroll
      for (uint32_t& pair : pairs) {
        pair = RareScales ? Base::with_rare_scale(Halves<DType::F16>::place_fp4(pair), Base::code_at(codes, block % 4))
                          : Base::H::times(Base::H::place_fp4(pair), Base::fp4_multiplier(codes, block % 4));
      }
    } else {
      Base::from_bytes(pairs, Base::code_at(codes, block % 4));
    }
  }

 private:
  uint32_t scales_[kWords > 0 ? kWords : 1];
};

template <class Config>
class DecodingLoop {
  static constexpr int kDepth = Config::kDepth, kWidth = Config::kTileM;
  static constexpr int kLine = kLineBytes / 2;  // Elements of K in one of a stage's tiles of tokens.
  static constexpr int kChunk = std::min(kDepth / 2, kLine);
  // Loads queue behind wide products, so there the next chunk is read before this one's products start.
  static constexpr bool kReadAhead = kWidth > 32;
  using Mma = Wgmma<Config::kA, Config::kA, kWidth>;

 public:
  using Decoder = RowDecoder<Config>;
  using Sums = float[1][kWidth / 2];

  __device__ DecodingLoop(const StageMemory& memory, Ring ring, int warp)
      : memory_(memory), ring_(ring), row_(16 * warp + threadIdx.x % 32 / 4) {
    tokens_ = wgmma_address(memory.wide);
  }

  // Byte scales lie in shared memory as they did in their words of global memory, alike for rows that are eight apart.
  __device__ __forceinline__ void start(const Tile<1>& tile, int first_step) {
    const uint8_t* source = tile.weight_scales(row_) + first_step * ScaleRing<Config>::kStepBytes;
    skipped_ = has_byte_scales(Config::kBlocks) ? reinterpret_cast<uintptr_t>(source) % 4 : 0;
  }

  // `release(stage)` is called when this warp has finished reading a stage.
  template <class Release>
  __device__ __forceinline__ void multiply(Sums& sums, int steps, Release release) {
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) sums[0][i] = 0;
    pin(sums[0]);
    Chunk fragments[2];
    int previous = -1;
    if constexpr (kReadAhead) open_stage();
#pragma unroll 1
    do {
      const uint32_t tokens = tokens_;
      const int stage = ring_.index;
#pragma unroll
      for (int first = 0; first < kDepth; first += kChunk) {
        Chunk& chunk = fragments[first / kChunk % 2];
        if constexpr (!kReadAhead) first == 0 ? open_stage() : read(first);
        with_scale_range<Decoder>(rare_, [&](auto rare) { decode<rare>(chunk, first); });
        const bool last = first + kChunk == kDepth;
        if (last) advance(steps == 1);
        if (kReadAhead && !last) read(first + kChunk);
        if (kReadAhead && last && steps > 1) open_stage();
        issue(sums[0], chunk, tokens, first);
        cute::warpgroup_wait<1>();
        if (first == 0 && previous >= 0) release(previous);
      }
      previous = stage;
    } while (--steps > 0);
    cute::warpgroup_wait<0>();
    pin(sums[0]);
    release(previous);
  }

 private:
  using Chunk = uint32_t[kChunk / 16][4];

  __device__ __forceinline__ void open_stage() {
    ring_.wait_until_full();
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      rows_[i].read_scales(memory_.scales + place_.buffer * memory_.scale_words + (row_ + 8 * i) * place_.kWords,
                           skipped_ + place_.step * place_.kStepBytes);
    }
    read(0);
    rare_ = Decoder::kHasRareScales && __any_sync(~0u, rows_[0].has_rare_scale() | rows_[1].has_rare_scale());
  }

  __device__ __forceinline__ void advance(bool ends_tile) {
    ring_.advance();
    tokens_ += ring_.last_move() * (memory_.bytes >> 4);
    place_.advance(ring_.stages, ends_tile);
  }

  __device__ __forceinline__ void read(int first) {
    const int at = ring_.index * memory_.bytes + Decoder::start(row_);
#pragma unroll
    for (int j = 0; j < kChunk / 8; ++j) {
      Decoder::read(bits_[j], memory_.tall + j % 2 * 8 * Config::kRowBytesB, at, first + j / 2 * 16);
    }
  }

  template <bool RareScales>
  __device__ __forceinline__ void decode(Chunk& chunk, int first) {
#pragma unroll
    for (int j = 0; j < kChunk / 8; ++j) {
      rows_[j % 2].template decode<RareScales>(bits_[j], first + j / 2 * 16);
      chunk[j / 2][j % 2] = bits_[j][0];
      chunk[j / 2][j % 2 + 2] = bits_[j][1];
    }
  }

  __device__ __forceinline__ void issue(float (&sums)[kWidth / 2], Chunk& chunk, uint32_t tokens, int first) const {
#pragma unroll
    for (int j = 0; j < kChunk / 16; ++j) pin(chunk[j]);
    cute::warpgroup_arrive();
#pragma unroll
    for (int j = 0; j < kChunk / 16; ++j) {
      const int k = first + 16 * j;
      Mma::from_registers(sums, chunk[j], tokens + (k / kLine * kWidth * kLineBytes + k % kLine * 2) / 16);
    }
    cute::warpgroup_commit_batch();
  }

  StageMemory memory_;
  Ring ring_;
  ScaleRing<Config> place_;
  int row_;
  uint32_t tokens_, skipped_;
  Decoder rows_[2];
  uint32_t bits_[kChunk / 8][2];  // Of the next chunk: for each 16 elements, the first row and then the second.
  bool rare_;
};

}  // namespace hilt::gemm
