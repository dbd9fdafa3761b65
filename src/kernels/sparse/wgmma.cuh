// Tile products on wgmma, for 16-bit types. A warpgroup takes 64 rows and every column.
#pragma once

// CUTLASS's configuration comes first: the CuTe header below relies on it.
#include <cutlass/numeric_types.h>

#include <cute/arch/mma_sm90.hpp>
#include <utility>

#include "kernels/sparse/pairs_tiled.cuh"
#include "kernels/sparse/rows_tiled.cuh"

namespace hilt::sparse {

// The sums of 64 rows, laid out as mma.sync's are.
template <DType D, int N, Depth Layout, int Lines>
struct Wgmma {
  static constexpr bool kAlong = Layout == Depth::AlongLines;
  static constexpr int kPanelBytes = (kAlong ? 64 : Lines) * kLineBytes;
  static constexpr int kSteps = (kAlong ? 64 : Lines) / 16, kStepBytes = kAlong ? 32 : 16 * kLineBytes;
  using Sums = float[N / 2];

  // Makes finished copies visible to wgmma.
  static __device__ __forceinline__ void publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

  // Stops the compiler from moving work on the sums across an asynchronous instruction.
  static __device__ __forceinline__ void pin(Sums& sums) {
#pragma unroll
    for (float& sum : sums) cute::warpgroup_fence_operand(sum);
  }

  // A tile's start and the step between its panels. Adding 1 moves it by 16 bytes.
  static __device__ __forceinline__ uint32_t describe(uint32_t address) {
    return address % 0x40000 / 16 + (kPanelBytes / 16 << 16);
  }

  // Issues the products for all or half of a stage's depth. Every lane must provably get here, as after a branch on a
  // shuffle's result; otherwise the compiler waits for each product in turn.
  template <bool FullDepth>
  static __device__ __forceinline__ void issue(Sums& sums, uint32_t left, uint32_t right) {
#pragma unroll
    for (int step = 0; step < (FullDepth ? kSteps : kSteps / 2); ++step) {
      product(sums, left + step * kStepBytes / 16, right + step * kStepBytes / 16, std::make_index_sequence<N / 2>{});
    }
  }

 private:
  static constexpr auto kMajor = kAlong ? cute::SM90::GMMA::Major::K : cute::SM90::GMMA::Major::MN;
  using Operand = std::conditional_t<D == DType::F16, cutlass::half_t, cutlass::bfloat16_t>;
  using Shape = cute::Shape<cute::_64, cute::Int<N>, cute::_16>;
  using Atom = decltype(cute::SM90::GMMA::ss_op_selector<Operand, Operand, float, Shape, kMajor, kMajor>());

  template <size_t... I>
  static __device__ __forceinline__ void product(Sums& sums, uint32_t left, uint32_t right, std::index_sequence<I...>) {
    // The step between groups of eight lines, and the 128-byte swizzle.
    constexpr uint64_t kHigh = uint64_t{8 * kLineBytes / 16} << 32 | uint64_t{1} << 62;
    Atom::fma(kHigh | left, kHigh | right, sums[I]...);
  }
};

template <DType D, int M, int N, Depth Layout, int Lines>
struct TileMath<Family::Sm90, D, M, N, Layout, Lines> : Wgmma<D, N, Layout, Lines> {
  using Base = Wgmma<D, N, Layout, Lines>;
  static constexpr bool kAsynchronous = true;
  static constexpr int kGroupRows = 64;
  static constexpr int kBlocks = 1, kCols = N;

  float sums[kBlocks][kCols / 2] = {};

  __device__ __forceinline__ explicit TileMath(bool /*tf32*/) {}

  static __device__ __forceinline__ int first_row() { return threadIdx.x / 32 * 16; }
  static __device__ __forceinline__ int first_col() { return 0; }

  __device__ __forceinline__ void multiply(uint32_t stage, bool needed, bool full_depth) {
    const uint32_t uniform = __shfl_sync(kAllLanes, threadIdx.x / 128 * 4 + 2 * needed + full_depth, 0);
    if (Base::kAlong && !(uniform & 2)) return;
    const uint32_t left = Base::describe(stage + uniform / 4 * Base::kPanelBytes),
                   right = Base::describe(stage + M / 64 * Base::kPanelBytes);
    const auto start = [&](auto full_depth) {
      cute::warpgroup_arrive();
      Base::template issue<full_depth.value>(sums[0], left, right);
      cute::warpgroup_commit_batch();
    };
    if (!Base::kAlong || uniform & 1) {
      start(std::true_type{});
    } else {
      start(std::false_type{});
    }
  }

  __device__ __forceinline__ void wait() {
    cute::warpgroup_wait<0>();
    Base::pin(sums[0]);
  }
};

}  // namespace hilt::sparse
