// The Hopper loop over K for operands that wgmma reads straight from shared memory.
//
// FP8 wgmma keeps only about 14 bits of its sums, so each stage's product is added to fp32 registers. Block scales are
// applied in that same addition.
#pragma once

#include "kernels/gemm/sm90_pipeline.cuh"
#include "kernels/gemm/tile.cuh"

namespace hilt::gemm {

// How a warpgroup moves the tensor cores' sums to fp32.
enum class Promotion {
  InTurn,      // It waits for each product and adds it, while other warpgroups keep the tensor cores busy.
  Overlapped,  // It adds one product while the next is running, for which it needs a second set of registers.
  AtEnd        // Exact for integers, and in fp32 for dense operands. For FP8, this is fast accumulation.
};

// Where the first stage's data lies, and how far apart the stages are.
struct StageMemory {
  const uint8_t* tall;
  const uint8_t* wide;
  int bytes;
  const uint32_t* scales;  // One word for each tall row, then those of the wide side.
  int scale_words;
  bool tall_transposed = false, wide_transposed = false;
};

// Each warpgroup owns 64 * Parts of the Height tall rows, and the whole width.
template <DType Tall, DType Wide, Blocks Scales, int Height, int Parts, int Width, Promotion Mode>
class Mainloop {
  using Mma = Wgmma<Tall, Wide, Width>;
  using Partial = typename Mma::Sums;
  static constexpr int kPartBytes = 64 * kLineBytes;
  static constexpr bool kTransposes = size_of(Tall) == 2, kTf32 = Tall == DType::F32;

 public:
  using Part = float[Width / 2];
  using Sums = Part[Parts];
  // Columns that share a scale. A tile starts on a multiple of this.
  static constexpr int kRun = Scales != Blocks::Fp32Tile ? 1 : Width % 64 == 0 ? 64 : 16;
  static constexpr int kWideScales = Width / kRun;

  __device__ Mainloop(const StageMemory& memory, Ring ring, int warp)
      : ring_(ring),
        stage_units_(memory.bytes >> 4),
        scale_words_(memory.scale_words),
        tall_transposed_(memory.tall_transposed),
        wide_transposed_(memory.wide_transposed),
        tall_memory_(memory.tall) {
    tall_ = wgmma_address(memory.tall + warp / 4 * Parts * kPartBytes);
    wide_ = wgmma_address(memory.wide);
    scales_ = reinterpret_cast<const float*>(memory.scales);
    row_ = warp / 4 * Parts * 64 + warp % 4 * 16 + threadIdx.x % 32 / 4;
  }

  // `release(stage)` is called when this warp has finished reading a stage.
  template <class Release>
  __device__ __forceinline__ void multiply(Sums& sums, int steps, Release release) {
    if constexpr (Mode == Promotion::AtEnd) {
      // The layouts are part of the instruction, so each pair of them has its own copy of the short loop.
      with_constant<kTransposes || kTf32>(tall_transposed_, [&](auto tall) {
        with_constant<kTransposes>(wide_transposed_, [&](auto wide) { at_end<tall, wide>(sums, steps, release); });
      });
    } else {
#pragma unroll
      for (int i = 0; i < Parts * Width / 2; ++i) sums[i / (Width / 2)][i % (Width / 2)] = 0;
      if constexpr (Mode == Promotion::Overlapped) steps = overlapped(sums, steps, release);
      in_turn(sums, steps, release);
    }
  }

 private:
  static constexpr int kRuns = Scales == Blocks::Fp32Tile ? kWideScales : 1;

  struct Step {
    int stage;
    float rows[Parts][2], runs[round_up(kRuns, 2)];  // Block scales.
  };

  // For each of the thread's two rows, in each run of columns.
  struct Multipliers {
    float at[2][kRuns];

    __device__ __forceinline__ Multipliers(const Step& step, int part) {
#pragma unroll
      for (int i = 0; i < 2 * kRuns && Scales != Blocks::None; ++i) {
        at[i % 2][i / 2] = step.rows[part][i % 2] * (Scales == Blocks::Fp32Tile ? step.runs[i / 2] : 1);
      }
    }
  };

