// add in CuTe. Layouts do the indexing, so broadcasting is only a stride of zero.
//
// A thread sees its share of each tensor as (chunk, depth), copies both addends to registers, and stores their sum.
#pragma once

#include <cute/tensor.hpp>

#include "kernels/add/kernel.cuh"

namespace hilt::sum {

template <Family F, DType D, bool Vectors>
struct Cute : Kernel<F, AddImpl::Cute, D, Vectors> {
  using Base = Kernel<F, AddImpl::Cute, D, Vectors>;
  using T = typename Base::T;
  using ShareShape = cute::Shape<cute::Int<Base::kChunk>, cute::Int<Base::kDepth>>;

  static __device__ __forceinline__ auto as_tuple(const PerRowDim& values) {
    return cute::make_tuple(values[0], values[1], values[2], values[3]);
  }

  template <class Element, class Stride>
  static __device__ __forceinline__ auto view(Element* row, Stride col_stride, const Share& share) {
    return cute::make_tensor(cute::make_gmem_ptr(row + share.col * col_stride), ShareShape{},
                             cute::make_stride(col_stride, share.step * col_stride));
  }

  template <class Tensor>
  static __device__ __forceinline__ auto load(const Tensor& source, const Share& share) {
    auto fragment = cute::make_tensor<T>(ShareShape{});
    const int64_t col_stride = cute::stride<0>(source);
    if (col_stride == 0) {
      cute::fill(fragment, source(0));
      return fragment;
    }
    const auto each_chunk = [&](auto copy) {
#pragma unroll
      for (int i = 0; i < Base::kDepth; ++i) {
        if (share.has(i)) copy(source(cute::_, i), fragment(cute::_, i));
      }
    };
    if (Vectors && col_stride != 1) [[unlikely]] {
      each_chunk([](const auto& from, auto to) { cute::copy(from, to); });
    } else {
      each_chunk(
          [](const auto& from, auto to) { cute::copy_aligned(cute::make_tensor(from.data(), to.layout()), to); });
    }
    return fragment;
  }

  static __device__ __forceinline__ void run(const Params& params) {
    const Share share = params.strips.share(blockIdx.x);
    const auto rows = as_tuple(params.row_sizes);
    // With one dimension of rows, the usual case, a coordinate needs no division.
    const auto coord = share.row < params.row_sizes[0] ? as_tuple({share.row}) : cute::idx2crd(share.row, rows);
    const auto view_of = [&](const Operand& x) {
      const auto layout = cute::make_layout(rows, as_tuple(x.row_strides));
      return view(static_cast<const T*>(x.data) + layout(coord), x.col_stride, share);
    };
    const auto a = view_of(params.a), b = view_of(params.b);
    auto out = view(static_cast<T*>(params.out) + share.row * params.cols, cute::_1{}, share);
    release_next_kernel();
    wait_for_previous_kernel();
    if (!share.has(0)) return;

    auto left = load(a, share), right = load(b, share);
#pragma unroll
    for (int i = 0; i < Base::kDepth; ++i) {
      if (!share.has(i)) break;
      cute::transform(left(cute::_, i), right(cute::_, i), left(cute::_, i), cute::plus{});
      cute::copy_aligned(left(cute::_, i), out(cute::_, i));
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const Params params = Base::plan(args, queue);
    return launch_kernel<Cute>({params.strips.blocks(Base::kMaxThreads), Base::kMaxThreads}, params, queue);
  }
};

}  // namespace hilt::sum
