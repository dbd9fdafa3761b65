// The Hopper GEMM for few tokens, whose time is that of reading the weights once.
//
// Weights are wgmma's tall operand, so a tile may be as narrow as 8 tokens. The blocks of a cluster divide K. Each
// then sends every 16 x 8 patch of its sums to the block that owns the patch, which adds them in rank order. While
// the previous kernel ends, a block only prefetches weights into L2, which is safe even if that kernel writes them.
#pragma once

#include "kernels/gemm/sm90_mainloop.cuh"

namespace hilt::gemm {

template <Family F, class Config>
struct SplitGemm {
  using Op = gemm::Op;
  static constexpr Family kFamily = F;
  static constexpr Op::Traits kTraits = Config::traits(Schedule::Split);
  static constexpr int kTileM = Config::kTileM, kTileN = Config::kTileN;
  static constexpr int kWarps = kTileN / 16;   // That multiply. One more loads operands, and another the factors.
  static constexpr int kPatches = kTileM / 8;  // Of one warp.
  static constexpr int kMaxThreads = 32 * (kWarps + 2);
  using Loop = Mainloop<Config::kB, Config::kA, kTileN / 64, 1, kTileM, 1, false>;

  struct Params {
    CUtensorMap tokens, weights;
    Op::Args args;
  };

  // Follows the stages and the inbox.
  struct Control {
    Factors<kTileM, kTileN> factors;
    Barrier full[kMaxStages], empty[kMaxStages];
    Barrier delivered;  // The inbox and the factors are complete.
  };
  static_assert(split_shared_bytes(kTileM, kTileN, 1, 1) ==
                Loop::kStageBytes + split_inbox_bytes(kTileM, kTileN, 1) + sizeof(Control));

  struct Share {
    int rank, first_row, first_col, first_step, steps;
  };

  // TMA is slow to fill rows that do not exist. Left unfilled, they only affect outputs that do not exist either.
  static __host__ __device__ int token_rows(const Op::Args& args) { return args.m < kTileM ? args.m : kTileM; }

  static __device__ __forceinline__ void load(const Params& params, const Share& share, uint8_t* stages, Ring ring) {
    const Op::Args& args = params.args;
    const auto k_at = [&](int step) { return (share.first_step + step) * kPromotionDepth; };
    cute::prefetch_tma_descriptor(&params.tokens);
    cute::prefetch_tma_descriptor(&params.weights);
    if (share.first_row == 0 && !(args.options.flags & 1)) {
      for (int step = 0; step < min(args.options.prefetch, share.steps); ++step) {
        cute::SM90_TMA_LOAD_2D::PREFETCH::copy(&params.weights, k_at(step), share.first_col);
      }
    }
    const bool read_once = args.m <= kTileM && !(args.options.flags & 2);
    const auto weight_hint = static_cast<uint64_t>(read_once ? CacheHint::EVICT_FIRST : CacheHint::EVICT_NORMAL);
    const int bytes = Loop::kTallBytes + token_rows(args) * kPromotionDepth;
    const int release_at = max(0, share.steps - 1 - args.options.lead);
    wait_for_previous_kernel();
    for (int step = 0; step < share.steps; ++step, ring.advance()) {
      uint64_t* arrived = ring.acquire(bytes);
      uint8_t* stage = stages + ring.index * Loop::kStageBytes;
      cute::SM90_TMA_LOAD_2D::copy(&params.weights, arrived, weight_hint, stage, k_at(step), share.first_col);
      cute::SM90_TMA_LOAD_2D::copy(&params.tokens, arrived, static_cast<uint64_t>(CacheHint::EVICT_NORMAL),
                                   stage + Loop::kTallBytes, k_at(step), share.first_row);
      if (step == release_at) release_next_kernel();
    }
  }

  // Patch p goes to rank p % split, where inbox[p / split][sender] holds it as its lanes' registers.
  static __device__ __forceinline__ void send(const float* sums, float4* inbox, Barrier& delivered, int rank,
                                              int split) {
    const int first = threadIdx.x / 32 * kPatches;
    int slot = first / split, owner = first % split;
#pragma unroll
    for (int j = 0; j < kPatches; ++j) {
      float4* target = inbox + (slot * split + rank) * 32 + threadIdx.x % 32;
      const float4 patch{sums[4 * j], sums[4 * j + 1], sums[4 * j + 2], sums[4 * j + 3]};
      if (owner == rank) {
        *target = patch;
      } else {
        store_remote(patch, target, delivered, owner);
      }
      if (++owner == split) {
        owner = 0;
        ++slot;
      }
    }
    delivered.arrive();
  }

