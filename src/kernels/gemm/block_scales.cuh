// Copies block scales into shared memory beside the operands, four bytes at a time.
//
// Unlike TMA, this takes scales as they are stored: fp32 ones with any strides, and byte ones with any row length.
#pragma once

#include "kernels/gemm/op.hpp"

namespace hilt::gemm {

// Copies `Bytes` bytes, of which only the first `valid` are read; the rest become zero.
template <int Bytes>
__device__ __forceinline__ void copy_async(void* to, const void* from, int valid) {
  const uint32_t target = __cvta_generic_to_shared(to);
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(from), "r"(valid) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(target), "l"(from), "n"(Bytes), "r"(valid)
                 : "memory");
  }
}

__device__ __forceinline__ void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// This is safe while another kernel may still be writing the line.
__device__ __forceinline__ void prefetch_to_l2(const void* line) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
}

// Fills uint32_t[Rows][kWords] for each step. Scales past K are zero.
template <Blocks Scales, int Depth, int Rows, int Threads>
class ScaleCopier {
 public:
  static constexpr int kWords = scale_words(Scales, Depth);

  // `line(row)` is the address of the row's first scale.
  template <class Line>
  __device__ __forceinline__ ScaleCopier(const BlockScales& scales, int k, int thread, Line line)
      : block_stride_(scales.block_stride), blocks_(ceil_div(k, block_length(Scales))), thread_(thread) {
#pragma unroll
    for (int i = 0; i < kTurns; ++i) lines_[i] = line(min(item(i) / kWords, Rows - 1));
  }

  __device__ __forceinline__ void copy(uint32_t* to, int step) const { copy_from(to, step * Depth); }

  __device__ __forceinline__ void copy_from(uint32_t* to, int k) const {
    const int first = k / block_length(Scales);
    if (has_byte_scales(Scales) && first + 4 * kWords <= blocks_) {
#pragma unroll
      for (int i = 0; i < kTurns && item(i) < Rows * kWords; ++i) {
        const uintptr_t inside = reinterpret_cast<uintptr_t>(lines_[i]) + first + item(i) % kWords * 4;
        copy_async<4>(to + item(i), reinterpret_cast<const void*>(inside / 4 * 4), 4);
      }
    } else {
      copy_within_row(to, first);
    }
  }

  __device__ __forceinline__ void prefetch(int k) const {
#pragma unroll
    for (const uint8_t* line : lines_) {
      prefetch_to_l2(line + k / block_length(Scales) * block_stride_);
    }
  }

 private:
  static constexpr int kTurns = ceil_div(Rows * kWords, Threads);

  static __device__ __forceinline__ int misalignment(const uint8_t* at) { return reinterpret_cast<uintptr_t>(at) % 4; }
  __device__ __forceinline__ int item(int turn) const { return turn * Threads + thread_; }

  __device__ __forceinline__ void copy_within_row(uint32_t* to, int first) const {
#pragma unroll
    for (int i = 0; i < kTurns; ++i) {
      if (item(i) >= Rows * kWords) break;
      const int word = item(i) % kWords;
      if constexpr (has_byte_scales(Scales)) {
        const int at = first + 4 * word - misalignment(lines_[i] + first), valid = max(0, min(4, blocks_ - at));
        copy_async<4>(to + item(i), lines_[i] + (valid ? at : -misalignment(lines_[i])), valid);
      } else {
        const bool valid = first + word < blocks_;
        copy_async<4>(to + item(i), lines_[i] + (valid ? first + word : 0) * block_stride_, valid ? 4 : 0);
      }
    }
  }

  const uint8_t* lines_[kTurns];
  int64_t block_stride_;
  int blocks_, thread_;
};

// A step's place in a Split kernel's ring of scales. There are as many buffers as stages, and each serves kSteps steps
// of one tile, so a buffer is free by the time that the stage of its first step is.
template <class Config>
struct ScaleRing {
  static constexpr int kDepth = Config::traits(Schedule::Split).scale_depth(), kSteps = kDepth / Config::kDepth;
  static constexpr int kWords = scale_words(Config::kBlocks, kDepth), kStepBytes = 16 / kSteps;

  int buffer = 0, step = 0;

  __device__ __forceinline__ void advance(int stages, bool ends_tile) {
    if (kSteps == 1 || ++step == kSteps || ends_tile) {
      step = 0;
      if (++buffer == stages) buffer = 0;
    }
  }
};

}  // namespace hilt::gemm
