// Each block writes the largest magnitude in its share of the matrix. A later kernel combines them, so nothing needs
// atomics or zeroed memory.
#pragma once

#include "kernels/cast/chunk.cuh"

namespace hilt::cast {

template <Family F, DType D>
struct Amax : Kernel<F, Kind::Amax, D> {
  static constexpr int kMaxThreads = Sweep::kThreads;

  static __device__ __forceinline__ void run(const Op::Args& args) {
    release_next_kernel();
    wait_for_previous_kernel();
    float largest = 0;
    for (int64_t batch = blockIdx.x, end = Sweep::batches(args.in); batch < end; batch += gridDim.x) {
      Sweep::batch<Float<D>>(args.in, batch, [&](const auto& chunk, int64_t, int64_t) {
        largest = max_keeping_nan(largest, chunk.amax());
      });
    }
    largest = group_max(largest, kMaxThreads);
    if (threadIdx.x == 0) args.maxima[blockIdx.x] = largest;
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    return launch_kernel<Amax>({args.maxima_count, kMaxThreads}, args, queue);
  }
};

}  // namespace hilt::cast
