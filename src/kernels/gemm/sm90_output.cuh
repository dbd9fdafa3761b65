// The end of a Persistent kernel's tile, for 16 rows that one warp holds.
//
// 16-bit output goes through shared memory to TMA, which writes it during the next tile. fp32 and unaligned output goes
// straight from registers.
#pragma once

#include "kernels/gemm/sm90_pipeline.cuh"
#include "kernels/gemm/epilogue.cuh"

namespace hilt::gemm {

// Under SwiGLU the first half of the columns are gates, and the second half their up rows.
template <int TileM, int TileN>
struct WarpOutput {
  using Values = float[TileN / 2];
  using Tile = gemm::Tile<TileN / 2>;

  // A warp stores strips of 16 rows. Those of 64 columns are swizzled; other widths have few bank conflicts anyway.
  static constexpr int kStripCols = TileN % 64 == 0 ? 64 : TileN;
  static constexpr int kStrips = TileN / kStripCols, kStripBytes = 16 * kStripCols * 2;

  struct Place {
    int row, col, downs, acrosses;
    static __device__ int down(int i) { return i / 2 % 2 * 8; }
    static __device__ int across(int i) { return i / 4 * 8 + i % 2; }
    __device__ bool has(int i) const { return down(i) < downs && across(i) < acrosses; }
  };

  static __device__ __forceinline__ Place place_of(const Tile& tile, int warp_row) {
    const int row = tile.first_row + warp_row + threadIdx.x % 32 / 4, col = threadIdx.x % 4 * 2;
    return {row, tile.first_col + col, tile.args.m - row, min(outputs_of(tile.args, TileN), tile.args.n - tile.first_col) - col};
  }

  static __device__ __forceinline__ void finish(Values& values, const Tile& tile, int warp_row,
                                                const Factors<TileM, TileN>& factors) {
    const Epilogue& epilogue = tile.args.epilogue;
#pragma unroll
    for (int i = 0; i < TileN / 2; i += 2) {
      factors.apply(values + i, warp_row + threadIdx.x % 32 / 4 + Place::down(i), threadIdx.x % 4 * 2 + Place::across(i));
    }
    if (can_gate(TileN) && tile.args.gated()) {
#pragma unroll
      for (int i = 0; i < TileN / 4; ++i) values[i] = swiglu(values[i], values[i + TileN / 4]);
    }
    activate(values, epilogue.activation);
    if (epilogue.residual) {
      with_run(epilogue.in_pairs, [&](auto run) { add_residual<run>(values, epilogue, place_of(tile, warp_row)); });
    }
  }

  static __device__ __forceinline__ void store_directly(const Values& values, const Tile& tile, int warp_row) {
    const Epilogue& epilogue = tile.args.epilogue;
    with_run(epilogue.in_pairs, [&](auto run) { store<run>(values, epilogue, place_of(tile, warp_row)); });
  }

  // The warp's strips, counted from `first_strip`, take its buffers in turn.
  template <class T, int Buffers>
  static __device__ __forceinline__ void store_by_tma(const Values& values, const Tile& tile, int warp_row,
                                                      const CUtensorMap& map, uint8_t (&buffers)[Buffers][kStripBytes],
                                                      int first_strip) {
    const int lane = threadIdx.x % 32;
    const bool leader = cute::elect_one_sync();
#pragma unroll
    for (int strip = 0; strip < kStrips; ++strip) {
      if (strip * kStripCols < outputs_of(tile.args, TileN)) {
        uint8_t* buffer = buffers[(first_strip + strip) % Buffers];
        cute::tma_store_wait<Buffers - 1>();
        __syncwarp();
        auto* line = reinterpret_cast<cute::uint128_t*>(buffer + lane % 16 * kStripCols * 2);
#pragma unroll
        for (int i = 0; i < kStripCols / 16; ++i) {
          const auto pair = [&](int index) {
            const int at = strip * kStripCols / 2 + 8 * i + 2 * index;
            return make_pair<T>(values[at], values[at + 1]);
          };
          const int unit = (2 * i + lane / 16) ^ (kStripCols == 64 ? lane % 8 : 0);
          cute::SM90_U32x4_STSM_N::copy(pair(0), pair(1), pair(2), pair(3), line[unit]);
        }
        cute::tma_store_fence();
        __syncwarp();
        if (leader) cute::SM90_TMA_STORE_2D::copy(&map, buffer, tile.first_col + strip * kStripCols, tile.first_row + warp_row);
      }
      if (leader) cute::tma_store_arrive();
    }
  }
};

}  // namespace hilt::gemm
