// The Hopper loop over K for 16-bit tokens and quantized weights.
//
// Each warpgroup decodes its 64 rows of weights into registers, which wgmma multiplies by the tokens in shared memory.
// Two sets of registers take turns, so that one chunk is decoded while the one before is multiplied.
#pragma once

#include "kernels/gemm/decode.cuh"
#include "kernels/gemm/sm90_mainloop.cuh"

namespace hilt::gemm {

template <class Config>
class DecodingLoop {
  static constexpr int kDepth = Config::kDepth, kWidth = Config::kTileM;
  static constexpr int kLine = kLineBytes / 2;  // Elements of K in one of a stage's tiles of tokens.
  static constexpr int kChunk = Config::kTileN > 64 ? 32 : std::min(kDepth / 2, kLine);
  static constexpr int kWords = scale_words(Config::kBlocks, kDepth);
  using Mma = Wgmma<Config::kA, Config::kA, kWidth>;

 public:
  using Decoder = RowDecoder<Config, kDepth>;
  using Sums = float[1][kWidth / 2];

  __device__ DecodingLoop(const StageMemory& memory, Ring ring, int warp)
      : memory_(memory), ring_(ring), row_(16 * warp + threadIdx.x % 32 / 4) {
    tokens_ = wgmma_address(memory.wide);
  }

  // Byte scales lie in shared memory as they did in their words of global memory, so the loop must know their source.
  __device__ __forceinline__ void start(const Tile<1>& tile, int first_step) {
    step_ = first_step;
#pragma unroll
    for (int i = 0; i < 2; ++i) sources_[i] = reinterpret_cast<uintptr_t>(tile.weight_scales(row_ + 8 * i));
  }

  // `release(stage)` is called when this warp has finished reading a stage.
  template <class Release>
  __device__ __forceinline__ void multiply(Sums& sums, int steps, Release release) {
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) sums[0][i] = 0;
    pin(sums[0]);
    Chunk fragments[2];
    int previous = -1;
    open_stage();
#pragma unroll 1
    do {
      const uint32_t tokens = tokens_;
      const int stage = ring_.index;
#pragma unroll
      for (int first = 0; first < kDepth; first += kChunk) {
        Chunk& chunk = fragments[first / kChunk % 2];
        with_scale_range<Decoder>(rare_, [&](auto rare) { decode<rare>(chunk, first); });
        // The next chunk is read before this one's products start, because loads would otherwise queue behind them.
        if (first + kChunk < kDepth) {
          read(first + kChunk);
        } else {
          advance();
          if (steps > 1) open_stage();
        }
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
      rows_[i].read_scales(memory_.scales + ring_.index * memory_.scale_words + (row_ + 8 * i) * kWords,
                           sources_[i] + step_ * kDepth / block_length(Config::kBlocks));
    }
    read(0);
    rare_ = any_rare_scale(rows_);
  }

  __device__ __forceinline__ void advance() {
    ring_.advance();
    tokens_ += ring_.last_move() * (memory_.bytes >> 4);
    ++step_;
  }

  __device__ __forceinline__ void read(int first) {
    const int at = ring_.index * memory_.bytes + Decoder::start(row_, 0);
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
  int row_, step_;
  uint32_t tokens_, sources_[2];
  Decoder rows_[2];
  uint32_t bits_[kChunk / 8][2];  // Of the next chunk: for each 16 elements, the first row and then the second.
  bool rare_;
};

}  // namespace hilt::gemm
