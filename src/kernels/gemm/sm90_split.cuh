// The Hopper GEMM whose tall operand is the weights: for few tokens, and for weights that must be decoded.
//
// A tile may be as narrow as 8 tokens, and the blocks of a cluster may divide K. After the consumer warps come one
// that loads operands, one that stages the epilogue's factors, and two that copy block scales. While the previous
// kernel ends, a block only prefetches weights into L2, which is safe even if that kernel writes them.
#pragma once

#include "kernels/gemm/block_scales.cuh"
#include "kernels/gemm/sm90_decoding_loop.cuh"
#include "kernels/gemm/sm90_sliced_loop.cuh"
#include "kernels/gemm/sm90_split_sums.cuh"
#include "kernels/gemm/tile_order.cuh"

namespace hilt::gemm {

template <Family F, class Config>
struct SplitGemm {
  using Op = gemm::Op;
  static constexpr Family kFamily = F;
  static constexpr Op::Traits kTraits = Config::traits(Schedule::Split);
  static constexpr int kTileM = Config::kTileM, kTileN = Config::kTileN, kDepth = Config::kDepth;
  static constexpr bool kScaled = Config::kBlocks != Blocks::None, kLoops = kTraits.loops();
  static constexpr bool kLayered = kTraits.takes_batches(), kTurnsA = kTraits.reads_transposed_a();
  static constexpr int kWarps = kTileN / 16, kScaleThreads = kScaled ? 64 : 0;
  static constexpr int kMaxThreads = 32 * kWarps + (kScaled || kLoops ? 128 : 64);
  // Leaves registers for the next kernel's block.
  static constexpr int kMinBlocks = kTileM * kTileN == 512 ? 3 : kTileM <= 64 || Config::kDense ? 2 : 1;
  static constexpr Promotion kPromotion =
      Config::kIntegers || Config::kDense ? Promotion::AtEnd : Promotion::Overlapped;
  using Decoder = std::conditional_t<kTraits.slices(), SlicedLoop<Config>, DecodingLoop<Config>>;
  using Loop = std::conditional_t<Config::kDecodes, Decoder,
                                  Mainloop<Config::kB, Config::kA, Config::kBlocks, kTileN, 1, kTileM, kPromotion>>;

  using Cluster = SplitSums<kTileM, kTileN, Config::kIntegers, kLoops>;
  static constexpr int kReleasers = kScaled ? 32 : 1;

  struct Params {
    CUtensorMap tokens, weights, out;
    Op::Args args;
    SplitMemory layout;
    TileOrder order;
    bool out_in_strips;
  };

  struct Control {
    Factors<kTileM, kTileN> factors;
    Barrier full[SplitMemory::kMaxStages], empty[SplitMemory::kMaxStages];
    Barrier delivered;  // The inbox and the factors are complete.
    Barrier finished;   // The factors have been used.
    Barrier started;    // The previous kernel has ended.
  };
  static_assert(SplitMemory(kTraits, {}).bytes - SplitMemory(kTraits, {}).control_offset == sizeof(Control));

  // Calls visit(tile, first_own_row) for this block's tiles.
  template <class Visit>
  static __device__ __forceinline__ void for_each_tile(const Params& params, Visit visit) {
    const Op::Args& args = params.args;
    int index = kLoops ? blockIdx.x : blockIdx.x / args.options.split;
#pragma unroll 1
    do {
      const int2 at = params.order.at(index);
      visit(Tile<1>{args, moved_inside(at.x * kTileM, round_up(args.m, kTurnsA ? 8 : 1), kTileM),
                    at.y * outputs_of(args, args.options.width), kLayered ? static_cast<int>(blockIdx.y) : 0},
            at.x * kTileM);
    } while (kLoops && (index += gridDim.x) < params.order.count());
  }

  static __device__ __forceinline__ void load_box(const CUtensorMap& map, uint64_t* arrived, uint64_t hint, uint8_t* to,
                                                  int col, int row, int layer) {
    if constexpr (kLayered) {
      cute::SM90_TMA_LOAD_3D::copy(&map, arrived, hint, to, col, row, layer);
    } else {
      cute::SM90_TMA_LOAD_2D::copy(&map, arrived, hint, to, col, row);
    }
  }

