// What one warp of the mma.sync GEMM does with one stage of fp32 on Hopper's fp64 tensor cores.
//
// They are as fast as the ordinary cores are in fp32, need far fewer instructions and loads, and round only the result.
#pragma once

#include <cute/arch/mma_sm90.hpp>

#include "kernels/gemm/sm80.cuh"

namespace hilt::gemm {

template <class Config, int Rows, int Cols, int Depth>
class DoubleWarp : public WarpTile<Config, Rows, Cols, Depth> {
  using Base = WarpTile<Config, Rows, Cols, Depth>;

 public:
  static __device__ constexpr float factor() { return 1; }

  __device__ DoubleWarp(const Tile<1>& tile, int row, int col, int first_k)
      : Base{row, col, first_k}, left_(tile.args.k - tile.steps<Config>().first * Config::kDepth - first_k) {}

  template <bool Transposed>
  __device__ __forceinline__ void multiply(const MmaStage<Config>& stage, int, int) {
    if (left_ >= Depth) {
#pragma unroll
      for (int k = 0; k < Depth; k += kSlice) add_slice<Transposed>(stage, k);
    } else {
#pragma unroll 1
      for (int k = 0; k < left_; k += kSlice) add_slice<Transposed>(stage, k);
    }
    left_ -= Config::kDepth;
  }

  __device__ __forceinline__ void end() {
    Base::for_each_fragment([&](int i, int j) {
#pragma unroll
      for (int e = 0; e < 4; ++e) this->sums[i][j][e] = exact_[i][j][e];
    });
  }

 private:
  static constexpr int kSlice = 8;

  template <bool Transposed>
  __device__ __forceinline__ void add_slice(const MmaStage<Config>& stage, int k) {
    uint32_t a[Base::kDown][4], b[Cols / 16][4];
    this->load_a(a, stage.a, k);
    this->template load_b<Transposed>(b, stage.b, k);
    Base::for_each_fragment([&](int i, int j) {
      const auto wide = [](uint32_t bits) -> double { return __uint_as_float(bits); };
      const uint32_t *x = a[i], *y = b[j / 2] + j % 2 * 2;
      double (&d)[4] = exact_[i][j];
      cute::SM90::MMA_16x8x8_F64F64F64F64_TN::fma(d[0], d[1], d[2], d[3], wide(x[0]), wide(x[1]), wide(x[2]),
                                                  wide(x[3]), wide(y[0]), wide(y[1]), d[0], d[1], d[2], d[3]);
    });
  }

  int left_;  // Of K, from this warp's part of the present stage on.
  typename Base::template Fragments<double> exact_ = {};
};

template <Family F, class Config, int WarpsM, int WarpsN, int WarpsK>
using DoubleGemm = MmaGemm<F, Config, WarpsM, WarpsN, WarpsK, DoubleWarp>;

}  // namespace hilt::gemm
