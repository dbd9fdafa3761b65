// Floats to FP8 or int8, with one scale for each row.
//
// A group of threads keeps a row in registers between finding its maximum and encoding it. Only a row of more than one
// strip has parts that are read twice; with a whole block of 1024 threads, a strip is 32768 elements.
#pragma once

#include "kernels/cast/scaling.cuh"

namespace hilt::cast {

template <Family F, DType D>
struct QuantizeRows : Kernel<F, Kind::Rows, D> {
  static constexpr int kMaxThreads = 1024;
  static constexpr int kChunk = 16, kDepth = 2;
  using Values = Chunk<Float<D>, kChunk>;

  static __device__ __forceinline__ void run(const StripParams& params) { quantize(params, params.strips); }

  static __device__ __forceinline__ void quantize(const Op::Args& args, const Strips& strips) {
    const int64_t row = strips.group(blockIdx.x);
    Share share = strips.share(row, 0);
    prefetch_and_wait<kDepth, Float<D>>(args.in, share);

    Values held[kDepth];
    float largest = 0;
    int strip = 0;
    while (true) {
      Values::load(held, args.in, share);
      largest = amax_of(held, largest);
      if (strip + 1 == strips.per_row()) break;
      share = strips.share(row, ++strip);
    }
    const DType dtype = args.out.dtype;
    const float scale = dynamic_scale(group_max(largest, strips.width()), largest_of(dtype));
    if (row < args.in.rows && (threadIdx.x & (strips.width() - 1)) == 0) *element<float>(args.scale, row, 0) = scale;

    const Divider divide(scale);
    while (true) {
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (!share.has(i)) break;
        const Floats scaled(held[i], divide);
        (dtype == DType::I8 ? scaled.to_int8() : scaled.to_fp8(dtype)).store(args.out, row, share.col_of(i));
      }
      if (strip == 0) break;
      Values::load(held, args.in, share = strips.share(row, --strip));
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const auto [rows, cols] = std::pair(args.in.rows, args.in.cols);
    const bool short_rows = cols <= kMaxThreads / 2 * kChunk;
    const int depth = short_rows ? Strips::depth_for(rows * cols / kChunk, kDepth, queue.multiprocessors) : kDepth;
    const Strips strips(rows, cols, kChunk, depth, 1, kMaxThreads);
    const int threads = std::max(strips.width(), 128);
    return launch_kernel<QuantizeRows>({ceil_div(rows * strips.width(), threads), threads}, StripParams{args, strips},
                                       queue);
  }
};

}  // namespace hilt::cast
