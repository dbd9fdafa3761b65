// The base of a StepOp's kernel, which adds run(args) and either threads(args) or its own launch.
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/common/step.hpp"

namespace hilt {

constexpr unsigned kAllLanes = 0xffffffff;

__device__ __forceinline__ int64_t grid_thread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
__device__ __forceinline__ int lane_index() { return threadIdx.x % 32; }
__device__ __forceinline__ unsigned lanes_below() { return (1u << lane_index()) - 1; }

// Clears the lowest set bit and returns its place, or -1 if there is none.
__device__ __forceinline__ int pop_lowest(uint32_t& bits) {
  const int place = __ffs(bits) - 1;
  bits &= bits - 1;
  return place;
}

template <class Self, class Arguments, DType D = DType::I32, int Threads = 256>
struct Step {
  using Args = Arguments;
  using Op = StepOp<Args>;
  static constexpr Family kFamily = Family::Sm80;
  static constexpr DType kTraits = D;
  static constexpr int kMaxThreads = Threads;

  static cudaError_t launch(const Args& args, const Queue& queue) {
    const int64_t blocks = ceil_div(Self::threads(args), Threads);
    return blocks ? launch_kernel<Self>({blocks, Threads}, args, queue) : cudaSuccess;
  }
};

}  // namespace hilt
