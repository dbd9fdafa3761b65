// add in CUTLASS's thread-level parts: fast division for the indices, predicated loads of arrays, and a packed plus.
#pragma once

#include <cutlass/arch/memory.h>
#include <cutlass/array.h>
#include <cutlass/fast_math.h>
#include <cutlass/functional.h>

#include "kernels/add/kernel.cuh"

namespace hilt::sum {

template <Family F, DType D, bool Vectors>
struct Cutlass : Kernel<F, AddImpl::Cutlass, D, Vectors> {
  using Base = Kernel<F, AddImpl::Cutlass, D, Vectors>;
  using T = typename Base::T;
  using Access = cutlass::Array<T, Base::kChunk>;

  struct Params : sum::Params {
    cutlass::FastDivmodU64 dividers[kRowDims - 1];
  };

  static __device__ __forceinline__ void load(Access (&fragment)[Base::kDepth], const T* first, int64_t col_stride,
                                              const Share& share) {
    if (col_stride == 0) {
#pragma unroll
      for (Access& access : fragment) access.fill(*first);
      return;
    }
    if (Vectors && col_stride != 1) [[unlikely]] {
#pragma unroll
      for (int i = 0; i < Base::kDepth * Base::kChunk; ++i) {
        const int chunk = i / Base::kChunk, j = i % Base::kChunk;
        fragment[chunk][j] = share.has(chunk) ? first[(chunk * share.step + j) * col_stride] : T{};
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < Base::kDepth; ++i) {
      fragment[i].clear();
      cutlass::arch::global_load<Access, sizeof(Access)>(fragment[i], first + i * share.step * col_stride,
                                                         share.has(i));
    }
  }

  static __device__ __forceinline__ void run(const Params& params) {
    const Share share = params.strips.share(blockIdx.x);
    const T* a = static_cast<const T*>(params.a.data) + share.col * params.a.col_stride;
    const T* b = static_cast<const T*>(params.b.data) + share.col * params.b.col_stride;
    uint64_t rest = share.row;
#pragma unroll
    for (int dim = 0; dim < kRowDims && rest; ++dim) {
      uint64_t index = rest;
      rest = dim < kRowDims - 1 && index >= params.row_sizes[dim] ? params.dividers[dim].divmod(index, rest) : 0;
      a += index * params.a.row_strides[dim];
      b += index * params.b.row_strides[dim];
    }
    T* out = static_cast<T*>(params.out) + share.row * params.cols;
    release_next_kernel();
    wait_for_previous_kernel();
    if (!share.has(0)) return;

    Access left[Base::kDepth], right[Base::kDepth];
    load(left, a, params.a.col_stride, share);
    load(right, b, params.b.col_stride, share);
#pragma unroll
    for (int i = 0; i < Base::kDepth; ++i) {
      const Access total = cutlass::plus<Access>()(left[i], right[i]);
      cutlass::arch::global_store<Access, sizeof(Access)>(total, out + share.col_of(i), share.has(i));
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    Params params{Base::plan(args, queue), {}};
    for (int dim = 0; dim < kRowDims - 1; ++dim) params.dividers[dim] = cutlass::FastDivmodU64(args.row_sizes[dim]);
    return launch_kernel<Cutlass>({params.strips.blocks(Base::kMaxThreads), Base::kMaxThreads}, params, queue);
  }
};

}  // namespace hilt::sum
