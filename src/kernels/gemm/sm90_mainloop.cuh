// The loop over K that both Hopper kernels share: TMA fills a ring of stages, and warpgroups multiply them.
//
// A stage holds kPromotionDepth bytes of K for a "tall" operand, which wgmma takes 64 rows at a time, and then for a
// "wide" one. FP8 wgmma keeps only about 14 bits of its sums, so each stage's product is added to fp32 registers.
#pragma once

#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED

// CUTLASS's configuration comes first: the CuTe headers below rely on it.
#include <cutlass/arch/barrier.h>
#include <cutlass/float8.h>

#include <cute/arch/copy_sm90.hpp>
#include <cute/arch/mma_sm90.hpp>
#include <utility>

#include "kernels/common/launch.cuh"
#include "kernels/common/tma.cuh"
#include "kernels/gemm/epilogue.cuh"

namespace hilt::gemm {

using Barrier = cutlass::arch::ClusterTransactionBarrier;
using CacheHint = cute::TMA::CacheHintSm90;

template <DType D>
using CutlassFp8 = std::conditional_t<D == DType::E4M3, cutlass::float_e4m3_t, cutlass::float_e5m2_t>;

inline cudaError_t encode_operand(CUtensorMap& map, Operand operand, int rows, int k, int box_rows) {
  return encode_tensor_map(map, {operand.data, 1, rows, k, operand.stride}, box_rows, kPromotionDepth);
}

// TMA is slow to fill rows that do not exist, so the last tile moves back over its neighbour, and the tile of a shorter
// operand is loaded only in part. The stale rows that this leaves only affect outputs that do not exist.
__host__ __device__ inline int rows_loaded(int rows, int tile) { return rows < tile ? rows : tile; }
__device__ __forceinline__ int moved_inside(int first, int rows, int tile) { return max(0, min(first, rows - tile)); }

// One thread's position in the ring. A stage is full when its bytes have arrived, and empty when every consumer warp
// that reads them, in every block that receives them, has finished.
struct Ring {
  Barrier* full;
  Barrier* empty;
  int stages;
  int index = 0;
  uint32_t phase = 0;

  __device__ __forceinline__ void init(int consumer_warps) const {
    for (int stage = threadIdx.x; stage < stages; stage += blockDim.x) {
      full[stage].init(1);
      empty[stage].init(consumer_warps);
    }
  }

  // Waits for the stage to be free, and returns the barrier that its loads report to.
  __device__ __forceinline__ uint64_t* acquire(int bytes) const {
    empty[index].wait(phase ^ 1);
    full[index].arrive_and_expect_tx(bytes);
    return reinterpret_cast<uint64_t*>(full + index);
  }

  __device__ __forceinline__ void advance() {
    if (++index == stages) {
      index = 0;
      phase ^= 1;
    }
  }
};

// How a warpgroup moves the tensor cores' sums to fp32.
enum class Promotion {
  InTurn,      // It waits for each product and adds it, while other warpgroups keep the tensor cores busy.
  Overlapped,  // It adds one product while the next is running, for which it needs a second set of registers.
  Never        // Fast accumulation.
};

// Each warpgroup owns 64 * Blocks tall rows and the whole width.
template <DType Tall, DType Wide, int Blocks, int Width, Promotion Mode>
class Mainloop {
 public:
  static constexpr int kBlockBytes = 64 * kPromotionDepth;

  // Element 4 * j + e lies at row lane / 4 + 8 * (e / 2) of the warp's 16, and column 8 * j + 2 * (lane % 4) + e % 2.
  using Block = float[Width / 2];
  using Sums = Block[Blocks];

  // `tall` and `wide` are the first stage's tiles.
  __device__ Mainloop(const uint8_t* tall, const uint8_t* wide, int stage_bytes, Ring ring, int warpgroup)
      : ring_(ring), stage_units_(stage_bytes >> 4) {
    tall_ = cute::cast_smem_ptr_to_uint(tall + warpgroup * Blocks * kBlockBytes) % kAddressRange >> 4;
    wide_ = cute::cast_smem_ptr_to_uint(wide) % kAddressRange >> 4;
  }

  // `release(stage)` is called when this warp has finished reading a stage.
  template <class Release>
  __device__ __forceinline__ void multiply(Sums& sums, int steps, Release release) {
#pragma unroll
    for (Block& block : sums) {
#pragma unroll
      for (float& sum : block) sum = 0;
    }
    if constexpr (Mode == Promotion::InTurn) in_turn(sums, steps, release);
    if constexpr (Mode == Promotion::Overlapped) overlapped(sums, steps, release);
    if constexpr (Mode == Promotion::Never) unpromoted(sums, steps, release);
  }

 private:
  static constexpr uint32_t kAddressRange = 1 << 18;

