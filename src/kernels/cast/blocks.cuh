// The kernels that carry a matrix past an encoder.
//
// OnePass reads each element once. TwoPasses serves a dynamic per-tensor scale in one launch: it finds the maximum,
// waits for the whole grid, and then encodes backwards, starting with what is still in registers and in L2.
#pragma once

#include <cooperative_groups.h>

#include "kernels/cast/encoders.cuh"

namespace hilt::cast {

inline bool is_regular(const Op::Args& args) {
  return is_regular(args.in, kEncoded) && is_regular(args.out, args.out.dtype == DType::E2M1 ? kEncoded / 2 : kEncoded);
}

template <Access A, class Encoder, class Values, int Depth>
__device__ __forceinline__ void encode_share(const Encoder& encode, const Values (&held)[Depth], const Share& share,
                                             int depth) {
#pragma unroll
  for (int i = 0; i < Depth; ++i) {
    if (i == 0 || i < depth) encode(held[i], Place<A>{share.row, share.col_of(i), share.has(i)});
  }
}

template <Family F, DType D, class Encoder, Access A = Access::Regular>
struct OnePass : Kernel<F, Encoder::kKind, D> {
  using ForAny = OnePass<F, D, Encoder, Access::Any>;
  static constexpr int kMaxThreads = 128;
  // An encoder with little arithmetic fits in 32 registers with one chunk, and twice the warps then beat two chunks
  // each.
  static constexpr bool kLean = F == Family::Sm90 && size_of(D) == 2 && A == Access::Regular;
  static constexpr int kDepth = kLean && Encoder::kLight ? 1 : 2;
  static constexpr int kMinBlocks = kDepth == 1 ? 16 : kLean && Encoder::kKind == Kind::Nvfp4 ? 12 : 1;
  using Values = Chunk<Float<D>, kEncoded>;

  static __device__ __forceinline__ void run(const StripParams& params) {
    const Share share = params.strips.share(blockIdx.x);
    prefetch_and_wait<kDepth, Float<D>, A>(params.in, share);
    Values held[kDepth];
    Values::template load<A>(held, params.in, share);
    encode_share<A>(Encoder(params), held, share, params.strips.depth());
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const auto [rows, cols] = std::pair(args.in.rows, args.in.cols);
    const bool regular = is_regular(args);
    const int depth =
        Strips::depth_for(rows * cols / kEncoded, regular ? kDepth : ForAny::kDepth, 4 * queue.multiprocessors);
    const Strips strips = strips_of(args.in, cols, kEncoded, depth, Encoder::kLanes);
    return launch_for<OnePass>(regular, {strips.blocks(kMaxThreads), kMaxThreads}, StripParams{args, strips}, queue);
  }
};

struct TwoPassParams : StripParams {
  int64_t turns;  // The blocks that one pass would take.
  bool is_cluster;
};

template <Family F, DType D, class Encoder, Access A = Access::Regular>
struct TwoPasses : Kernel<F, Encoder::kDynamicKind, D> {
  using ForAny = TwoPasses<F, D, Encoder, Access::Any>;
  static constexpr int kMaxThreads = 512;
  static constexpr int kMinBlocks = 2;
  static constexpr int kDepth = 2;
  using Values = Chunk<Float<D>, kEncoded>;
  using Params = TwoPassParams;

  static __device__ __forceinline__ float grid_max(float value, const Params& params) {
    value = group_max(value, blockDim.x);
    if (gridDim.x == 1) return value;
    if (threadIdx.x == 0) params.maxima[blockIdx.x] = value;
    if (!params.is_cluster) cooperative_groups::this_grid().sync();
#if __CUDA_ARCH__ >= 900
    if (params.is_cluster) cooperative_groups::this_cluster().sync();
#endif
#pragma unroll 1
    for (int i = threadIdx.x; i < gridDim.x; i += blockDim.x) value = max_keeping_nan(value, __ldcg(params.maxima + i));
    return group_max(value, blockDim.x);
  }

  static __device__ __forceinline__ void run(const Params& params) {
    int64_t turn = blockIdx.x;
    Share share = params.strips.share(turn);
    prefetch_and_wait<kDepth, Float<D>, A>(params.in, share);
    Values held[kDepth];
    float largest = 0;
    while (true) {
      Values::template load<A>(held, params.in, share);
      largest = amax_of(held, largest);
      if (turn + gridDim.x >= params.turns) break;
      share = params.strips.share(turn += gridDim.x);
    }
    const Encoder encode(params, grid_max(largest, params));
    while (true) {
      encode_share<A>(encode, held, share, params.strips.depth());
      if ((turn -= gridDim.x) < 0) break;
      Values::template load<A>(held, params.in, share = params.strips.share(turn));
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    // One block needs no barrier, and a cluster's costs far less than a grid's.
    constexpr int kCheapBlocks = F == Family::Sm90 ? 8 : 1;
    const Strips shallow = strips_of(args.in, args.in.cols, kEncoded, 1);
    const Strips deep = strips_of(args.in, args.in.cols, kEncoded, kDepth);
    const bool is_cheap = deep.blocks(kMaxThreads) <= kCheapBlocks;
    const int room = is_cheap ? kCheapBlocks : queue.multiprocessors;
    const Strips& strips = shallow.blocks(kMaxThreads) <= room ? shallow : deep;
    const int threads = strips.blocks(kMaxThreads / 2) <= room ? kMaxThreads / 2 : kMaxThreads;
    const Params params{{args, strips}, strips.blocks(threads), is_cheap};
    if (is_cheap) {
      const int blocks = std::min(params.turns, args.maxima_count);
      return launch_for<TwoPasses>(is_regular(args), {.blocks = blocks, .threads = threads, .cluster = blocks}, params,
                                   queue);
    }
    // A process that is limited to part of the GPU has room for fewer blocks than the device reports.
    for (int64_t blocks = std::min<int64_t>({params.turns, args.maxima_count, kMinBlocks * queue.multiprocessors});;
         blocks /= 2) {
      const Grid grid{.blocks = blocks, .threads = threads, .cooperative = blocks > 1};
      const cudaError_t status = launch_for<TwoPasses>(is_regular(args), grid, params, queue);
      if (status != cudaErrorCooperativeLaunchTooLarge) return status;
    }
  }
};

}  // namespace hilt::cast