  static __device__ __forceinline__ void load(const Params& params, Steps steps, uint8_t* memory, Ring ring,
                                              Control& control) {
    const Op::Args& args = params.args;
    cute::prefetch_tma_descriptor(&params.tokens);
    cute::prefetch_tma_descriptor(&params.weights);
    const uint64_t hint = args.m <= kTileM ? kEvictFirst : kEvictNormal;
    const int bytes =
        args.options.width * Config::kRowBytesB + rows_loaded(args.a, args.m, kTileM, kDepth) * Config::kRowBytesA;
    const int last = steps.first + steps.count - 1, release_at = max(steps.first, last - args.options.lead);
    for_each_tile(params, [&](const Tile<1>& tile, int) {
      wait_for_previous_kernel();
      if constexpr (!kLoops) control.started.arrive();
#pragma unroll 1
      for (int step = steps.first; step <= last; ++step, ring.advance()) {
        uint64_t* arrived = ring.acquire(bytes);
        uint8_t* tokens = memory + ring.index * params.layout.stage_bytes;
        uint8_t* weights = tokens + kTileM * Config::kRowBytesA;
        const int k = step * (Config::kRowBytesB / size_of(Config::kB));
        if (args.gated()) {
          cute::SM90_TMA_LOAD_3D::copy(&params.weights, arrived, hint, weights, k, 0, tile.first_col);
        } else if (Config::kDense && args.b.transposed) {
#pragma unroll
          for (int col = 0; col < kTileN; col += kDepth) {
            load_box(params.weights, arrived, hint, weights + col * kLineBytes, tile.first_col + col, k,
                     tile.layer(args.b));
          }
        } else {
          load_box(params.weights, arrived, hint, weights, k, tile.first_col, tile.layer(args.b));
        }
        if (kTurnsA && args.a.transposed) {
#pragma unroll
          for (int row = 0; row < kTileM; row += kDepth) {
            if (row >= args.m) break;
            load_box(params.tokens, arrived, kEvictNormal, tokens + row * kLineBytes, tile.first_row + row, k,
                     tile.layer(args.a));
          }
        } else {
#pragma unroll
          for (int byte = 0; byte < Config::kRowBytesA; byte += kLineBytes) {
            load_box(params.tokens, arrived, kEvictNormal, tokens + byte * kTileM,
                     step * kDepth + byte / size_of(Config::kA), tile.first_row, tile.layer(args.a));
          }
        }
        if (!kLoops && step == release_at) release_next_kernel();
      }
    });
    release_next_kernel();
  }

  // Keeps memory busy until the previous kernel ends. Prefetches that are still queued then would delay the real
  // loads, so they are paced, and go through the load unit rather than through TMA's queue.
  static __device__ __forceinline__ void prefetch(const Tile<1>& tile, Steps steps, const Control& control) {
    constexpr int kBurst = 4 * kLineBytes, kCyclesPerRow = 19;  // About twice a fair share of memory.
    const Options& options = tile.args.options;
    const int lane = threadIdx.x % 32, first = steps.first * Config::kRowBytesB;
    const int last = min(static_cast<int>(row_bytes(Config::kB, tile.args.k)),
                         first + min(options.prefetch * kLineBytes, steps.count * Config::kRowBytesB));
    for (int from = first; from < last && !control.started.test_wait(0); from += kBurst) {
      const uint32_t begin = clock();
      const int byte = from + lane % 4 * kLineBytes;
      for (int row = lane / 4; row < options.width && byte < last; row += 8) {
        const Operand& b = tile.args.b;
        if (!Config::kDense || !b.transposed) {
          prefetch_to_l2(tile.weights(row) + byte);
        } else if (const int k = byte / size_of(Config::kB) + row % kDepth; k < tile.args.k) {
          prefetch_to_l2(tile.origin(b) + k * b.stride + row_bytes(Config::kB, tile.first_col + row / kDepth * kDepth));
        }
      }
      while (static_cast<uint32_t>(clock()) - begin < kCyclesPerRow * options.width && !control.started.test_wait(0)) {
      }
    }
  }

  static __device__ __forceinline__ void stage_factors(const Params& params, Steps steps, Control& control) {
    uint32_t phase = 0;
    for_each_tile(params, [&](const Tile<1>& tile, int first_own_row) {
      if (!kLoops && first_own_row == 0) prefetch(tile, steps, control);
      wait_for_previous_kernel();
      if constexpr (kLoops) control.finished.wait(phase ^= 1);
      float factor = 1;
      if constexpr (Config::kDecodes) factor = Decoding<Config>::factor();
      control.factors.template load<32>(tile, threadIdx.x % 32, factor);
      control.delivered.arrive();
      if constexpr (kLoops) prefetch_residual<kTileM, kTileN, 32>(tile, threadIdx.x % 32);
    });
  }

  static __device__ __forceinline__ void copy_scales(const Params& params, Steps steps, uint32_t* scales, Ring ring) {
    const Op::Args& args = params.args;
    const int thread = threadIdx.x % kScaleThreads, last = steps.first + steps.count - 1;
    ScaleRing<Config> place;
    for_each_tile(params, [&](const Tile<1>& tile, int) {
      const ScaleCopier<Config::kBlocks, kTraits.scale_depth(), kTileN, kScaleThreads> weights(
          args.b.scales, args.k, thread, [&](int col) { return tile.weight_scales(col); });
      const ScaleCopier<Config::kBlocks, kDepth, kTileM, kScaleThreads> tokens(
          args.a.scales, args.k, thread, [&](int row) { return tile.token_scales(row); });
      weights.prefetch(steps.first * kDepth);
      wait_for_previous_kernel();
#pragma unroll 1
      for (int step = steps.first; step <= last; ++step, ring.advance()) {
        uint32_t* buffer = scales + place.buffer * (params.layout.scale_bytes / 4);
        ring.wait_until_empty();
        if (place.step == 0) weights.copy_from(buffer, step * kDepth);
        if constexpr (!Config::kDecodes) tokens.copy(buffer + kTileN, step);
        ring.report_copies();
        place.advance(ring.stages, step == last);
      }
    });
    wait_for_copies();
  }