  // Everything that the next product needs is prepared while this one runs, so that only the additions separate them.
  template <class Release>
  __device__ __forceinline__ void in_turn(Sums& sums, int steps, Release release) {
    bool arrived = false;
#pragma unroll 1
    for (int left = steps; left > 0; --left) {
      if (!arrived) wait_for_stage();
      const int stage = ring_.index;
#pragma unroll
      for (int block = 0; block < Blocks; ++block) {
        Block partial;
        issue(partial, block, false);
        if (block == Blocks - 1) {
          advance();
          arrived = ring_.full[ring_.index].test_wait(ring_.phase);
        }
        cute::warpgroup_wait<0>();
        if (block == Blocks - 1) release(stage);
        promote(sums[block], partial);
      }
    }
  }

  template <class Release>
  __device__ __forceinline__ void overlapped(Sums& sums, int steps, Release release) {
    static_assert(Blocks == 1);
    Block even, odd;
    const auto start = [&](Block& partial) {
      const int stage = ring_.index;
      wait_for_stage();
      issue(partial, 0, false);
      advance();
      return stage;
    };
    const auto finish = [&]<int Pending>(Block& partial, int stage, cute::Int<Pending>) {
      cute::warpgroup_wait<Pending>();
      release(stage);
      promote(sums[0], partial);
    };
    // ptxas serializes products that are in flight across a loop's back edge, so each pass drains at its end.
    constexpr int kPass = 4;
    int left = steps;
#pragma unroll 1
    for (; left >= kPass; left -= kPass) {
      const int first = start(even), second = start(odd);
      finish(even, first, cute::_1{});
      const int third = start(even);
      finish(odd, second, cute::_1{});
      const int fourth = start(odd);
      finish(even, third, cute::_1{});
      finish(odd, fourth, cute::_0{});
    }
    in_turn(sums, left, release);
  }

  template <class Release>
  __device__ __forceinline__ void unpromoted(Sums& sums, int steps, Release release) {
    static_assert(Blocks == 1);
    int previous = -1;
#pragma unroll 1
    for (int left = steps; left > 0; --left) {
      wait_for_stage();
      issue(sums[0], 0, true);
      cute::warpgroup_wait<1>();
      if (previous >= 0) release(previous);
      previous = ring_.index;
      advance();
    }
    cute::warpgroup_wait<0>();
    pin(sums[0]);
    release(previous);
  }

  __device__ __forceinline__ void wait_for_stage() const { ring_.full[ring_.index].wait(ring_.phase); }

  __device__ __forceinline__ void advance() {
    ring_.advance();
    const int step = (ring_.index == 0 ? 1 - ring_.stages : 1) * stage_units_;
    tall_ += step;
    wide_ += step;
  }

  // Rows of 128 swizzled bytes, in groups of eight, at an address in units of 16 bytes.
  static __device__ __forceinline__ uint64_t describe(uint32_t address) {
    cute::GmmaDescriptor descriptor;
    descriptor.bitfield.stride_byte_offset_ = 8 * kPromotionDepth >> 4;
    descriptor.bitfield.layout_type_ = static_cast<uint8_t>(cute::SM90::GMMA::LayoutType::B128);
    return descriptor.desc_ | address;
  }

  // Stops the compiler from moving work on these registers across an asynchronous instruction.
  static __device__ __forceinline__ void pin(Block& registers) {
#pragma unroll
    for (float& value : registers) cute::warpgroup_fence_operand(value);
  }

  static __device__ __forceinline__ void promote(Block& sums, Block& partial) {
    pin(partial);
#pragma unroll
    for (int i = 0; i < Width / 2; ++i) sums[i] += partial[i];
    pin(sums);
  }

  template <size_t... I>
  static __device__ __forceinline__ void wgmma(Block& d, uint32_t tall, uint32_t wide, bool accumulate,
                                               std::index_sequence<I...>) {
    namespace gmma = cute::SM90::GMMA;
    using Shape = cute::Shape<cute::_64, cute::Int<Width>, cute::_32>;
    using Atom = decltype(gmma::ss_op_selector<CutlassFp8<Tall>, CutlassFp8<Wide>, float, Shape>());
    Atom::fma(describe(tall), describe(wide), d[I]..., accumulate ? gmma::ScaleOut::One : gmma::ScaleOut::Zero);
  }

  __device__ __forceinline__ void issue(Block& d, int block, bool accumulate) const {
    if (accumulate) pin(d);
    cute::warpgroup_arrive();
#pragma unroll
    for (int k = 0; k < kPromotionDepth; k += 32) {
      wgmma(d, tall_ + (block * kBlockBytes + k) / 16, wide_ + k / 16, accumulate || k > 0,
            std::make_index_sequence<Width / 2>{});
    }
    cute::warpgroup_commit_batch();
  }

  Ring ring_;
  int stage_units_;
  uint32_t tall_, wide_;  // Of the present stage.
};

}  // namespace hilt::gemm
