// 16-bit output of a Split kernel that loops over tiles. Each warpgroup turns strips of its 64 rows of weights in
// shared memory, and TMA writes them during the next tile.
#pragma once

#include "kernels/gemm/sm90_pipeline.cuh"

#include "kernels/gemm/epilogue.cuh"

namespace hilt::gemm {

struct Strips {
  static constexpr int kTokens = SplitMemory::kStripTokens, kBuffers = SplitMemory::kStrips;
  using Values = float[kTokens / 2];

  const CUtensorMap* map;  // Null if the output is stored from registers.
  uint8_t* buffers;

  static bool suit(const Op::Args& args) {
    const Epilogue& epilogue = args.epilogue;
    return size_of(epilogue.out_dtype) == 2 && rows_aligned(epilogue.out, 2 * epilogue.out_stride, 16) &&
           args.n % 8 == 0;
  }

  static cudaError_t describe(CUtensorMap& map, const Op::Args& args) {
    const TmaMatrix out{args.epilogue.out, 2, args.m, args.n, 2 * args.epilogue.out_stride};
    return encode_tensor_map(map, out, kTokens, outputs_of(args, 64));
  }

  // A whole warpgroup calls this for each strip in turn, from the tile's row `token`.
  __device__ __forceinline__ void store(const Values& values, const Tile<1>& tile, int token) {
    const int group = threadIdx.x / 128;
    const bool leader = threadIdx.x % 128 == 0;
    uint8_t* buffer = buffers + (group * kBuffers + stored++ % kBuffers) * kTokens * kLineBytes;
    cute::tma_store_wait<kBuffers - 1>();
    sync_threads(1 + group, 128);
    if (tile.args.epilogue.out_dtype == DType::BF16) {
      fill<__nv_bfloat16>(buffer, values, tile.args.gated());
    } else {
      fill<__half>(buffer, values, tile.args.gated());
    }
    cute::tma_store_fence();
    sync_threads(1 + group, 128);
    if (leader) {
      cute::SM90_TMA_STORE_2D::copy(map, buffer, tile.first_col + outputs_of(tile.args, 64 * group),
                                    tile.first_row + token);
      cute::tma_store_arrive();
    }
  }

  uint32_t stored = 0;

 private:
  // Under SwiGLU only the lanes of gate rows hold outputs, and a strip's rows are half as long.
  template <class T>
  static __device__ __forceinline__ void fill(uint8_t* buffer, const Values& values, bool gated) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32 % 4;
    if (gated) [[unlikely]] {
#pragma unroll
      for (int i = 0; i < kTokens / 2; ++i) {
        const int at = swizzled<kLineBytes / 2>(lane % 4 * 2 + i % 2, 16 * warp + i / 2 % 2 * 8 + lane / 4);
        if (lane / 4 % 2 == 0) *reinterpret_cast<T*>(buffer + i / 4 * 8 * kLineBytes / 2 + at) = T(values[i]);
      }
      return;
    }
    uint8_t* line = buffer + swizzled<kLineBytes>(lane / 16 * 8 + lane % 8, 32 * warp + lane / 8 % 2 * 16);
#pragma unroll
    for (int i = 0; i < kTokens / 16; ++i) {
      const auto pair = [&](int index) {
        return make_pair<T>(values[8 * i + 2 * index], values[8 * i + 2 * index + 1]);
      };
      cute::SM90_U16x8_STSM_T::copy(pair(0), pair(1), pair(2), pair(3),
                                    *reinterpret_cast<cute::uint128_t*>(line + 16 * i * kLineBytes));
    }
  }
};

}  // namespace hilt::gemm
