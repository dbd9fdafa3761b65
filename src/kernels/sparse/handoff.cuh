// How the blocks of a persistent Hopper kernel get their work, and how its warps pass data on.
#pragma once

#include "kernels/sparse/wgmma.cuh"

// This relies on the configuration that the header above brings.
#include <cutlass/arch/barrier.h>

namespace hilt::sparse {

// Hands out tiles, whose costs differ too much for a fixed schedule. It counts in memory that nobody has cleared, to
// save a launch: the first block stamps the word, and the last draw wipes it. The stamp is NaN in every float type.
struct Tickets {
  static constexpr int kCountBits = 26;
  static constexpr unsigned long long kStamp = 0xfff5ffa3fcull << 24;

  unsigned long long* word;
  int tiles;

  __device__ __forceinline__ Tickets(unsigned long long* word, int tiles) : word(word), tiles(tiles) {
    if (tiles > gridDim.x && blockIdx.x == 0 && lane_index() == 0) atomicExch(word, kStamp);
  }

  // A block starts on the tile of its own number, and draws once after each tile. So there are `tiles` draws.
  __device__ __forceinline__ int draw() const {
    if (tiles <= gridDim.x) return tiles;
    unsigned long long count = 0;
    if (lane_index() == 0) {
      while ((count = atomicAdd(word, 1) - kStamp) >> kCountBits) {
      }
      if (count == tiles - 1) atomicExch(word, 0);
    }
    return gridDim.x + __shfl_sync(kAllLanes, int(count), 0);
  }
};

// The barriers of a ring of slots in shared memory.
template <int Slots>
struct Handoff {
  cutlass::arch::ClusterTransactionBarrier full[Slots], empty[Slots];

  __device__ __forceinline__ void init(int writers, int readers) {
    if (threadIdx.x >= Slots) return;
    full[threadIdx.x].init(writers);
    empty[threadIdx.x].init(readers);
  }
};

// A warp's place in a ring. Its lanes make every call together.
template <int Slots>
struct Cursor {
  Handoff<Slots>& ring;
  int slot = 0;
  uint32_t phase = 0;

  __device__ __forceinline__ explicit Cursor(Handoff<Slots>& ring) : ring(ring) {}

  __device__ __forceinline__ uint64_t* barrier() const { return reinterpret_cast<uint64_t*>(ring.full + slot); }
  __device__ __forceinline__ bool is_full() const { return ring.full[slot].test_wait(phase); }
  __device__ __forceinline__ void wait_until_full() const { ring.full[slot].wait(phase); }
  __device__ __forceinline__ void wait_until_empty() const { ring.empty[slot].wait(phase ^ 1); }

  __device__ __forceinline__ void advance() {
    if (++slot == Slots) slot = 0, phase ^= 1;
  }

  // Has one lane start a copy of this many bytes into the slot.
  template <class Copy>
  __device__ __forceinline__ void fetch(int bytes, Copy copy) {
    wait_until_empty();
    if (cute::elect_one_sync()) {
      ring.full[slot].arrive_and_expect_tx(bytes);
      copy();
    }
    advance();
  }

  // A branch around the one lane's arrival would cost the caller's loop its uniform registers.
  __device__ __forceinline__ void arrive_empty(int at, bool wanted) const {
    asm volatile(
        "{ .reg .pred elected, wanted; elect.sync _|elected, 0xffffffff; setp.ne.and.b32 wanted, %1, 0, elected;\n"
        "@wanted mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(uint32_t(__cvta_generic_to_shared(ring.empty + at))),
        "r"(int(wanted))
        : "memory");
  }

  // For a slot that lanes have read themselves: each counts as a reader.
  __device__ __forceinline__ void release() {
    ring.empty[slot].arrive();
    advance();
  }
};

// Tells the compiler that a value is the same in every lane.
template <class T>
__device__ __forceinline__ T uniform(T value) {
  return __shfl_sync(kAllLanes, value, 0);
}

}  // namespace hilt::sparse
