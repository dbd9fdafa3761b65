// Tiles in shared memory, and the ring of stages through which cp.async feeds them to the tensor cores.
//
// A tile is a panel of lines of 128 bytes, whose 16-byte chunks are swizzled by the line's number. Every thread both
// loads and multiplies; several blocks on a multiprocessor hide each other's barriers.
#pragma once

#include "kernels/sparse/elements.cuh"

namespace hilt::sparse {

constexpr int kLineBytes = 128;

// Which way the summed dimension runs in a tile.
enum class Depth {
  AlongLines,  // Row products: a line holds one row's channels.
  AcrossLines  // Pair products: a line is one term of the sum, and wide tiles are several panels.
};

// Defined by each family: multiplies tiles of M x N with 2 * M threads.
template <Family F, DType D, int M, int N, Depth Layout, int Lines>
struct TileMath;

__device__ __forceinline__ uint8_t* dynamic_shared() {
  extern __shared__ __align__(1024) uint8_t shared[];
  return shared;
}

__device__ __forceinline__ uint32_t swizzled(int line, int chunk) {
  return line * kLineBytes + (chunk ^ line % 8) * 16;
}

// Copies 16 bytes, or writes zeros without reading.
__device__ __forceinline__ void copy_chunk(uint32_t to, const void* from, bool present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(present ? 16 : 0) : "memory");
}

__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// What a stage's loader tells the multiplication.
enum StageFlags : uint32_t {
  kFilled = 1,    // The sum has not ended.
  kNeeded = 2,    // This warp has rows in it.
  kFullDepth = 4  // Both halves of its depth hold data.
};

template <int Stages, int StageBytes>
struct Ring {
  static constexpr int kAhead = Stages - 1, kBytes = Stages * StageBytes;

  uint32_t base = __cvta_generic_to_shared(dynamic_shared());
  uint32_t flags = 0;  // Four bits for each stage in flight, oldest lowest.

  // load(address) starts the next step's copies and returns its StageFlags.
  template <class Load>
  __device__ __forceinline__ void fill(Load& load) {
#pragma unroll 1
    for (int stage = 0; stage < kAhead; ++stage) {
      flags |= load(base + stage * StageBytes) << 4 * stage;
      asm volatile("cp.async.commit_group;" ::: "memory");
    }
  }

  template <class Math, class Load>
  __device__ __forceinline__ void drain(Math& math, Load& load) {
#pragma unroll 1
    for (int read = 0, write = kAhead; __any_sync(kAllLanes, flags & kFilled);) {
      asm volatile("cp.async.wait_group %0;" ::"n"(kAhead - 1) : "memory");
      Math::publish();
      __syncthreads();
      const uint32_t now = flags;
      const auto multiply = [&] { math.multiply(base + read * StageBytes, now & kNeeded, now & kFullDepth); };
      if constexpr (Math::kAsynchronous) multiply();
      flags = flags >> 4 | load(base + write * StageBytes) << 4 * (kAhead - 1);
      asm volatile("cp.async.commit_group;" ::: "memory");
      if constexpr (!Math::kAsynchronous) multiply();
      if constexpr (Math::kAsynchronous) math.wait();
      if (++read == Stages) read = 0;
      if (++write == Stages) write = 0;
    }
  }
};

}  // namespace hilt::sparse
