// Philox4x32-10 under each row's key. Counter c gives columns 4c to 4c + 3, each from the top 24 bits of a word.
#pragma once

#include "kernels/cast/chunk.cuh"
#include "kernels/random/op.hpp"

namespace hilt::random {

__device__ __forceinline__ uint4 philox(uint64_t counter, uint64_t key) {
  uint4 state = make_uint4(counter, counter >> 32, 0, 0);
#pragma unroll
  for (uint32_t round = 0; round < 10; ++round) {
    const uint32_t key_low = key + round * 0x9e3779b9, key_high = (key >> 32) + round * 0xbb67ae85;
    const uint64_t first = uint64_t{state.x} * 0xd2511f53, second = uint64_t{state.z} * 0xcd9e8d57;
    state = make_uint4(second >> 32 ^ state.y ^ key_low, second, first >> 32 ^ state.w ^ key_high, first);
  }
  return state;
}

template <Family F>
struct KeyedUniform {
  using Op = random::Op;
  static constexpr Family kFamily = F;
  static constexpr Op::Traits kTraits{};
  static constexpr int kMaxThreads = 128;
  static constexpr int kChunk = 4, kDepth = 8;

  struct Params : Op::Args {
    Strips strips;
    bool regular;
  };

  template <cast::Access A>
  static __device__ __forceinline__ void fill(const Params& params, const Share& share) {
    const uint64_t key = static_cast<const uint64_t*>(params.keys.data)[share.row * params.keys.stride];
    const auto uniform = [](uint32_t word) { return __float_as_uint(static_cast<float>(word >> 8) * 0x1p-24f); };
    for (int i = 0; share.has(i); ++i) {
      const uint4 words = philox(static_cast<uint64_t>(share.col_of(i)) / kChunk, key);
      const cast::Chunk<float, kChunk> values{uniform(words.x), uniform(words.y), uniform(words.z), uniform(words.w)};
      values.template store<A>(params.out, share.row, share.col_of(i));
    }
  }

  static __device__ __forceinline__ void run(const Params& params) {
    const Share share = params.strips.share(blockIdx.x);
    release_next_kernel();
    wait_for_previous_kernel();
    if (!share.has(0)) return;
    params.regular ? fill<cast::Access::Regular>(params, share) : fill<cast::Access::Any>(params, share);
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const auto [rows, cols] = std::pair(args.out.rows, args.out.cols);
    const int depth = std::clamp<int64_t>(rows * cols / kChunk / (1024 * queue.multiprocessors), 1, kDepth);
    const Strips strips(rows, cols, kChunk, depth, std::min<int64_t>(ceil_div(cols, kChunk), 8));
    return launch_kernel<KeyedUniform>({strips.blocks(kMaxThreads), kMaxThreads},
                                       Params{args, strips, cast::is_regular(args.out, kChunk)}, queue);
  }
};

}  // namespace hilt::random
