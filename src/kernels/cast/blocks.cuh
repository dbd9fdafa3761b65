// The kernels that carry a matrix past an encoder.
//
// OnePass reads each element once. TwoPasses serves a dynamic per-tensor scale in one launch: it finds the maximum,
// waits for the whole grid, and then encodes backwards, starting with what is still in registers and in L2.
#pragma once

#include <cooperative_groups.h>

#include "kernels/cast/encoders.cuh"

namespace hilt::cast {

template <class Encoder, class Values, int Depth>
__device__ __forceinline__ void encode_share(const Encoder& encode, const Values (&held)[Depth], const Share& share,
                                             int depth) {
#pragma unroll
  for (int i = 0; i < Depth; ++i) {
    if (i < depth) encode(held[i], {share.row, share.col_of(i), share.has(i)});
  }
}

template <Family F, DType D, class Encoder, int kDepth = 2, int MB = 1>
struct OnePass : Kernel<F, Encoder::kKind, D> {
  static constexpr int kMinBlocks = MB;  // TUNE
  static constexpr int kMaxThreads = 256;
  using Values = Chunk<Float<D>, kEncoded>;

  static __device__ __forceinline__ void run(const StripParams& params) {
    const Share share = params.strips.share(blockIdx.x);
    release_next_kernel();
    wait_for_previous_kernel();
    Values held[kDepth];
    Values::load(held, params.in, share);
    encode_share(Encoder(params), held, share, params.strips.depth());
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const auto [rows, cols] = std::pair(args.in.rows, args.in.cols);
    int depth = Strips::depth_for(rows * cols / kEncoded, kDepth, queue.multiprocessors);
    if (args.tune[0]) depth = args.tune[0];  // TUNE
    int threads = 128;
    if (args.tune[1]) threads = args.tune[1];  // TUNE
    const Strips strips(rows, cols, kEncoded, depth, Encoder::kLanes);
    return launch_kernel<OnePass>({strips.blocks(threads), threads}, StripParams{args, strips}, queue);
  }
};

template <Family F, DType D, class Encoder, int kDepth = 2>
struct TwoPasses : Kernel<F, Encoder::kDynamicKind, D> {
  static constexpr int kMaxThreads = 512;
  static constexpr int kMinBlocks = 2;
  using Values = Chunk<Float<D>, kEncoded>;

  struct Params : StripParams {
    int64_t turns;  // The blocks that one pass would take.
  };

  static __device__ __forceinline__ float grid_max(float value, float* maxima) {
    value = group_max(value, blockDim.x);
    if (gridDim.x == 1) return value;
    if (threadIdx.x == 0) maxima[blockIdx.x] = value;
    cooperative_groups::this_grid().sync();
#pragma unroll 1
    for (int i = threadIdx.x; i < gridDim.x; i += blockDim.x) value = max_keeping_nan(value, __ldcg(maxima + i));
    return group_max(value, blockDim.x);
  }

  static __device__ __forceinline__ void run(const Params& params) {
    wait_for_previous_kernel();
    Values held[kDepth];
    Share share;
    float largest = 0;
    int64_t turn = blockIdx.x;
    for (;; turn += gridDim.x) {
      Values::load(held, params.in, share = params.strips.share(turn));
      largest = amax_of(held, largest);
      if (turn + gridDim.x >= params.turns) break;
    }
    const Encoder encode(params, grid_max(largest, params.maxima));
    release_next_kernel();
    while (true) {
      encode_share(encode, held, share, params.strips.depth());
      if ((turn -= gridDim.x) < 0) break;
      Values::load(held, params.in, share = params.strips.share(turn));
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const auto [rows, cols] = std::pair(args.in.rows, args.in.cols);
    Strips strips(rows, cols, kEncoded, kDepth);
    int threads = kMaxThreads;
    if (strips.blocks(kMaxThreads) > 1) {
      strips = Strips(rows, cols, kEncoded, Strips::depth_for(rows * cols / kEncoded, kDepth, queue.multiprocessors));
    }
    if (args.tune[0]) strips = Strips(rows, cols, kEncoded, args.tune[0]);  // TUNE
    if (args.tune[1]) threads = args.tune[1];  // TUNE
    const Params params{{args, strips}, strips.blocks(threads)};
    // A process that is limited to part of the GPU has room for fewer blocks than the device reports.
    for (int64_t blocks = std::min<int64_t>({params.turns, args.maxima_count, kMinBlocks * queue.multiprocessors});;
         blocks /= 2) {
      const Grid grid{.blocks = blocks, .threads = threads, .cooperative = blocks > 1};
      const cudaError_t status = launch_kernel<TwoPasses>(grid, params, queue);
      if (status != cudaErrorCooperativeLaunchTooLarge) return status;
    }
  }
};

}  // namespace hilt::cast
