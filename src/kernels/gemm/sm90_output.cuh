// The end of a Persistent kernel's tile, for 16 rows that one warp holds.
//
// Output goes through shared memory. TMA writes it during the next tile, or the warp does, a row at a time, if rows are
// not aligned. An output that no strip holds, and one with a residual unlike it, goes straight from registers.
#pragma once

#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/sm90_pipeline.cuh"

namespace hilt::gemm {

// Under SwiGLU the first half of the columns are gates, and the second half their up rows.
template <int TileM, int TileN, bool Layered, bool Dense>
struct WarpOutput {
  using Values = float[TileN / 2];
  using Tile = gemm::Tile<TileN / 2>;

  // A warp stores strips of 16 rows. Those of 32 or 64 columns are swizzled; the others have few bank conflicts anyway.
  static constexpr int kStripCols = TileN % 64 == 0 ? 64 : TileN % 32 == 0 ? 32 : TileN % 48 == 0 ? 48 : TileN;
  static constexpr int kStrips = TileN / kStripCols, kStripBytes = 16 * kStripCols * 2;
  static constexpr bool kFp32Strips = Dense && kStripCols == 64;  // Of half as many columns.

  struct Place {
    int batch, row, col, downs, acrosses;
    static __device__ int down(int i) { return i / 2 % 2 * 8; }
    static __device__ int across(int i) { return i / 4 * 8 + i % 2; }
    __device__ bool has(int i) const { return down(i) < downs && across(i) < acrosses; }
  };

  // Of the values from the tile's column `first` on.
  static __device__ __forceinline__ Place place_of(const Tile& tile, int warp_row, int first = 0) {
    const int row = tile.first_row + warp_row + threadIdx.x % 32 / 4, col = first + threadIdx.x % 4 * 2;
    return {tile.batch, row, tile.first_col + col, tile.args.m - row,
            min(outputs_of(tile.args, TileN), tile.args.n - tile.first_col) - col};
  }

  static constexpr bool is_swapped(const Op::Args& args) { return Dense && args.options.swap; }

  static bool suits_strips(const Op::Args& args) {
    const Epilogue& epilogue = args.epilogue;
    if (epilogue.residual && (!epilogue.in_pairs || epilogue.residual_dtype != epilogue.out_dtype)) return false;
    return size_of(epilogue.out_dtype) == 2 || (kFp32Strips && epilogue.out_dtype == DType::F32);
  }

  static bool suits_tma(const Op::Args& args) {
    const Epilogue& epilogue = args.epilogue;
    const int size = size_of(epilogue.out_dtype);
    return rows_aligned(epilogue.out,
                        size * (epilogue.out_stride | epilogue.out_batch_stride | (is_swapped(args) ? args.m : args.n)),
                        16);
  }

  // TMA moves an fp32 output as pairs of 16 bits.
  static cudaError_t describe(CUtensorMap& map, const Op::Args& args) {
    const Epilogue& epilogue = args.epilogue;
    const int64_t size = size_of(epilogue.out_dtype), pairs = size / 2;
    const bool swapped = is_swapped(args);
    const TmaMatrix out{epilogue.out,
                        2,
                        swapped ? args.n : args.m,
                        (swapped ? args.m : args.n) * pairs,
                        size * epilogue.out_stride,
                        0,
                        Layered ? args.batch : 0,
                        size * epilogue.out_batch_stride};
    return swapped ? encode_tensor_map(map, out, kStripCols / pairs, 16 * pairs)
                   : encode_tensor_map(map, out, 16, kStripCols);
  }

