// The Hopper loop over K for a few 16-bit tokens and quantized weights, where decoding is the limit.
//
// wgmma fixes the order of K, but mma.sync allows the one that is cheapest to decode. So that warps do not all load the
// same tokens, each takes one slice of a stage's K for several warps' rows. They exchange their sums at the end.
#pragma once

#include "kernels/gemm/sm90_mainloop.cuh"

#include "kernels/gemm/block_scales.cuh"
#include "kernels/gemm/run_product.cuh"

namespace hilt::gemm {

template <class Config>
class SlicedLoop {
  static constexpr int kTokens = Config::kTileM, kPatches = kTokens / 8;
  static constexpr int kSlices = Config::kDepth / kRunsDepth, kThreads = 2 * Config::kTileN;
  using Product = RunProduct<Config, kTokens, 16 * kSlices, ScaleRing<Config>::kDepth>;
  using Exchange = float4[kThreads / 32][kSlices][kPatches][32];

 public:
  using Sums = float[1][kTokens / 2];

  __device__ SlicedLoop(const StageMemory& memory, Ring ring, int warp) : memory_(memory), ring_(ring), warp_(warp) {}

  __device__ __forceinline__ void start(const Tile<1>& tile, int first_step) {
    product_ = Product(tile, warp_ / kSlices * kSlices * 16);
    first_step_ = first_step;
  }

  // `release(stage)` is called when this warp has finished reading a stage. The block must have no further tile.
  template <class Release>
  __device__ __forceinline__ void multiply(Sums& sums, int steps, Release release) {
    const int slice = warp_ % kSlices;
    ScaleRing<Config> place;
#pragma unroll 1
    do {
      ring_.wait_until_full();
      const int offset = ring_.index * memory_.bytes;
      const auto* scales = reinterpret_cast<const uint8_t*>(memory_.scales + place.buffer * memory_.scale_words);
      product_.template add<kLineBytes>(memory_.wide + offset + slice * kTokens * kLineBytes, 0, memory_.tall + offset,
                                        slice * kRunsDepth, scales + place.step * place.kStepBytes, first_step_);
      // A barrier's arrival does not wait for loads, so without this TMA could overwrite what they have yet to read.
      cutlass::arch::fence_view_async_shared();
      __syncwarp();
      release(ring_.index);
      ring_.advance();
      place.advance(ring_.stages, false);
    } while (--steps > 0);
    exchange(sums[0], slice);
  }

 private:
  // Through the stages' memory, which is free by now.
  __device__ __forceinline__ void exchange(float (&sums)[kTokens / 2], int slice) const {
    static_assert(sizeof(Exchange) <= SplitMemory(Config::traits(Schedule::Split), {.stages = 2}).scales_offset);
    Exchange& parts = *reinterpret_cast<Exchange*>(const_cast<uint8_t*>(memory_.wide));
    const int lane = threadIdx.x % 32;
    sync_threads(1, kThreads);
#pragma unroll
    for (int i = 0; i < kSlices * kPatches; ++i) {
      const float* patch = product_.sums[i / kPatches][i % kPatches];
      parts[warp_][i / kPatches][i % kPatches][lane] = {patch[0], patch[1], patch[2], patch[3]};
    }
    sync_threads(1, kThreads);
#pragma unroll
    for (int i = 0; i < kSlices * kPatches; ++i) {
      const float4 part = parts[warp_ - slice + i / kPatches][slice][i % kPatches][lane];
      const float values[] = {part.x, part.y, part.z, part.w};
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        float& sum = sums[i % kPatches * 4 + e];
        sum = i < kPatches ? values[e] : sum + values[e];
      }
    }
  }

  StageMemory memory_;
  Ring ring_;
  Product product_;
  int warp_, first_step_;
};

}  // namespace hilt::gemm