  // Waits for a stage. Its scales are read before its product starts, because loads would otherwise queue behind it.
  __device__ __forceinline__ Step begin() const {
    ring_.wait_until_full();
    Step step{ring_.index};
    const volatile float* scales = scales_ + step.stage * scale_words_;
#pragma unroll
    for (int i = 0; i < 2 * Parts && Scales != Blocks::None; ++i)
      step.rows[i / 2][i % 2] = scales[row_ + i / 2 * 64 + i % 2 * 8];
#pragma unroll
    for (int i = 0; i < kRuns && Scales == Blocks::Fp32Tile; i += 2) {
      asm volatile("ld.volatile.shared.v2.f32 {%0, %1}, [%2];"
                   : "=f"(step.runs[i]), "=f"(step.runs[i + 1])
                   : "r"(cute::cast_smem_ptr_to_uint(scales_ + step.stage * scale_words_ + Height + i)));
    }
    return step;
  }

  // Waiting again costs nothing, and keeps ptxas from stalling on the scales between a product's instructions.
  __device__ __forceinline__ void hold_back_scales() const {
    if constexpr (Scales != Blocks::None) ring_.wait_until_full();
  }

  // Everything that the next product needs is prepared while this one runs, so that only the additions separate them.
  // Scales may be read only after a real wait: loads would overtake a test_wait whose answer nothing branches on.
  template <class Release>
  __device__ __forceinline__ void in_turn(Sums& sums, int steps, Release release) {
    constexpr bool kScaled = Scales != Blocks::None;
    bool arrived = false;
    Step next;
    if (kScaled && steps > 0) next = begin();
#pragma unroll 1
    for (int left = steps; left > 0; --left) {
      if (!kScaled && !arrived) ring_.wait_until_full();
      const int stage = ring_.index;
#pragma unroll
      for (int part = 0; part < Parts; ++part) {
        Partial partial;
        issue(partial, part);
        Multipliers by(next, part);
        if (part == Parts - 1) {
          advance();
          if constexpr (kScaled) {
            for (auto& row : by.at) pin(row);
            if (left > 1) next = begin();
          } else {
            arrived = ring_.full[ring_.index].test_wait(ring_.phase);
          }
        }
        promote<0>(sums[part], partial, by, stage, part == Parts - 1, release);
      }
    }
  }

  // ptxas serializes products that are in flight across a loop's back edge, so each pass drains at its end.
  // Returns the number of steps that are left over.
  template <class Release>
  __device__ __forceinline__ int overlapped(Sums& sums, int steps, Release release) {
    static_assert(Parts == 1);
    Partial even, odd;
    const auto start = [&](Partial& partial) {
      const Step step = begin();
      issue(partial, 0);
      hold_back_scales();
      advance();
      return step;
    };
#pragma unroll 1
    for (; steps >= 4; steps -= 4) {
      const Step first = start(even), second = start(odd);
      promote<1>(sums[0], even, {first, 0}, first.stage, true, release);
      const Step third = start(even);
      promote<1>(sums[0], odd, {second, 0}, second.stage, true, release);
      const Step fourth = start(odd);
      promote<1>(sums[0], even, {third, 0}, third.stage, true, release);
      promote<0>(sums[0], odd, {fourth, 0}, fourth.stage, true, release);
    }
    return steps;
  }

  // Integer sums stay integers, in the bits of the floats.
  template <bool TallTransposed, bool WideTransposed, class Release>
  __device__ __forceinline__ void at_end(Sums& sums, int steps, Release release) {
    static_assert(Scales == Blocks::None);
    Partial totals[Parts];
    int previous;
    const auto step = [&](bool accumulate) {
      ring_.wait_until_full();
      if constexpr (kTf32 && TallTransposed) {
        through_registers(totals[0], accumulate);
        release(ring_.index);
      } else {
        cute::warpgroup_arrive();
#pragma unroll
        for (int part = 0; part < Parts; ++part)
          products<TallTransposed, WideTransposed>(totals[part], part, accumulate);
        cute::warpgroup_commit_batch();
        if (accumulate) {
          cute::warpgroup_wait<1>();
          release(previous);
        }
      }
      previous = ring_.index;
      advance();
    };
    step(false);  // Which spares clearing the registers.
#pragma unroll 1
    while (--steps > 0) step(true);
    cute::warpgroup_wait<0>();
#pragma unroll
    for (Partial& total : totals) pin(total);
    if constexpr (!kTf32 || !TallTransposed) release(previous);
#pragma unroll
    for (int i = 0; i < Parts * Width / 2; ++i) {
      sums[i / (Width / 2)][i % (Width / 2)] = __builtin_bit_cast(float, totals[i / (Width / 2)][i % (Width / 2)]);
    }
  }

