// The portable GEMM: cp.async into swizzled shared memory, ldmatrix, mma.sync.
//
// Family sm80 decodes FP8 to fp16 in registers, which is exact. Family sm89 multiplies FP8 directly, and moves its sums
// to fp32 every kPromotionDepth because those tensor cores keep fewer bits. Narrow tiles spread K over warps, whose
// sums meet in shared memory in a fixed order.
#pragma once

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm80.hpp>
#include <cute/arch/mma_sm80.hpp>
#include <cute/arch/mma_sm89.hpp>

#include "kernels/common/fp8.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/gemm/epilogue.cuh"

namespace hilt::gemm {

// Multiplies 16 x 32 by 8 x 32 FP8 fragments.
template <Family F, DType A, DType B>
struct WarpMma {
  static constexpr bool kNative = F >= Family::Sm89;
  static constexpr float kFactor = kNative ? 1 : Fp8<A>::kHalfFactor * Fp8<B>::kHalfFactor;

  static __device__ __forceinline__ void accumulate(float (&d)[4], const uint32_t (&a)[4], const uint32_t* b) {
    if constexpr (kNative) {
      constexpr bool kA4 = A == DType::E4M3, kB4 = B == DType::E4M3;
      using Atom = std::conditional_t<
          kA4, std::conditional_t<kB4, cute::SM89_16x8x32_F32E4M3E4M3F32_TN, cute::SM89_16x8x32_F32E4M3E5M2F32_TN>,
          std::conditional_t<kB4, cute::SM89_16x8x32_F32E5M2E4M3F32_TN, cute::SM89_16x8x32_F32E5M2E5M2F32_TN>>;
      Atom::fma(d[0], d[1], d[2], d[3], a[0], a[1], a[2], a[3], b[0], b[1], d[0], d[1], d[2], d[3]);
    } else {
      // Decoding reorders K, in the same way on both sides.
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        uint32_t x[4], y[2];
        Fp8<A>::to_halves(a[2 * half], x[0], x[2]);
        Fp8<A>::to_halves(a[2 * half + 1], x[1], x[3]);
        Fp8<B>::to_halves(b[half], y[0], y[1]);
        cute::SM80_16x8x16_F32F16F16F32_TN::fma(d[0], d[1], d[2], d[3], x[0], x[1], x[2], x[3], y[0], y[1], d[0], d[1],
                                                d[2], d[3]);
      }
    }
  }
};

template <Family F, class Config, int TileK, int WarpsM, int WarpsN, int WarpsK, int Stages>
struct MmaGemm {
  using Op = gemm::Op;
  using Mma = WarpMma<F, Config::kA, Config::kB>;
  static constexpr Family kFamily = F;
  static constexpr Op::Traits kTraits = Config::traits(Schedule::Mma);
  static constexpr int kTileM = Config::kTileM, kTileN = Config::kTileN;
  static constexpr int kMaxThreads = 32 * WarpsM * WarpsN * WarpsK;
  static constexpr int kWarpM = kTileM / WarpsM, kWarpN = kTileN / WarpsN;
  static constexpr int kUnits = TileK / 16;  // Of 16 bytes, in a row of a stage.
  static_assert(TileK == WarpsK * kPromotionDepth && kWarpM % 16 == 0 && kWarpN % 16 == 0);
  using Sums = float[kWarpM / 16][kWarpN / 8][4];

  struct Shared {
    union {
      uint4 stages[Stages][(kTileM + kTileN) * kUnits];
      float2 sums[WarpsK][kTileM][kTileN / 2 + 4];
    };
    Factors<kTileM, kTileN> factors;
  };
  static_assert(sizeof(Shared) <= max_shared_bytes(F));

  static __device__ __forceinline__ int swizzled(int row, int unit) { return row * kUnits + (unit ^ (row & 7)); }

