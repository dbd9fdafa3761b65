// What the Hopper kernels share: a ring of stages that TMA fills, and the wgmma instructions that read them.
#pragma once

#define CUTE_SM90_EXTENDED_MMA_SHAPES_ENABLED

// CUTLASS's configuration comes first: the CuTe headers below rely on it.
#include <cutlass/arch/barrier.h>
#include <cutlass/arch/reg_reconfig.h>
#include <cutlass/numeric_types.h>

#include <cute/arch/cluster_sm90.hpp>
#include <cute/arch/copy_sm90.hpp>
#include <cute/arch/mma_sm90.hpp>
#include <tuple>
#include <utility>

#include "kernels/common/launch.cuh"
#include "kernels/common/tma.cuh"
#include "kernels/gemm/op.hpp"

namespace hilt::gemm {

using Barrier = cutlass::arch::ClusterTransactionBarrier;
constexpr auto kEvictNormal = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_NORMAL);
constexpr auto kEvictFirst = static_cast<uint64_t>(cute::TMA::CacheHintSm90::EVICT_FIRST);

constexpr int kLineBytes = 128;  // Of a row in a tile that wgmma reads. One instruction takes 32 of them.

// TMA is slow to fill rows that do not exist, so the last tile moves back over its neighbour, and the tile of a shorter
// operand is loaded only in part. The stale rows that this leaves only affect outputs that do not exist.
constexpr int rows_loaded(int rows, int tile) { return rows < tile ? rows : tile; }
__device__ __forceinline__ int moved_inside(int first, int rows, int tile) { return max(0, min(first, rows - tile)); }

// The rows of a transposed operand are loaded in whole panels.
constexpr int rows_loaded(const Operand& operand, int rows, int tile, int panel_side) {
  return round_up(rows_loaded(rows, tile), operand.transposed ? panel_side : 1);
}

// An operand of `rows` x K as it lies in memory.
inline TmaMatrix as_stored(const Op::Args& args, const Operand& operand, DType dtype, int rows, bool layered) {
  const int64_t cols = row_bytes(dtype, args.k) / size_of(dtype);
  return {operand.data,
          size_of(dtype),
          operand.transposed ? cols : rows,
          operand.transposed ? rows : cols,
          operand.stride,
          0,
          layered ? args.batch : 0,
          operand.batch_stride};
}

// No more blocks than the waves need: equal waves stay in step, so they share more of L2 and draw less power.
inline int64_t in_equal_waves(int64_t work, int slots) { return ceil_div(work, ceil_div(work, slots)); }

// One thread's position in the ring. A stage is full when its operands and scales have arrived, and empty when every
// consumer warp that reads them, in every block that receives them, has finished. One lane speaks for a warp's wgmma,
// but each lane that reads scales arrives for itself.
struct Ring {
  Barrier* full;
  Barrier* empty;
  int stages;
  int index = 0;
  uint32_t phase = 0;

  // The lanes of a warp would take turns, so each stage gets a warp.
  __device__ __forceinline__ void init(int scale_threads, int releases) const {
    if (!cute::elect_one_sync()) return;
    for (int stage = threadIdx.x / 32; stage < stages; stage += blockDim.x / 32) {
      full[stage].init(1 + scale_threads);
      empty[stage].init(releases);
    }
  }

  __device__ __forceinline__ void wait_until_empty() const { empty[index].wait(phase ^ 1); }
  __device__ __forceinline__ void wait_until_full() const { full[index].wait(phase); }

  // Waits for the stage to be free, and returns the barrier that its TMA loads report to.
  __device__ __forceinline__ uint64_t* acquire(int bytes) const {
    wait_until_empty();
    full[index].arrive_and_expect_tx(bytes);
    return reinterpret_cast<uint64_t*>(full + index);
  }

  // Reports this thread's cp.async copies to the stage, once they have landed.
  __device__ __forceinline__ void report_copies() const {
    cutlass::arch::cpasync_barrier_arrive_noinc(reinterpret_cast<uint64_t*>(full + index));
  }

  __device__ __forceinline__ void advance() {
    if (++index == stages) {
      index = 0;
      phase ^= 1;
    }
  }