  static __device__ __forceinline__ void consume(const Params& params, Steps steps, Loop loop, const Cluster& cluster,
                                                 Strips& strips, Control& control) {
    const Op::Args& args = params.args;
    uint32_t phase = 1;
    for_each_tile(params, [&](const Tile<1>& tile, int first_own_row) {
      typename Loop::Sums sums;
      if constexpr (Config::kDecodes) loop.start(tile, steps.first);
      loop.multiply(sums, steps.count, [&](int stage) {
        if (threadIdx.x % 32 < kReleasers) control.empty[stage].arrive();
      });
      if (!kLoops && args.options.split > 1) {
        cute::cluster_wait();  // Every block's barrier exists by now.
        cluster.send(sums[0], control.delivered);
      }
      control.delivered.wait(phase ^= 1);
      if constexpr (!kLoops) cluster.gather(sums[0]);
      const int cols = min(outputs_of(args, args.options.width), args.n - tile.first_col);
      cluster.finish(sums[0], tile, first_own_row, cols, control.factors, strips);
      if constexpr (kLoops) control.finished.arrive();
    });
    if constexpr (kLoops) cute::tma_store_wait<0>();
  }

  static __device__ __forceinline__ void run(const Params& params) {
    extern __shared__ __align__(1024) uint8_t memory[];
    const Op::Args& args = params.args;
    const SplitMemory& layout = params.layout;
    Control& control = *reinterpret_cast<Control*>(memory + layout.control_offset);
    uint32_t* scales = reinterpret_cast<uint32_t*>(memory + layout.scales_offset);
    const Ring ring{control.full, control.empty, args.options.stages};
    const int split = kLoops ? 1 : args.options.split, rank = blockIdx.x % split;
    const int all_steps = ceil_div(args.k, kDepth), first_step = all_steps * rank / split;
    const Steps steps{first_step, all_steps * (rank + 1) / split - first_step};
    const Cluster cluster(rank, split, memory + layout.inbox_offset);

    ring.init(kScaleThreads, kWarps * kReleasers);
    if (threadIdx.x == 32) {
      control.delivered.init(32);
      control.delivered.expect_transaction(cluster.incoming_bytes());
      control.finished.init(32 * kWarps);
      control.started.init(1);
    }
    cutlass::arch::fence_barrier_init();
    __syncthreads();
    if (split > 1) cute::cluster_arrive_relaxed();

    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (warp >= kWarps) {
      if constexpr (kTileM > 128 && kWarps > 4) cutlass::arch::warpgroup_reg_dealloc<56>();
      if (warp == kWarps) {
        if (cute::elect_one_sync()) load(params, steps, memory, ring, control);
      } else if (warp == kWarps + 1) {
        stage_factors(params, steps, control);
      } else if constexpr (kScaled) {
        copy_scales(params, steps, scales, ring);
      }
    } else {
      if constexpr (kTileM > 128 && kWarps > 4) cutlass::arch::warpgroup_reg_alloc<224>();
      const StageMemory stages{memory + kTileM * Config::kRowBytesA,
                               memory,
                               layout.stage_bytes,
                               scales,
                               layout.scale_bytes / 4,
                               args.b.transposed,
                               kTurnsA && args.a.transposed};
      Strips strips{params.out_in_strips ? &params.out : nullptr, memory + layout.inbox_offset};
      consume(params, steps, Loop(stages, ring, warp), cluster, strips, control);
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const Options& options = args.options;
    Params params{
        .args = args,
        .layout = {kTraits, options},
        .order = {ceil_div(args.m, kTileM), ceil_div(args.n, outputs_of(args, options.width)), options.group}};
    constexpr int kSize = size_of(Config::kA);
    const TmaMatrix tokens = as_stored(args, args.a, Config::kA, args.m, kLayered);
    TmaMatrix weights = as_stored(args, args.b, Config::kB, args.n, kLayered && !args.gated());
    if (args.gated()) weights.twin_offset = args.b.up_offset;
    const int token_rows = args.a.transposed ? kDepth : rows_loaded(args.m, kTileM);
    if (auto error = encode_tensor_map(params.tokens, tokens, token_rows, kLineBytes / kSize)) return error;
    const int box_rows = args.b.transposed ? kDepth : outputs_of(args, options.width);
    if (auto error = encode_tensor_map(params.weights, weights, box_rows, Config::kRowBytesB / size_of(Config::kB)))
      return error;
    params.out_in_strips = kLoops && options.width == kTileN && Strips::suit(args);
    if (params.out_in_strips) {
      if (auto error = Strips::describe(params.out, args)) return error;
    }
    const int64_t tiles = params.order.count();
    const int64_t blocks = kLoops ? in_equal_waves(tiles, queue.multiprocessors) : tiles * options.split;
    return launch_kernel<SplitGemm>({blocks, kMaxThreads, params.layout.bytes, options.split, false, args.batch},
                                    params, queue);
  }
};

}  // namespace hilt::gemm