  // Whatever lies past the last row or past K arrives as zeros.
  template <int Rows>
  static __device__ __forceinline__ void load(uint4* tile, Operand from, int first_row, int rows, int first_k, int k) {
    constexpr int kRowStep = kMaxThreads / kUnits;
    static_assert(Rows % kRowStep == 0);
    const int unit = threadIdx.x % kUnits, col = first_k + 16 * unit;
    const int bytes = max(0, min(16, k - col));
#pragma unroll
    for (int i = 0; i < Rows / kRowStep; ++i) {
      const int row = i * kRowStep + threadIdx.x / kUnits;
      const bool inside = first_row + row < rows && bytes > 0;
      const uint8_t* source = from.data + (inside ? (first_row + row) * from.stride + col : 0);
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(
                       cute::cast_smem_ptr_to_uint(tile + swizzled(row, unit))),
                   "l"(source), "r"(inside ? bytes : 0)
                   : "memory");
    }
  }

  static __device__ __forceinline__ void multiply(Sums& sums, const uint4* stage, int row, int col, int first_unit) {
    const auto load_matrices = [&](int at, uint32_t (&to)[4]) {
      cute::SM75_U32x4_LDSM_N::copy(reinterpret_cast<const cute::uint128_t&>(stage[at]), to[0], to[1], to[2], to[3]);
    };
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int step = 0; step < kPromotionDepth / 32; ++step) {
      const int unit = first_unit + 2 * step;
      uint32_t a[kWarpM / 16][4], b[kWarpN / 16][4];
#pragma unroll
      for (int i = 0; i < kWarpM / 16; ++i) load_matrices(swizzled(row + 16 * i + lane % 16, unit + lane / 16), a[i]);
#pragma unroll
      for (int j = 0; j < kWarpN / 16; ++j) {
        load_matrices(swizzled(kTileM + col + 16 * j + lane / 16 * 8 + lane % 8, unit + lane / 8 % 2), b[j]);
      }
#pragma unroll
      for (int i = 0; i < kWarpM / 16; ++i) {
#pragma unroll
        for (int j = 0; j < kWarpN / 8; ++j) Mma::accumulate(sums[i][j], a[i], b[j / 2] + j % 2 * 2);
      }
    }
  }

  template <class Body>
  static __device__ __forceinline__ void for_each_fragment(Body body) {
#pragma unroll
    for (int i = 0; i < kWarpM / 16; ++i) {
#pragma unroll
      for (int j = 0; j < kWarpN / 8; ++j) body(i, j);
    }
  }

  static __device__ __forceinline__ void run(const Op::Args& args) {
    extern __shared__ __align__(1024) uint8_t memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const int2 tile = tile_at(blockIdx.x, ceil_div(args.m, kTileM), ceil_div(args.n, kTileN), args.options.group);
    const int first_row = tile.x * kTileM, first_col = tile.y * kTileN;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int row = warp % WarpsM * kWarpM, col = warp / WarpsM % WarpsN * kWarpN, slice = warp / (WarpsM * WarpsN);
    const int steps = ceil_div(args.k, TileK);

    const auto load_step = [&](int step) {
      if (step < steps) {
        uint4* stage = shared.stages[step % Stages];
        load<kTileM>(stage, args.a, first_row, args.m, step * TileK, args.k);
        load<kTileN>(stage + kTileM * kUnits, args.b, first_col, args.n, step * TileK, args.k);
      }
      cute::cp_async_fence();
    };
#pragma unroll 1
    for (int step = 0; step < Stages - 1; ++step) load_step(step);
    shared.factors.template load<kMaxThreads>(args, first_row, first_col, threadIdx.x);

    Sums sums = {};
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      cute::cp_async_wait<Stages - 2>();
      __syncthreads();
      load_step(step + Stages - 1);
      Sums partial = {};
      multiply(Mma::kNative ? partial : sums, shared.stages[step % Stages], row, col, slice * kPromotionDepth / 16);
      if constexpr (Mma::kNative) {
        for_each_fragment([&](int i, int j) {
#pragma unroll
          for (int e = 0; e < 4; ++e) sums[i][j][e] += partial[i][j][e];
        });
      }
    }

    __syncthreads();
    for_each_fragment([&](int i, int j) {
      const int at_row = row + 16 * i + lane / 4, at_pair = col / 2 + 4 * j + lane % 4;
      shared.sums[slice][at_row][at_pair] = {sums[i][j][0], sums[i][j][1]};
      shared.sums[slice][at_row + 8][at_pair] = {sums[i][j][2], sums[i][j][3]};
    });
    __syncthreads();
    with_float_type(args.epilogue.out_dtype, [&]<class T>(T) {
#pragma unroll 2
      for (int at = threadIdx.x; at < kTileM * kTileN / 2; at += kMaxThreads) {
        const int at_row = at / (kTileN / 2), at_pair = at % (kTileN / 2);
        float2 sum = {};
#pragma unroll
        for (const auto& part : shared.sums) sum = {sum.x + part[at_row][at_pair].x, sum.y + part[at_row][at_pair].y};
        const float2 values = shared.factors.apply(sum.x * Mma::kFactor, sum.y * Mma::kFactor, at_row, 2 * at_pair);
        store_pair<T>(args, values, first_row + at_row, first_col + 2 * at_pair);
      }
    });
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const int64_t tiles = int64_t{ceil_div(args.m, kTileM)} * ceil_div(args.n, kTileN);
    return launch_kernel<MmaGemm>({tiles, kMaxThreads, sizeof(Shared)}, args, queue);
  }
};

}  // namespace hilt::gemm