  // How many stages the last advance moved forward.
  __device__ __forceinline__ int last_move() const { return index == 0 ? 1 - stages : 1; }
};

// Among the `threads` of a block that name this barrier. __syncthreads has number 0.
__device__ __forceinline__ void sync_threads(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// In units of 16 bytes, as a wgmma descriptor holds it.
__device__ __forceinline__ uint32_t wgmma_address(const uint8_t* tile) {
  return cute::cast_smem_ptr_to_uint(tile) % (1 << 18) >> 4;
}

// Stops the compiler from moving work on these registers across an asynchronous instruction.
template <class T, int N>
__device__ __forceinline__ void pin(T (&registers)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) cute::warpgroup_fence_operand(registers[i]);
}

template <DType D>
using CutlassType = std::tuple_element_t<D == DType::I8 ? 5 : static_cast<int>(D),
                                         std::tuple<cutlass::float_e4m3_t, cutlass::float_e5m2_t, cutlass::bfloat16_t,
                                                    cutlass::half_t, cutlass::tfloat32_t, int8_t>>;

// Multiplies 64 "tall" rows by Width "wide" ones, over 32 bytes of each. In the sums, element 4 * j + e lies at row
// lane / 4 + 8 * (e / 2) of the warp's 16, and column 8 * j + 2 * (lane % 4) + e % 2.
template <DType Tall, DType Wide, int Width>
class Wgmma {
  static constexpr bool kIntegers = Tall == DType::I8;
  using Shape = cute::Shape<cute::_64, cute::Int<Width>, cute::Int<32 / size_of(Tall)>>;
  static constexpr int kPanelBytes = kLineBytes / size_of(Tall) * kLineBytes;
  using Accumulator = std::conditional_t<kIntegers, int32_t, float>;

 public:
  using Sums = std::conditional_t<kIntegers, uint32_t, float>[Width / 2];

  template <bool TallTransposed = false, bool WideTransposed = false>
  static __device__ __forceinline__ void from_shared(Sums& d, uint32_t tall, uint32_t wide, bool accumulate) {
    using Atom = decltype(cute::SM90::GMMA::ss_op_selector<CutlassType<Tall>, CutlassType<Wide>, Accumulator, Shape,
                                                           kMajor<TallTransposed>, kMajor<WideTransposed>>());
    call<Atom>(d, accumulate, std::make_index_sequence<Width / 2>{}, describe<TallTransposed>(tall),
               describe<WideTransposed>(wide));
  }

  static __device__ __forceinline__ void from_registers(Sums& d, const uint32_t (&tall)[4], uint32_t wide,
                                                        bool accumulate = true) {
    using Atom = decltype(cute::SM90::GMMA::rs_op_selector<CutlassType<Tall>, CutlassType<Wide>, Accumulator, Shape>());
    call<Atom>(d, accumulate, std::make_index_sequence<Width / 2>{}, tall[0], tall[1], tall[2], tall[3],
               describe(wide));
  }

 private:
  template <bool Transposed>
  static constexpr auto kMajor = Transposed ? cute::SM90::GMMA::Major::MN : cute::SM90::GMMA::Major::K;

  // Rows of kLineBytes swizzled bytes, in groups of eight.
  template <bool Transposed = false>
  static __device__ __forceinline__ uint64_t describe(uint32_t address) {
    cute::GmmaDescriptor descriptor;
    if constexpr (Transposed) descriptor.bitfield.leading_byte_offset_ = kPanelBytes >> 4;
    descriptor.bitfield.stride_byte_offset_ = 8 * kLineBytes >> 4;
    descriptor.bitfield.layout_type_ = static_cast<uint8_t>(cute::SM90::GMMA::LayoutType::B128);
    return descriptor.desc_ | address;
  }

  template <class Atom, size_t... I, class... Operands>
  static __device__ __forceinline__ void call(Sums& d, bool accumulate, std::index_sequence<I...>,
                                              Operands... operands) {
    Atom::fma(operands..., d[I]..., accumulate ? cute::SM90::GMMA::ScaleOut::One : cute::SM90::GMMA::ScaleOut::Zero);
  }
};

}  // namespace hilt::gemm
