// Products without tensor cores, for narrow groups and for fp64. A thread computes one element.
#pragma once

#include "kernels/sparse/shares.cuh"

namespace hilt::sparse {

template <DType D>
struct ScalarRows {
  using Op = RowOp;
  static constexpr Family kFamily = Family::Sm80;
  static constexpr Tile kTraits{Method::Scalar, D, 1, 1, 0, 8};
  static constexpr int kMaxThreads = 256;
  using T = Element<D>;
  using S = Sum<D>;

  static __device__ __forceinline__ void run(const Op::Args& args) {
    const Filter& filter = args.filter;
    const int64_t position = grid_thread() / args.out.cols;
    if (position >= args.table.rows) return;
    const int col = grid_thread() - position * args.out.cols, inputs = filter.inputs;
    const int64_t row = args.table.order[position];
    if (row < 0 || row >= args.out.rows) return;
    const int groups = inputs ? int(args.features.cols) / inputs : 1,
              first = col / (int(args.out.cols) / groups) * inputs;
    const T* weights = static_cast<const T*>(filter.data) + col * filter.output_stride;
    S sum = 0;
    const auto find = [&](int neighbour) { return &element<T>(args.features, neighbour, first); };
    for_each_neighbour<1>(args.table, position, args.features.rows, find, [&](int tap, int, const T* features) {
      for (int i = 0; i < inputs; ++i) {
        sum +=
            S(features[i * args.features.col_stride]) * S(weights[tap * filter.tap_stride + i * filter.input_stride]);
      }
    });
    S result[] = {Affine<S>::of(args, col)(sum)};
    if (args.ops.residual.data) result[0] += S(element<T>(args.ops.residual, row, col));
    activate(result, args.ops);
    if (args.beta != 0) result[0] += S(args.beta) * load_at<S>(args.out, row, col);
    store_at(args.out, row, col, result[0]);
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    return launch_kernel<ScalarRows>({ceil_div(args.table.rows * args.out.cols, kMaxThreads), kMaxThreads}, args,
                                     queue);
  }
};

template <DType D>
struct ScalarPairs {
  using Op = PairOp;
  static constexpr Family kFamily = Family::Sm80;
  static constexpr int kMaxThreads = 64, kLines = 32;
  static constexpr Tile kTraits{Method::Scalar, D, kMaxThreads, 1, 0, 32};
  using T = Element<D>;
  using S = Sum<D>;

  static constexpr int64_t tiles(const Op::Args& args) {
    return ceil_div(args.left.cols * (args.right.cols / args.groups), kMaxThreads);
  }

  static __device__ __forceinline__ void run(const Op::Args& args) {
    const int64_t slot = blockIdx.x / tiles(args), index = blockIdx.x % tiles(args) * kMaxThreads + threadIdx.x;
    const Assignment work = assign(args, slot, index == 0);
    const int64_t inputs = args.right.cols / args.groups, row = index / inputs, col = index % inputs;
    if (!work.parts || row >= args.left.cols) return;
    const int64_t right_col = row / (args.left.cols / args.groups) * inputs + col;
    S sum = 0;
    for (int64_t first = work.part * kLines; first < work.pairs; first += work.parts * kLines) {
      const PairLists::Pair* pairs = args.pairs.list(work.tap) + first;
      const int count = min(int64_t{kLines}, work.pairs - first);
      S run = 0;
#pragma unroll 8
      for (int i = 0; i < count; ++i) {
        const uint32_t left = pairs[i].row, right = pairs[i].neighbour;
        const bool present = left < args.left.rows && right < args.right.rows;
        run += present ? S(element<T>(args.left, left, row)) * S(element<T>(args.right, right, right_col)) : S(NAN);
      }
      sum += run;
    }
    S* partials = static_cast<S*>(args.partials) + (slot * args.left.cols + row) * args.stride;
    partials[col] = sum;
    for (int64_t padding = inputs; col == 0 && padding < args.stride; ++padding) partials[padding] = 0;
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    return launch_kernel<ScalarPairs>({args.slots * tiles(args), kMaxThreads}, args, queue);
  }
};

}  // namespace hilt::sparse
