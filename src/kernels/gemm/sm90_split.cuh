// The Hopper GEMM for few tokens, whose time is that of reading the weights once.
//
// Weights are wgmma's tall operand, so a tile may be as narrow as 16 tokens. The blocks of a cluster divide K. Each
// then sends each patch of 8 tokens to the block that owns the patch, which adds them up in a fixed order. While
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
  static constexpr int kConsumers = 32 * kWarps;
  static constexpr int kMaxThreads = kConsumers + 64;
  static constexpr int kTokenBytes = kTileM * kPromotionDepth;  // A stage holds these, then the weights.
  using Loop = Mainloop<Config::kB, Config::kA, 1, kTileM, Promotion::Overlapped>;

  struct Params {
    CUtensorMap tokens, weights;
    Op::Args args;
  };

  // Follows the stages and the inbox.
  struct Control {
    Factors<kTileM, kTileN> factors;
    Barrier full[SplitMemory::kMaxStages], empty[SplitMemory::kMaxStages];
    Barrier delivered;     // The inbox and the factors are complete.
    volatile int started;  // The previous kernel has ended.
  };
  static_assert(SplitMemory(kTileM, kTileN, {}).bytes - SplitMemory(kTileM, kTileN, {}).control_offset ==
                sizeof(Control));

  struct Share {
    int rank, first_step, steps, patches;
    int first_row, first_own_row, first_col, cols;  // Rows before first_own_row belong to the tile above.

    __device__ bool owns(int patch) const { return static_cast<unsigned>(patch - rank * patches) < patches; }
  };

  static __device__ __forceinline__ void load(const Params& params, const Share& share, uint8_t* stages, Ring ring,
                                              Control& control) {
    const Op::Args& args = params.args;
    const auto k_at = [&](int step) { return (share.first_step + step) * kPromotionDepth; };
    cute::prefetch_tma_descriptor(&params.tokens);
    cute::prefetch_tma_descriptor(&params.weights);
    const bool read_once = args.m <= kTileM;
    const auto weight_hint = static_cast<uint64_t>(read_once ? CacheHint::EVICT_FIRST : CacheHint::EVICT_NORMAL);
    const int bytes = (args.options.width + rows_loaded(args.m, kTileM)) * kPromotionDepth;
    const int release_at = max(0, share.steps - 1 - args.options.lead);
    wait_for_previous_kernel();
    control.started = 1;
    for (int step = 0; step < share.steps; ++step, ring.advance()) {
      uint64_t* arrived = ring.acquire(bytes);
      uint8_t* stage = stages + ring.index * SplitMemory(kTileM, kTileN, args.options).stage_bytes;
      cute::SM90_TMA_LOAD_2D::copy(&params.weights, arrived, weight_hint, stage + kTokenBytes, k_at(step),
                                   share.first_col);
      cute::SM90_TMA_LOAD_2D::copy(&params.tokens, arrived, static_cast<uint64_t>(CacheHint::EVICT_NORMAL), stage,
                                   k_at(step), share.first_row);
      if (step == release_at) release_next_kernel();
    }
  }

  // Keeps memory busy until the previous kernel ends. Prefetches that are still queued then would delay the real
  // loads, so they are paced, and go through the load unit rather than through TMA's queue.
  static __device__ __forceinline__ void prefetch(const Op::Args& args, const Share& share, const Control& control) {
    constexpr int kLine = 128, kBurst = 4 * kLine, kCyclesPerRow = 19;  // About twice a fair share of memory.
    const int lane = threadIdx.x % 32;
    const int first = share.first_step * kPromotionDepth;
    const int last = min(args.k, first + min(args.options.prefetch, share.steps) * kPromotionDepth);
    for (int from = first; from < last && !control.started; from += kBurst) {
      const uint32_t begin = clock();
      const int k = from + lane % 4 * kLine;
      for (int row = lane / 4; row < share.cols && k < last; row += 8) {
        asm volatile("prefetch.global.L2 [%0];" ::"l"(args.b.data + (share.first_col + row) * args.b.stride + k));
      }
      while (static_cast<uint32_t>(clock()) - begin < kCyclesPerRow * share.cols && !control.started) {
      }
    }
  }

  // Rank r owns `share.patches` patches from r * share.patches on. Its inbox holds, for each other rank in order
  // and each of those patches, every consumer thread's four sums.
  static __device__ __forceinline__ void send(const float* sums, float4* inbox, Barrier& delivered,
                                              const Share& share) {
    int owner = 0, slot = 0;
#pragma unroll
    for (int j = 0; j < kPatches; ++j) {
      if (owner != share.rank) {
        const int sender = share.rank - (share.rank > owner);
        store_remote({sums[4 * j], sums[4 * j + 1], sums[4 * j + 2], sums[4 * j + 3]},
                     inbox + (sender * share.patches + slot) * kConsumers + threadIdx.x, delivered, owner);
      }
      if (++slot == share.patches) {
        slot = 0;
        ++owner;
      }
    }
  }

  static __device__ __forceinline__ void gather(float* sums, const float4* inbox, const Share& share, int split) {
#pragma unroll 1
    for (int sender = 0; sender < split - 1; ++sender) {
      const float4* from = inbox + (sender - share.rank) * share.patches * kConsumers + threadIdx.x;
#pragma unroll
      for (int j = 0; j < kPatches; ++j) {
        const float4 patch = share.owns(j) ? from[j * kConsumers] : float4{};
        sums[4 * j] += patch.x;
        sums[4 * j + 1] += patch.y;
        sums[4 * j + 2] += patch.z;
        sums[4 * j + 3] += patch.w;
      }
    }
  }

  static __device__ __forceinline__ void store_remote(float4 value, float4* target, Barrier& barrier, int rank) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
            cute::set_block_rank(cute::cast_smem_ptr_to_uint(target), rank)),
        "r"(cute::set_block_rank(cute::cast_smem_ptr_to_uint(&barrier), rank)), "f"(value.x), "f"(value.y),
        "f"(value.z), "f"(value.w)
        : "memory");
  }

  template <class T>
  static __device__ __forceinline__ void store(const Op::Args& args, const Share& share, const float* sums,
                                               const Factors<kTileM, kTileN>& factors) {
    const int lane = threadIdx.x % 32, row = lane % 4 * 2, col = threadIdx.x / 32 * 16 + lane / 4;
    const int rows_left = args.m - share.first_row - row, cols_left = share.cols - col;
    const int rows_before = share.first_own_row - share.first_row - row;
    const float2 columns[] = {factors.columns[col], factors.columns[col + 8]};
    const int64_t stride = args.epilogue.out_stride;
    T* out = static_cast<T*>(args.epilogue.out) + (share.first_row + row) * stride + share.first_col + col;
#pragma unroll
    for (int j = 0; j < kPatches; ++j) {
      if (!share.owns(j)) continue;
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        const int down = 8 * j + e % 2, across = e / 2 * 8;
        const float value = finish(sums[4 * j + e], factors.rows[row + down], columns[e / 2]);
        if (down >= rows_before && down < rows_left && across < cols_left)
          out[down * stride + across] = static_cast<T>(value);
      }
    }
  }

  static __device__ __forceinline__ void run(const Params& params) {
    extern __shared__ __align__(1024) uint8_t memory[];
    const Op::Args& args = params.args;
    const int split = args.options.split;
    const SplitMemory layout(kTileM, kTileN, args.options);
    float4* inbox = reinterpret_cast<float4*>(memory + layout.inbox_offset);
    Control& control = *reinterpret_cast<Control*>(memory + layout.control_offset);
    Ring ring{control.full, control.empty, args.options.stages};

    const int rank = blockIdx.x % split, tile = blockIdx.x / split, tiles_m = ceil_div(args.m, kTileM);
    const int steps = ceil_div(args.k, kPromotionDepth), first_step = steps * rank / split;
    const int first_col = tile / tiles_m * args.options.width;
    const int first_row = tile % tiles_m * kTileM;
    const Share share{.rank = rank,
                      .first_step = first_step,
                      .steps = steps * (rank + 1) / split - first_step,
                      .patches = ceil_div(kPatches, split),
                      .first_row = moved_inside(first_row, args.m, kTileM),
                      .first_own_row = first_row,
                      .first_col = first_col,
                      .cols = min(args.options.width, args.n - first_col)};
    const int owned = max(0, min(share.patches, kPatches - rank * share.patches));

    ring.init(kWarps);
    if (threadIdx.x == 32) {
      control.delivered.init(32);
      control.started = 0;
      control.delivered.expect_transaction(owned * (split - 1) * kConsumers * sizeof(float4));
    }
    cutlass::arch::fence_barrier_init();
    __syncthreads();
    if (split > 1) cute::cluster_arrive_relaxed();

    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (warp == kWarps) {
      if (cute::elect_one_sync()) load(params, share, memory, ring, control);
    } else if (warp == kWarps + 1) {
      if (first_row == 0) prefetch(args, share, control);
      wait_for_previous_kernel();
      control.factors.template load<32>(args, share.first_row, share.first_col, threadIdx.x % 32);
      control.delivered.arrive();
    } else {
      typename Loop::Sums sums;
      Loop(memory + kTokenBytes, memory, layout.stage_bytes, ring, warp / 4)
          .multiply(sums, share.steps, [&](int stage) {
            if (threadIdx.x % 32 == 0) control.empty[stage].arrive();
          });
      if (split > 1) {
        cute::cluster_wait();  // Every block's barrier exists by now.
        send(sums[0], inbox, control.delivered, share);
      }
      control.delivered.wait(0);
      gather(sums[0], inbox, share, split);
      with_float_type(args.epilogue.out_dtype, [&]<class T>(T) { store<T>(args, share, sums[0], control.factors); });
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    Params params{.args = args};
    if (auto error = encode_operand(params.tokens, args.a, args.m, args.k, rows_loaded(args.m, kTileM))) return error;
    if (auto error = encode_operand(params.weights, args.b, args.n, args.k, args.options.width)) return error;
    const int split = args.options.split;
    const Grid grid{int64_t{ceil_div(args.m, kTileM)} * ceil_div(args.n, args.options.width) * split, kMaxThreads,
                    SplitMemory(kTileM, kTileN, args.options).bytes, split};
    return launch_kernel<SplitGemm>(grid, params, queue);
  }
};

}  // namespace hilt::gemm
