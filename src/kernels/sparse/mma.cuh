// Tile products on mma.sync. A warp takes 32 rows and half of the columns.
#pragma once

#include "kernels/sparse/pairs_tiled.cuh"
#include "kernels/sparse/rows_tiled.cuh"

namespace hilt::sparse {

// sums[16 x 8] += a[16 x 32 bytes] * b[8 x 32 bytes]^T. fp32 operands are read as TF32.
template <DType D>
__device__ __forceinline__ void mma(float* sums, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define HILT_MMA(shape_and_types)                                                                                \
  asm("mma.sync.aligned." shape_and_types ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (D == DType::F16) {
    HILT_MMA("m16n8k16.row.col.f32.f16.f16");
  } else if constexpr (D == DType::BF16) {
    HILT_MMA("m16n8k16.row.col.f32.bf16.bf16");
  } else {
    HILT_MMA("m16n8k8.row.col.f32.tf32.tf32");
  }
#undef HILT_MMA
}

// fp32 values as a TF32 part and a remainder. Three products of these are as accurate as one in fp32.
struct SplitFragment {
  uint32_t high[4], low[4];

  __device__ __forceinline__ explicit SplitFragment(const uint32_t (&values)[4]) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // Clamping keeps the high part finite, so that Inf and NaN travel in the remainder alone.
      constexpr float kLargestTf32 = 0x1.ffcp127f;
      const float value = __uint_as_float(values[i]), finite = fminf(fmaxf(value, -kLargestTf32), kLargestTf32);
      high[i] = (__float_as_uint(finite) + 0x1000) & ~0x1fffu;
      low[i] = __float_as_uint(value - __uint_as_float(high[i]));
    }
  }
};

template <DType D, int M, int N, Depth Layout, int Lines>
struct TileMath<Family::Sm80, D, M, N, Layout, Lines> {
  static constexpr bool kAsynchronous = false;
  static constexpr int kGroupRows = 32;  // Rows that skip a stage together.
  static constexpr int kBlocks = 2, kCols = N / 2;

  // Element 4 * j + e of a block lies at row lane / 4 + 8 * (e / 2) and column 8 * j + 2 * (lane % 4) + e % 2.
  float sums[kBlocks][kCols / 2] = {};
  const bool tf32;

  __device__ __forceinline__ explicit TileMath(bool tf32) : tf32(tf32) {}

  static __device__ __forceinline__ int first_row() { return threadIdx.x / 64 * 32; }
  static __device__ __forceinline__ int first_col() { return threadIdx.x / 32 % 2 * kCols; }
  static __device__ __forceinline__ void publish() {}

  __device__ __forceinline__ void multiply(uint32_t stage, bool needed, bool full_depth) {
    if (!needed) return;
    if (D == DType::F32 && !tf32) {
      multiply<D == DType::F32>(stage, full_depth);
    } else {
      multiply<false>(stage, full_depth);
    }
  }

 private:
  static constexpr int kSize = size_of(D), kLineElements = kLineBytes / kSize;
  static constexpr int kSteps = Layout == Depth::AlongLines ? kLineBytes / 32 : Lines * kSize / 32;
  static constexpr int kLeftBytes = (Layout == Depth::AlongLines ? M : ceil_div(M, kLineElements) * Lines) * kLineBytes;

  template <bool Precise>
  __device__ __forceinline__ void multiply(uint32_t stage, bool full_depth) {
#pragma unroll(D == DType::F32 ? 1 : kSteps)
    for (int step = 0; step < kSteps; ++step) {
      if (step == kSteps / 2 && !full_depth) break;
      uint32_t left[kBlocks][4];
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) load<true>(left[block], stage, first_row() + 16 * block, step);
#pragma unroll
      for (int col = 0; col < kCols; col += 16) {
        uint32_t right[4];
        load<false>(right, stage + kLeftBytes, first_col() + col, step);
#pragma unroll
        for (int block = 0; block < kBlocks; ++block) accumulate<Precise>(sums[block] + col / 2, left[block], right);
      }
    }
  }

  template <bool Precise>
  static __device__ __forceinline__ void accumulate(float* to, const uint32_t (&left)[4], const uint32_t (&right)[4]) {
#pragma unroll
    for (int j = 0; j < 4; j += 2) {
      if constexpr (D != DType::F32) {
        mma<D>(to + 2 * j, left, right[j], right[j + 1]);
      } else if constexpr (!Precise) {
        mma<D>(to + 2 * j, rounded(left).values, rounded(right).values[j], rounded(right).values[j + 1]);
      } else {
        // Tensor cores truncate their sums, so each product starts from zero and is added with rounding.
        const SplitFragment a(left), b(right);
        float product[4] = {};
        mma<D>(product, a.low, b.high[j], b.high[j + 1]);
        mma<D>(product, a.high, b.low[j], b.low[j + 1]);
        mma<D>(product, a.high, b.high[j], b.high[j + 1]);
#pragma unroll
        for (int i = 0; i < 4; ++i) to[2 * j + i] += product[i];
      }
    }
  }

  struct Fragment {
    uint32_t values[4];
  };

  static __device__ __forceinline__ Fragment rounded(const uint32_t (&values)[4]) {
    Fragment result;
#pragma unroll
    for (int i = 0; i < 4; ++i)
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(result.values[i]) : "f"(__uint_as_float(values[i])));
    return result;
  }

  // Loads 16 rows or columns from `first`, 32 bytes deep, as four quarters. The left operand's quarters step through
  // its rows first, and the right one's through the depth.
  template <bool Left>
  static __device__ __forceinline__ void load(uint32_t (&to)[4], uint32_t tile, int first, int step) {
    const int lane = lane_index();
    const auto across_lines = [&](int line, int element) {
      return tile + element / kLineElements * Lines * kLineBytes + swizzled(line, element % kLineElements * kSize / 16);
    };
    if constexpr (Layout == Depth::AcrossLines && D == DType::F32) {
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const int element = first + lane / 4 + 8 * (Left ? quarter % 2 : quarter / 2);
        const int line = 8 * step + 2 * (lane % 4) + (Left ? quarter / 2 : quarter % 2);  // Free of bank conflicts.
        asm volatile("ld.shared.b32 %0, [%1];"
                     : "=r"(to[quarter])
                     : "r"(across_lines(line, element) + element % 4 * 4));
      }
    } else {
      const int outer = Left ? lane / 8 % 2 : lane / 16, deep = Left ? lane / 16 : lane / 8 % 2;
      if constexpr (Layout == Depth::AlongLines) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(tile + swizzled(first + 8 * outer + lane % 8, 2 * step + deep)));
      } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(across_lines(16 * step + 8 * deep + lane % 8, first + 8 * outer)));
      }
    }
  }
};

}  // namespace hilt::sparse
