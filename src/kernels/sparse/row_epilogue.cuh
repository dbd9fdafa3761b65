// Stores a warp's sums straight from its registers.
//
// Tensor cores leave each lane two adjacent columns out of every eight. Weights are fed to them in an order that turns
// those into runs of adjacent channels, so that a lane stores 16 bytes at once without passing through shared memory.
#pragma once

#include "kernels/sparse/elements.cuh"

namespace hilt::sparse {

// A plain epilogue writes the features' type and never reads the output, in a third of the instructions.
template <DType D, int Cols, bool Plain>
struct RowEpilogue {
  static constexpr int kLength = Cols % 32 == 0 ? 8 : 4, kSpan = 4 * kLength;

  // The channel that a tensor core's column computes, and the reverse.
  static __device__ __forceinline__ int channel_of(int column) {
    return column / kSpan * kSpan + column % 8 / 2 * kLength + column % kSpan / 8 * 2 + column % 2;
  }
  static __device__ __forceinline__ int column_of(int channel) {
    return channel / kSpan * kSpan + channel % kLength / 2 * 8 + channel % kSpan / kLength * 2 + channel % 2;
  }

  // The block's first `threads` fill `affines`, for `count` channels from `first`.
  static __device__ __forceinline__ void prepare(const RowOp::Args& args, Affine<float>* affines, int first, int count,
                                                 int threads) {
    for (int i = threadIdx.x; i < count && first + i < args.out.cols; i += threads) {
      affines[i] = Affine<float>::of(args, first + i);
    }
  }

  // `rows` are this lane's upper and lower row in each block of 16.
  template <int Blocks>
  static __device__ __forceinline__ void store(const RowOp::Args& args, const Affine<float>* affines, int first_channel,
                                               const int (&rows)[2 * Blocks], const float (&sums)[Blocks][Cols / 2]) {
#pragma unroll
    for (int span = 0; span < Cols / kSpan; ++span) {
      const int channel = span * kSpan + lane_index() % 4 * kLength;
      if (first_channel + channel >= int(args.out.cols)) continue;
      struct alignas(16) Run {
        Affine<float> of[kLength];
      };
      const Run run = *reinterpret_cast<const Run*>(affines + channel);
#pragma unroll
      for (int row = 0; row < 2 * Blocks; ++row) {
        float values[kLength];
#pragma unroll
        for (int i = 0; i < kLength; ++i) {
          values[i] = run.of[i](sums[row / 2][span * kSpan / 2 + i / 2 * 4 + row % 2 * 2 + i % 2], args.ops.relu);
        }
        if (uint32_t(rows[row]) >= uint32_t(args.out.rows)) continue;
        const int64_t offset = int64_t{rows[row]} * int(args.out.row_stride) + (first_channel + channel);
        if (Plain || args.out.dtype == D) {
          store_run(static_cast<Float<D>*>(args.out.data) + offset, values, Plain ? 0 : args.beta);
        } else {
          store_run(static_cast<float*>(args.out.data) + offset, values, args.beta);
        }
      }
    }
  }

 private:
  template <class T>
  static __device__ __forceinline__ void store_run(T* out, float (&values)[kLength], float beta) {
    using Pair = decltype(make_pair<T>(0, 0));
    constexpr int kAlignment = kLength * sizeof(T) < 16 ? 8 : 16;
    if (beta != 0) {
      struct alignas(kAlignment) Old {
        T values[kLength];
      };
      const Old old = *reinterpret_cast<const Old*>(out);
#pragma unroll
      for (int i = 0; i < kLength; ++i) values[i] += beta * static_cast<float>(old.values[i]);
    }
    struct alignas(kAlignment) Run {
      Pair pairs[kLength / 2];
    } run;
#pragma unroll
    for (int i = 0; i < kLength / 2; ++i) run.pairs[i] = make_pair<T>(values[2 * i], values[2 * i + 1]);
    *reinterpret_cast<Run*>(out) = run;
  }
};

}  // namespace hilt::sparse
