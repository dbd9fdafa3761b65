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

  // `rows` are this lane's upper and lower row in each block of 16. Each step covers all the sums before the next
  // starts, so that one which a layer lacks costs it a single branch.
  template <int Blocks>
  static __device__ __forceinline__ void store(const RowOp::Args& args, const Affine<float>* affines, int first_channel,
                                               const int (&rows)[2 * Blocks], float (&sums)[Blocks][Cols / 2]) {
    const int own = lane_index() % 4 * kLength, channels = int(args.out.cols) - first_channel - own;
    const auto sum = [&](int span, int row, int i) -> float& {
      return sums[row / 2][span * kSpan / 2 + i / 2 * 4 + row % 2 * 2 + i % 2];
    };
    const auto is_stored = [&](int span, int row) {
      return span * kSpan < channels && uint32_t(rows[row]) < uint32_t(args.out.rows);
    };
    const auto offset_in = [&](const Matrix& matrix, int span, int row) {
      return int64_t{rows[row]} * int(matrix.row_stride) + (first_channel + own) + span * kSpan;
    };

#pragma unroll
    for (int span = 0; span < kSpans; ++span) {
      if (span * kSpan >= channels) continue;
      const auto run = *reinterpret_cast<const Run<Affine<float>, kLength>*>(affines + own + span * kSpan);
#pragma unroll
      for (int i = 0; i < 2 * Blocks * kLength; ++i) {
        float& value = sum(span, i / kLength, i % kLength);
        value = run.values[i % kLength](value);
      }
    }
    if (const auto* residual = static_cast<const Float<D>*>(args.ops.residual.data)) {
#pragma unroll
      for (int place = 0; place < 2 * Blocks * kSpans; ++place) {
        const int span = place % kSpans, row = place / kSpans;
        // A run that is not stored reads the first instead, since a branch would keep the loads from overlapping.
        const int64_t offset = is_stored(span, row) ? offset_in(args.ops.residual, span, row) : 0;
        const auto run = *reinterpret_cast<const Run<Float<D>, kLength>*>(residual + offset);
#pragma unroll
        for (int i = 0; i < kLength; ++i) sum(span, row, i) += static_cast<float>(run.values[i]);
      }
    }
    activate(reinterpret_cast<float (&)[Blocks * Cols / 2]>(sums), args.ops);

#pragma unroll
    for (int place = 0; place < 2 * Blocks * kSpans; ++place) {
      const int span = place % kSpans, row = place / kSpans;
      float values[kLength];
#pragma unroll
      for (int i = 0; i < kLength; ++i) values[i] = sum(span, row, i);
      if (!is_stored(span, row)) continue;
      const int64_t offset = offset_in(args.out, span, row);
      if (Plain || args.out.dtype == D) {
        store_run(static_cast<Float<D>*>(args.out.data) + offset, values, Plain ? 0 : args.beta);
      } else {
        store_run(static_cast<float*>(args.out.data) + offset, values, args.beta);
      }
    }
  }

 private:
  static constexpr int kSpans = Cols / kSpan;

  template <class T>
  static __device__ __forceinline__ void store_run(T* out, float (&values)[kLength], float beta) {
    if (beta != 0) {
      const auto old = *reinterpret_cast<const Run<T, kLength>*>(out);
#pragma unroll
      for (int i = 0; i < kLength; ++i) values[i] += beta * static_cast<float>(old.values[i]);
    }
    Run<decltype(make_pair<T>(0, 0)), kLength / 2> pairs;
#pragma unroll
    for (int i = 0; i < kLength / 2; ++i) pairs.values[i] = make_pair<T>(values[2 * i], values[2 * i + 1]);
    *reinterpret_cast<decltype(pairs)*>(out) = pairs;
  }
};

}  // namespace hilt::sparse
