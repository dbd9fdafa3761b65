// Floats to FP8 or int8, with one scale for each row.
//
// A group of threads keeps a row in registers between finding its maximum and encoding it. Only a row of more than one
// strip has parts that are read twice; with a whole block of 1024 threads, a strip is 32768 elements.
#pragma once

#include "kernels/cast/scaling.cuh"

namespace hilt::cast {

template <Family F, DType D, Access A = Access::Regular>
struct QuantizeRows : Kernel<F, Kind::Rows, D> {
  using ForAny = QuantizeRows<F, D, Access::Any>;
  static constexpr int kMaxThreads = 1024;
  static constexpr int kChunk = 16, kDepth = 2;
  using Values = Chunk<Float<D>, kChunk>;

  static __device__ __forceinline__ void run(const StripParams& params) { quantize(params, params.strips); }

  static __device__ __forceinline__ void quantize(const Op::Args& args, const Strips& strips) {
    const int64_t row = strips.group(blockIdx.x);
    Share share = strips.share(row, 0);
    prefetch_and_wait<kDepth, Float<D>, A>(args.in, share);

    Values held[kDepth];
    float largest = 0;
    int strip = 0;
    while (true) {
      Values::template load<A>(held, args.in, share);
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
        Floats(held[i], divide).to_bytes(dtype).template store<A>(args.out, row, share.col_of(i));
      }
      if (strip == 0) break;
      Values::template load<A>(held, args.in, share = strips.share(row, --strip));
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const auto [rows, cols] = std::pair(args.in.rows, args.in.cols);
    const bool short_rows = cols <= kMaxThreads / 2 * kChunk;
    const int depth = short_rows ? Strips::depth_for(rows * cols / kChunk, kDepth, queue.multiprocessors) : kDepth;
    const Strips strips(rows, cols, kChunk, depth, 1, kMaxThreads);
    const int threads = std::max(strips.width(), 128);
    return launch_for<QuantizeRows>(is_regular(args.in, kChunk) && is_regular(args.out, kChunk),
                                    {ceil_div(rows * strips.width(), threads), threads}, StripParams{args, strips},
                                    queue);
  }
};

// For rows too long and too few to fill the GPU with a block each. Each layer of the grid takes a row. A first launch,
// without an `out`, leaves a maximum for each block, and a second combines them and encodes.
template <Family F, DType D>
struct QuantizeLongRows : Kernel<F, Kind::LongRows, D> {
  static constexpr int kMaxThreads = 256;
  static constexpr int kChunk = 16, kDepth = 2;
  using Values = Chunk<Float<D>, kChunk>;

  static __device__ __forceinline__ void run(const StripParams& params) {
    const Strips& strips = params.strips;
    const int row = blockIdx.y;
    float* maxima = params.maxima + row * gridDim.x;
    prefetch_and_wait<kDepth, Float<D>>(params.in, strips.share(row, blockIdx.x));
    Values held[kDepth];
    float largest = 0;
    Divider divide;
    for (int64_t strip = blockIdx.x; strip < strips.per_row(); strip += gridDim.x) {
      const Share share = strips.share(row, strip);
      Values::load(held, params.in, share);
      if (!params.out.data) {
        largest = amax_of(held, largest);
        continue;
      }
      if (strip == blockIdx.x) {
        for (int i = threadIdx.x; i < gridDim.x; i += kMaxThreads) largest = max_keeping_nan(largest, maxima[i]);
        const float scale = dynamic_scale(group_max(largest, kMaxThreads), largest_of(params.out.dtype));
        if (strip == 0 && threadIdx.x == 0) *element<float>(params.scale, row, 0) = scale;
        divide = Divider(scale);
      }
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (share.has(i)) Floats(held[i], divide).to_bytes(params.out.dtype).store(params.out, row, share.col_of(i));
      }
    }
    if (params.out.data) return;
    largest = group_max(largest, kMaxThreads);
    if (threadIdx.x == 0) maxima[blockIdx.x] = largest;
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const int rows = args.in.rows;
    const Strips strips(rows, args.in.cols, kChunk, kDepth, kMaxThreads, kMaxThreads);
    const int64_t blocks = std::min(strips.per_row(), args.maxima_count / rows);
    return launch_kernel<QuantizeLongRows>({.blocks = blocks, .threads = kMaxThreads, .layers = rows},
                                           StripParams{args, strips}, queue);
  }
};

}  // namespace hilt::cast
