// Adds the parts of a product in a fixed order. A thread takes four neighbouring outputs, and shares them with others
// of its warp where the parts are many.
#pragma once

#include <algorithm>
#include <bit>

#include "kernels/common/launch.cuh"
#include "kernels/gemm/epilogue.cuh"
#include "kernels/gemm/sum_parts_op.hpp"

namespace hilt::gemm {

template <Family F>
struct SumParts {
  using Op = SumPartsOp;
  static constexpr Family kFamily = F;
  static constexpr Op::Traits kTraits = 0;
  static constexpr int kMaxThreads = 256, kInFlight = 8;

  struct Params : Op::Args {
    int sharers;
  };

  struct Place {
    int batch, row, col, acrosses;
    static __device__ int down(int) { return 0; }
    static __device__ int across(int i) { return i; }
    __device__ bool has(int i) const { return i < acrosses; }
  };

  static __device__ __forceinline__ float4 load(const float* from, int count) {
    if (count >= 4) return *reinterpret_cast<const float4*>(from);
    return {from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
  }

  static __device__ __forceinline__ void run(const Params& params) {
    const int lanes = 32 / params.sharers, lane = threadIdx.x % 32, per_row = ceil_div(params.n, 4);
    const int index = (blockIdx.x * kMaxThreads + threadIdx.x) / 32 * lanes + lane % lanes;
    const int row = index / per_row, col = index % per_row * 4;
    const Place place{0, row, col, params.n - col};
    const Epilogue& epilogue = params.epilogue;
    release_next_kernel();
    wait_for_previous_kernel();
    float sums[4] = {}, biases[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) biases[i] = bias_at(epilogue, min(col + i, params.n - 1));
    for (int first = lane / lanes; first < params.count && row < params.m; first += kInFlight * params.sharers) {
      float4 parts[kInFlight] = {};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int part = first + i * params.sharers;
        if (part < params.count)
          parts[i] = load(params.parts + 4 * (part * params.m * per_row + index), place.acrosses);
      }
#pragma unroll
      for (const float4& part : parts) sums[0] += part.x, sums[1] += part.y, sums[2] += part.z, sums[3] += part.w;
    }
    for (int distance = 16; distance >= lanes; distance /= 2) {
#pragma unroll
      for (float& sum : sums) sum += __shfl_xor_sync(~0u, sum, distance);
    }
    if (row >= params.m || lane >= lanes) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      sums[i] = finish(sums[i], epilogue.alpha.real, {1, biases[i]});
    }
    complete(sums, epilogue, place, epilogue.in_pairs);
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const int sharers = std::min(8u, std::bit_ceil<unsigned>(ceil_div(args.count, kInFlight)));
    const int64_t threads = int64_t{args.m} * ceil_div(args.n, 4) * sharers;
    return launch_kernel<SumParts>({ceil_div(threads, kMaxThreads), kMaxThreads}, Params{args, sharers}, queue);
  }
};

}  // namespace hilt::gemm