  static __device__ __forceinline__ void scale_and_gate(Values& values, const Tile& tile, int warp_row,
                                                        const Factors<TileM, TileN>& factors) {
    if (is_swapped(tile.args)) {
#pragma unroll
      for (int i = 0; i < TileN / 2; ++i) {
        const float bias = factors.rows[warp_row + threadIdx.x % 32 / 4 + Place::down(i)];
        values[i] = finish(values[i], tile.args.epilogue.alpha.real, {1, bias});
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < TileN / 2; i += 2) {
      factors.apply(values + i, warp_row + threadIdx.x % 32 / 4 + Place::down(i),
                    threadIdx.x % 4 * 2 + Place::across(i));
    }
    if (can_gate(TileN) && tile.args.gated()) [[unlikely]] {
#pragma unroll
      for (int i = 0; i < TileN / 4; ++i) values[i] = swiglu(values[i], values[i + TileN / 4]);
    }
  }

  template <bool Integers = false>
  static __device__ __forceinline__ void store_directly(const Values& values, const Tile& tile, int warp_row) {
    const Epilogue& epilogue = tile.args.epilogue;
    constexpr int kCols = TileN % 32 == 0 ? 32 : 16;
#pragma unroll 1
    for (int index = 0; index * kCols < outputs_of(tile.args, TileN); ++index) {
      float run[kCols / 2];
      take_run(run, values, index);
      const Place place = place_of(tile, warp_row, index * kCols);
      if constexpr (Integers) {
        complete_integers(run, epilogue, place, epilogue.in_pairs);
      } else {
        complete(run, epilogue, place, epilogue.in_pairs);
      }
    }
  }

  // Strips go in rounds, which share a fence and take the warp's buffers in turn. Without a map, the warp copies them.
  template <class T, int Buffers>
  static __device__ __forceinline__ void store_strips(Values& values, const Tile& tile, int warp_row,
                                                      const CUtensorMap* map, uint8_t (&buffers)[Buffers][kStripBytes],
                                                      int& turn) {
    if (tile.args.epilogue.residual) [[unlikely]] {
      add_residual<2, T>(values, tile.args.epilogue, place_of(tile, warp_row));
    }
    constexpr int kCols = kStripCols * 2 / sizeof(T), kCount = TileN / kCols;
    constexpr int kRound = Buffers >= kCount ? kCount : std::max(Buffers / 2, 1), kTurns = Buffers / kRound;
    const int row = tile.first_row + warp_row, cols = can_gate(TileN) ? outputs_of(tile.args, TileN) : TileN;
    const bool leader = cute::elect_one_sync();
#pragma unroll
    for (int first = 0; first < TileN; first += kRound * kCols) {
      if (first >= cols) break;
      uint8_t (*strips)[kStripBytes] = buffers + turn * kRound;
      turn = turn == kTurns - 1 ? 0 : turn + 1;
      cute::tma_store_wait<kTurns - 1>();
      __syncwarp();
      with_constant<Dense>(is_swapped(tile.args), [&](auto swapped) {
#pragma unroll
        for (int i = 0; i < kRound; ++i) {
          if (first + i * kCols < TileN) fill_strip<T, swapped>(strips[i], values + (first + i * kCols) / 2);
        }
      });
      cute::tma_store_fence();
      __syncwarp();
      const int count = min(kRound, (cols - first) / kCols), col = tile.first_col + first;
      if (!map) [[unlikely]] {
#pragma unroll 1
        for (int i = 0; i < count; ++i) copy_strip<T>(strips[i], tile, row, col + i * kCols);
      } else if (leader) {
#pragma unroll
        for (int i = 0; i < kRound && i < count; ++i) {
          const int2 at = is_swapped(tile.args) ? int2{row, col + i * kCols} : int2{col + i * kCols, row};
          const int x = at.x * (sizeof(T) / 2);
          if constexpr (Layered) cute::SM90_TMA_STORE_3D::copy(map, strips[i], x, at.y, tile.batch);
          if constexpr (!Layered) cute::SM90_TMA_STORE_2D::copy(map, strips[i], x, at.y);
        }
        cute::tma_store_arrive();
      }
    }
  }

 private:
  static __device__ __forceinline__ int in_strip(int line, int byte) {
    return kStripCols % 32 == 0 ? swizzled<2 * kStripCols>(line, byte) : 2 * kStripCols * line + byte;
  }

  // A swapped strip has a line of 16 elements for each column.
  template <class T, bool Swapped>
  static __device__ __forceinline__ void fill_strip(uint8_t* strip, const float* values) {
    const int lane = threadIdx.x % 32;
    const auto pair = [&](int index) { return make_pair<T>(values[2 * index], values[2 * index + 1]); };
    if constexpr (Swapped && sizeof(T) == 2) {
#pragma unroll
      for (int i = 0; i < kStripCols / 16; ++i) {
        auto& unit = *reinterpret_cast<cute::uint128_t*>(
            strip + swizzled<32>(16 * i + lane / 16 * 8 + lane % 8, lane / 8 % 2 * 16));
        cute::SM90_U16x8_STSM_T::copy(pair(4 * i), pair(4 * i + 1), pair(4 * i + 2), pair(4 * i + 3), unit);
      }
    } else if constexpr (Swapped) {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int at = swizzled<64>(lane % 4 * 2 + Place::across(i), 4 * (lane / 4 + Place::down(i)));
        *reinterpret_cast<float*>(strip + at) = values[i];
      }
    } else if constexpr (sizeof(T) == 2) {
#pragma unroll
      for (int i = 0; i < kStripCols / 16; ++i) {
        auto& unit = *reinterpret_cast<cute::uint128_t*>(strip + in_strip(lane % 16, 32 * i + lane / 16 * 16));
        cute::SM90_U32x4_STSM_N::copy(pair(4 * i), pair(4 * i + 1), pair(4 * i + 2), pair(4 * i + 3), unit);
      }
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        *reinterpret_cast<float2*>(strip + in_strip(lane / 4 + i % 2 * 8, i / 2 * 32 + lane % 4 * 8)) = pair(i);
      }
    }
  }

  template <class T>
  static __device__ __forceinline__ void copy_strip(const uint8_t* strip, const Tile& tile, int row, int col) {
    const Epilogue& epilogue = tile.args.epilogue;
    const int rows = tile.args.m - row, cols = min(int{kStripCols * 2 / sizeof(T)}, tile.args.n - col);
#pragma unroll 1
    for (int at = threadIdx.x % 32; at < cols; at += 32) {
      T* target = out_at<T>(epilogue, Place{tile.batch, row, col + at});
#pragma unroll 8
      for (int line = 0; line < 16; ++line, target += epilogue.out_stride) {
        const T value = *reinterpret_cast<const T*>(strip + in_strip(line, at * sizeof(T)));
        if (line < rows) *target = value;
      }
    }
  }
};

}  // namespace hilt::gemm
