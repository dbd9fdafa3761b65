// What the two versions of add share: their element types, and how threads divide the output.
#pragma once

#include <cutlass/bfloat16.h>
#include <cutlass/half.h>

#include "kernels/add/op.hpp"
#include "kernels/common/launch.cuh"
#include "kernels/common/strips.cuh"

namespace hilt::sum {

struct Params : Op::Args {
  Strips strips;
};

template <Family F, AddImpl Impl, DType D, bool Vectors>
struct Kernel {
  using Op = sum::Op;
  static constexpr Family kFamily = F;
  static constexpr Op::Traits kTraits{Impl, D, Vectors};

  using T =
      std::conditional_t<size_of(D) == 2, std::conditional_t<D == DType::F16, cutlass::half_t, cutlass::bfloat16_t>,
                         std::conditional_t<D == DType::F32, float, double>>;
  static constexpr int kMaxThreads = 256;
  static constexpr int kChunk = Vectors ? kVectorBytes / sizeof(T) : 1;
  static constexpr int kDepth = Vectors ? 2 : 8;

  static Params plan(const Op::Args& args, const Queue& queue) {
    int64_t rows = 1;
    for (int64_t size : args.row_sizes) rows *= size;
    const int depth = Strips::depth_for(rows * args.cols / kChunk, kDepth, queue.multiprocessors);
    if (args.a.is_column_major() || args.b.is_column_major()) {
      // A warp takes a patch whose rows and columns both fill a sector, or come as near to it as they can.
      const int width = !Vectors ? 8 : sizeof(T) == 2 ? 2 : 4;
      return {args, Strips(rows, args.cols, kChunk, depth, 1, width).downwards()};
    }
    return {args, Strips(rows, args.cols, kChunk, depth, !Vectors && args.cols > 4 ? 2 : 1)};
  }
};

}  // namespace hilt::sum
