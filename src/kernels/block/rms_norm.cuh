// RMSNorm, to floats or on to FP8 or int8 with one scale for each row.
//
// A group of threads keeps a row in registers; only a row of more than one strip has parts that are read twice. One
// reduction finds both the sum of squares and the largest x * weight. Scaling and rounding keep the order of
// magnitudes, so that product gives the largest output, and the bytes are those of quantizing the rounded floats.
#pragma once

#include "kernels/block/kernel.cuh"
#include "kernels/cast/scaling.cuh"

namespace hilt::block {

template <bool WithLargest>
struct RowTotals {
  float squares = 0, largest = 0;

  // Over each aligned group of `width` threads, a power of two. Every thread gets the same bits.
  __device__ __forceinline__ void reduce(int width) {
    across_lanes(min(width, 32));
    if (width <= 32) return;
    __shared__ float2 by_warp[32];
    const int warp = threadIdx.x / 32, warps = width / 32;
    if (threadIdx.x % 32 == 0) by_warp[warp] = {squares, largest};
    __syncthreads();
    const float2 totals = by_warp[(warp & -warps) + (threadIdx.x & (warps - 1))];
    squares = totals.x;
    largest = totals.y;
    across_lanes(warps);
  }

 private:
  __device__ __forceinline__ void across_lanes(int lanes) {
#pragma unroll
    for (int bit = 0; bit < 5; ++bit) {
      const int step = 1 << bit;
      if (step >= lanes) break;
      squares += __shfl_xor_sync(~0u, squares, step);
      if (WithLargest) largest = max_keeping_nan(largest, __shfl_xor_sync(~0u, largest, step));
    }
  }
};

template <Family F, Kind K, DType D, cast::Access A = cast::Access::Regular>
struct RmsNorm : Kernel<F, K, D> {
  using ForAny = RmsNorm<F, K, D, cast::Access::Any>;
  using ForRagged = RmsNorm<F, K, D, cast::Access::Spread>;
  static constexpr bool kSpread = A == cast::Access::Spread;
  static constexpr int kMaxThreads = 512;
  static constexpr int kChunk = kSpread ? 16 : 16 / size_of(D), kDepth = kSpread ? 1 : 4;
  static constexpr int kMinBlocks = A == cast::Access::Any ? 1 : 2;
  static constexpr bool kQuantizes = K == Kind::NormAndQuantize;
  using T = Float<D>;
  using Values = cast::Chunk<T, kChunk>;

  static __device__ __forceinline__ void run(const Params& params) {
    const Strips& strips = params.strips;
    const int64_t row = strips.group(blockIdx.x);
    Share share = strips.share(row, 0);
    cast::prefetch_and_wait<kSpread ? 4 : kDepth, T, A>(params.in, share);

    Values x[kDepth], weight[kDepth];
    const auto load = [&](int strip) {
      share = strips.share(row, strip);
      if constexpr (kSpread) {
        x[0] = Values::load_spread(params.in, share);
        weight[0] = Values::load_spread(params.factor, share);
      } else {
        Values::template load<A>(x, params.in, share);
        Values::template load<A>(weight, params.factor, share);
      }
    };
    const auto store = [&](const auto& chunk, int i) {
      if constexpr (kSpread) {
        chunk.store_spread(params.out, share);
      } else {
        chunk.template store<A>(params.out, row, share.col_of(i));
      }
    };
    const auto product = [&](int i, int j) { return __fmul_rn(x[i].value(j), weight[i].value(j)); };

    RowTotals<kQuantizes> totals;
    for (int strip = 0; strip < strips.per_row(); ++strip) {
      load(strip);
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (!share.has(i)) break;
#pragma unroll
        for (int j = 0; j < kChunk; ++j) {
          totals.squares = fmaf(x[i].value(j), x[i].value(j), totals.squares);
          if (kQuantizes) totals.largest = max_keeping_nan(totals.largest, fabsf(product(i, j)));
        }
      }
    }
    totals.reduce(strips.width());
    const float mean = totals.squares / fmaxf(params.in.cols, 1);
    const float inverse = __frsqrt_rn(max_keeping_nan(mean + params.eps, FLT_MIN));

    const DType dtype = params.out.dtype;
    cast::Divider divide;
    if constexpr (kQuantizes) {
      const float scale = cast::dynamic_scale(static_cast<T>(totals.largest * inverse), cast::largest_of(dtype));
      const bool leads = row < params.in.rows && (threadIdx.x & (strips.width() - 1)) == 0;
      if (leads) *cast::element<float>(params.scale, row, 0) = scale;
      divide = cast::Divider(scale);
    }

    for (int strip = strips.per_row() - 1;; load(--strip)) {
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (!share.has(i)) break;
        const Values normal = rounded<T, kChunk>([&](int j) { return product(i, j) * inverse; });
        if constexpr (kQuantizes) {
          store(cast::Floats(normal, divide).to_bytes(dtype), i);
        } else {
          store(normal, i);
        }
      }
      if (strip == 0) break;
    }
  }

  // The order of the sum depends on the row's length alone, so a row's result does not depend on its batch.
  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const auto [rows, cols] = std::pair(args.in.rows, args.in.cols);
    const bool ragged = cols % kChunk;
    const Strips strips =
        ragged ? Strips(rows, cols, 1, ForRagged::kChunk, std::min<int64_t>(ceil_div(cols, 4), 32), kMaxThreads)
               : Strips(rows, cols, kChunk, kDepth, std::clamp<int64_t>(cols / kChunk, 1, 4), kMaxThreads);
    const int threads = std::max(strips.width(), 128);
    const Grid grid{ceil_div(rows * strips.width(), threads), threads};
    if (ragged) return launch_kernel<ForRagged>(grid, Params{args, strips}, queue);
    const auto regular = [](const Matrix& matrix) { return cast::is_regular(matrix, kChunk); };
    return cast::launch_for<RmsNorm>(regular(args.in) && regular(args.factor) && regular(args.out), grid,
                                     Params{args, strips}, queue);
  }
};

}  // namespace hilt::block