  static __device__ __forceinline__ void store_remote(float4 value, float4* target, Barrier& barrier, int rank) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
            cute::set_block_rank(cute::cast_smem_ptr_to_uint(target), rank)),
        "r"(cute::set_block_rank(cute::cast_smem_ptr_to_uint(&barrier), rank)), "f"(value.x), "f"(value.y),
        "f"(value.z), "f"(value.w)
        : "memory");
  }

  // A lane takes two neighbouring features of two tokens, so that a warp writes whole 32-byte sectors.
  template <class T>
  static __device__ __forceinline__ void finish(const Op::Args& args, const Share& share, const float4* inbox,
                                                const Control& control, int owned) {
    const int split = args.options.split, lane = threadIdx.x % 32, feature = lane / 4 * 2;
    const float2* mine = reinterpret_cast<const float2*>(inbox + feature % 8 * 4 + lane % 4) + feature / 8;
#pragma unroll 2
    for (int slot = threadIdx.x / 32; slot < owned; slot += kWarps) {
      float2 first = {}, second = {};
#pragma unroll 2
      for (int sender = 0; sender < split; ++sender) {
        const float2* from = mine + (slot * split + sender) * 64;
        first = {first.x + from[0].x, first.y + from[8].x};
        second = {second.x + from[0].y, second.y + from[8].y};
      }
      const int patch = slot * split + share.rank;
      const int row = patch % kPatches * 8 + lane % 4 * 2, col = patch / kPatches * 16 + feature;
      first = control.factors.apply(first.x, first.y, row, col);
      second = control.factors.apply(second.x, second.y, row + 1, col);
      store_pair<T>(args, first, share.first_row + row, share.first_col + col);
      store_pair<T>(args, second, share.first_row + row + 1, share.first_col + col);
    }
  }

  static __device__ __forceinline__ void run(const Params& params) {
    extern __shared__ __align__(1024) uint8_t memory[];
    const Op::Args& args = params.args;
    const int split = args.options.split;
    uint8_t* after_stages = memory + args.options.stages * Loop::kStageBytes;
    float4* inbox = reinterpret_cast<float4*>(after_stages);
    Control& control = *reinterpret_cast<Control*>(after_stages + split_inbox_bytes(kTileM, kTileN, split));
    Ring ring{control.full, control.empty, args.options.stages};

    const int rank = blockIdx.x % split, tile = blockIdx.x / split, tiles_m = ceil_div(args.m, kTileM);
    const int steps = ceil_div(args.k, kPromotionDepth), first_step = steps * rank / split;
    const Share share{rank, tile % tiles_m * kTileM, tile / tiles_m * kTileN, first_step,
                      steps * (rank + 1) / split - first_step};
    const int owned = ceil_div(kWarps * kPatches - rank, split);

    ring.init(kWarps);
    if (threadIdx.x == 32) {
      control.delivered.init(32 * (kWarps + 1));
      control.delivered.expect_transaction(owned * (split - 1) * 32 * sizeof(float4));
    }
    cutlass::arch::fence_barrier_init();
    __syncthreads();
    if (split > 1) cute::cluster_arrive_relaxed();

    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (warp == kWarps) {
      if (cute::elect_one_sync()) load(params, share, memory, ring);
    } else if (warp == kWarps + 1) {
      if (share.first_row == 0 && (args.options.flags & 1) && args.options.prefetch) {
        const int first = share.first_step * kPromotionDepth;
        const int bytes = min(min(args.options.prefetch, share.steps) * kPromotionDepth, (args.k - first) & -16);
        for (int row = share.first_col + threadIdx.x % 32; row < min(args.n, share.first_col + kTileN); row += 32) {
          if (bytes > 0)
            asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(args.b.data + row * args.b.stride + first),
                         "r"(bytes));
        }
      }
      wait_for_previous_kernel();
      control.factors.template load<32>(args, share.first_row, share.first_col, threadIdx.x % 32);
      control.delivered.arrive();
    } else {
      typename Loop::Sums sums;
      Loop::multiply(sums, memory, ring, share.steps, warp / 4, [&](int stage) {
        if (threadIdx.x % 32 == 0) control.empty[stage].arrive();
      });
      if (split > 1) cute::cluster_wait();  // Every block's barrier exists by now.
      send(sums[0], inbox, control.delivered, rank, split);
      control.delivered.wait(0);
      with_float_type(args.epilogue.out_dtype, [&]<class T>(T) { finish<T>(args, share, inbox, control, owned); });
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    Params params{.args = args};
    if (auto error = encode_operand(params.tokens, args.a, args.m, args.k, token_rows(args))) return error;
    if (auto error = encode_operand(params.weights, args.b, args.n, args.k, kTileN)) return error;
    const int split = args.options.split;
    const Grid grid{int64_t{ceil_div(args.m, kTileM)} * ceil_div(args.n, kTileN) * split, kMaxThreads,
                    split_shared_bytes(kTileM, kTileN, split, args.options.stages), split};
    return launch_kernel<SplitGemm>(grid, params, queue);
  }
};

}  // namespace hilt::gemm
