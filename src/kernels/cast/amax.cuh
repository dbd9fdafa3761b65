// Each block writes the largest magnitude in its share of the matrix. A later launch combines them, so nothing needs
// atomics or zeroed memory.
#pragma once

#include "kernels/cast/chunk.cuh"

namespace hilt::cast {

template <Family F, DType D, Access A = Access::Regular>
struct Amax : Kernel<F, Kind::Amax, D> {
  using ForAny = Amax<F, D, Access::Any>;
  static constexpr int kMinBlocks = 4;
  static constexpr int kMaxThreads = 256;
  static constexpr int kChunk = 16 / size_of(D), kDepth = 8;
  using Values = Chunk<Float<D>, kChunk>;

  static __device__ __forceinline__ void run(const StripParams& params) {
    prefetch_and_wait<kDepth, Float<D>, A>(params.in, params.strips.share(blockIdx.x));
    float largest = 0;
    for (int64_t turn = blockIdx.x, turns = params.strips.blocks(kMaxThreads); turn < turns; turn += gridDim.x) {
      Values held[kDepth];
      Values::template load<A>(held, params.in, params.strips.share(turn));
      largest = amax_of(held, largest);
    }
    largest = group_max(largest, kMaxThreads);
    if (threadIdx.x == 0) params.maxima[blockIdx.x] = largest;
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const auto [rows, cols] = std::pair(args.in.rows, args.in.cols);
    const int64_t depth = ceil_div(rows * cols, args.maxima_count * kMaxThreads * kChunk);
    const Strips strips(rows, cols, kChunk, std::clamp<int64_t>(depth, 1, kDepth));
    return launch_for<Amax>(is_regular(args.in, kChunk), {args.maxima_count, kMaxThreads}, StripParams{args, strips},
                            queue);
  }
};

}  // namespace hilt::cast
