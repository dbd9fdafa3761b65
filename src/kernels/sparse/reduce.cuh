// Adds up the partial sums of a pair product.
#pragma once

#include "kernels/sparse/elements.cuh"

namespace hilt::sparse {

// `ways` lanes share four columns.
template <DType D>
struct Reduce : Step<Reduce<D>, ReduceArgs, D> {
  static int64_t threads(const ReduceArgs& args) { return args.out.rows * args.taps * (args.stride / 4) * args.ways; }

  static __device__ __forceinline__ void run(const ReduceArgs& args) {
    using Quad = Run<Sum<D>, 4>;
    Quad sum{};
    const int width = 32 / args.ways, way = lane_index() / width;
    const int64_t quads = args.stride / 4, slot_quads = args.out.rows * quads;
    const int64_t index = grid_thread() / 32 * width + lane_index() % width, tap = index / slot_quads;
    const int64_t place = index - tap * slot_quads, row = place / quads, col = (place - row * quads) * 4;
    if (tap < args.taps) {
      const Share share = args.shares[tap];
      const Quad* partials = static_cast<const Quad*>(args.partials) + share.first * slot_quads + place;
#pragma unroll 4
      for (int slot = way; slot < share.count; slot += args.ways) sum += Quad(partials[slot * slot_quads]);
    }
    for (int distance = width; distance < 32; distance *= 2) {
#pragma unroll
      for (auto& value : sum.values) value += __shfl_xor_sync(kAllLanes, value, distance);
    }
    if (tap >= args.taps || way != 0 || col >= args.cols) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int64_t at = tap * args.cols + min(col + i, args.cols - 1);
      sum.values[i] *= Sum<D>(args.alpha);
      if (args.beta != 0) sum.values[i] += Sum<D>(args.beta) * load_at<Sum<D>>(args.out, row, at);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (col + i < args.cols) store_at(args.out, row, tap * args.cols + col + i, sum.values[i]);
    }
  }
};

}  // namespace hilt::sparse
