// Floats to FP8 or int8, with one scale for each row.
//
// A group of threads keeps a row in registers between finding its maximum and encoding it. Only a row of more than one
// strip, 32768 elements, has parts that are read twice.
#pragma once

#include "kernels/cast/scaling.cuh"

namespace hilt::cast {

template <Family F, DType D, int kChunk = 16, int kDepth = 2, int MB = 1>
struct QuantizeRows : Kernel<F, Kind::Rows, D> {
  static constexpr int kMinBlocks = MB;  // TUNE
  static constexpr int kMaxThreads = MB > 2 ? 256 : 1024;
  using Values = Chunk<Float<D>, kChunk>;

  static __device__ __forceinline__ void run(const StripParams& params) {
    const Strips& strips = params.strips;
    const int64_t row = strips.group(blockIdx.x);
    Share share = strips.share(row, 0);
    release_next_kernel();
    wait_for_previous_kernel();

    Values held[kDepth];
    float largest = 0;
    int strip = 0;
    while (true) {
      Values::load(held, params.in, share);
      largest = amax_of(held, largest);
      if (strip + 1 == strips.per_row()) break;
      share = strips.share(row, ++strip);
    }
    const DType dtype = params.out.dtype;
    const float scale = dynamic_scale(group_max(largest, strips.width()), largest_of(dtype));
    if (row < params.in.rows && (threadIdx.x & (strips.width() - 1)) == 0) *element<float>(params.scale, row, 0) = scale;

    const Divider divide(scale);
    while (true) {
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (!share.has(i)) break;
        const Floats scaled(held[i], divide);
        (dtype == DType::I8 ? scaled.to_int8() : scaled.to_fp8(dtype)).store(params.out, row, share.col_of(i));
      }
      if (strip == 0) break;
      Values::load(held, params.in, share = strips.share(row, --strip));
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const auto [rows, cols] = std::pair(args.in.rows, args.in.cols);
    // With few rows the time is one row's latency, so more threads share each.
    int depth = rows <= queue.multiprocessors && cols <= kMaxThreads * kChunk ? 1 : kDepth;
    if (args.tune[0]) depth = args.tune[0];  // TUNE
    const Strips strips(rows, cols, kChunk, depth, 1, kMaxThreads);
    const int threads = std::max(strips.width(), 128);
    return launch_kernel<QuantizeRows>({ceil_div(rows * strips.width(), threads), threads}, StripParams{args, strips}, queue);
  }
};

}  // namespace hilt::cast