  // Waits until at most `Pending` later products are in flight, then adds this one to the sums.
  template <int Pending, class Release>
  __device__ __forceinline__ void promote(Part& sums, Partial& partial, const Multipliers& by, int stage,
                                          bool ends_stage, Release release) const {
    [[maybe_unused]] const float* scales = scales_ + stage * scale_words_;
    cute::warpgroup_wait<Pending>();
    pin(partial);
    if (ends_stage && Scales != Blocks::Fp32) release(stage);
#pragma unroll
    for (int i = 0; i < Width / 2; ++i) {
      if constexpr (Scales == Blocks::None) {
        sums[i] += partial[i];
      } else if constexpr (Scales == Blocks::Fp32Tile) {
        sums[i] = fmaf(partial[i], by.at[i / 2 % 2][2 * i / kRun], sums[i]);
      } else {
        const float2 by_col = reinterpret_cast<const float2*>(scales + Height)[i / 4 * 4 + threadIdx.x % 4];
        sums[i] = fmaf(partial[i] * by.at[i / 2 % 2][0], i % 2 ? by_col.y : by_col.x, sums[i]);
      }
    }
    pin(sums);
    if (ends_stage && Scales == Blocks::Fp32) release(stage);
  }

  // 32 bytes of K are as many bytes of each line, or 16 lines of a transposed panel.
  template <bool TallTransposed, bool WideTransposed>
  __device__ __forceinline__ void products(Partial& d, int part, bool accumulate) const {
#pragma unroll
    for (int k = 0; k < kLineBytes; k += 32) {
      const int in_panel = k / 2 * kLineBytes;
      Mma::template from_shared<TallTransposed, WideTransposed>(
          d, tall_ + (part * kPartBytes + (TallTransposed ? in_panel : k)) / 16,
          wide_ + (WideTransposed ? in_panel : k) / 16, accumulate || k > 0);
    }
  }

  // One step of TF32 whose tall tile is transposed. Other warpgroups keep the tensor cores busy while this one loads.
  __device__ __forceinline__ void through_registers(Partial& d, bool accumulate) const {
    static_assert(Parts == 1);
    constexpr int kSide = kLineBytes / 4;
    const uint8_t* panel = tall_memory_ + ring_.index * stage_units_ * 16 + row_ / kSide * kSide * kLineBytes;
    uint32_t tall[4][4];
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const int k = i / 2 * 4 + threadIdx.x % 4, row = row_ % kSide + i % 2 * 8;
      tall[i / 4][i % 4] = *reinterpret_cast<const uint32_t*>(panel + swizzled<kLineBytes>(k, 4 * row));
    }
#pragma unroll
    for (auto& fragment : tall) pin(fragment);
    cute::warpgroup_arrive();
#pragma unroll
    for (int i = 0; i < 4; ++i) Mma::from_registers(d, tall[i], wide_ + i * 32 / 16, accumulate || i > 0);
    cute::warpgroup_commit_batch();
    cute::warpgroup_wait<0>();
  }

  __device__ __forceinline__ void issue(Partial& d, int part) const {
    cute::warpgroup_arrive();
    products<false, false>(d, part, false);
    cute::warpgroup_commit_batch();
  }

  __device__ __forceinline__ void advance() {
    ring_.advance();
    tall_ += ring_.last_move() * stage_units_;
    wide_ += ring_.last_move() * stage_units_;
  }

  Ring ring_;
  int stage_units_, scale_words_;
  bool tall_transposed_, wide_transposed_;
  const uint8_t* tall_memory_;
  uint32_t tall_, wide_;  // Of the present stage.
  const float* scales_;
  int row_;
};

}  // namespace hilt::gemm
