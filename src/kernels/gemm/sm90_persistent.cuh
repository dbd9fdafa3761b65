// The Hopper GEMM for many tokens: one block on each multiprocessor, looping over tiles.
//
// One warp loads operands, running ahead into the next tile, and another stages scales and bias. The consumer
// warpgroups drift apart so that one promotes its sums while another multiplies. A pair of blocks may share one
// operand by multicast. Each warp sends its 16-bit output through shared memory to TMA, which writes it during the
// next tile; fp32 and unaligned outputs go straight from registers.
#pragma once

#include <algorithm>

#include "kernels/gemm/sm90_mainloop.cuh"

#include <cutlass/arch/reg_reconfig.h>

namespace hilt::gemm {

template <Family F, class Config, int Warpgroups, int Stages>
struct PersistentGemm {
  using Op = gemm::Op;
  static constexpr Family kFamily = F;
  static constexpr Op::Traits kTraits = Config::traits(Schedule::Persistent);
  static constexpr int kTileM = Config::kTileM, kTileN = Config::kTileN;
  static constexpr int kWarps = 4 * Warpgroups, kBlocks = kTileM / 64 / Warpgroups;
  static constexpr int kMaxThreads = 128 * (Warpgroups + 1);
  static constexpr int kTileABytes = kTileM * kPromotionDepth, kStageBytes = (kTileM + kTileN) * kPromotionDepth;
  static constexpr bool kRoomToOverlap = Warpgroups <= 2 && kBlocks == 1 && kTileN <= 128;
  static constexpr Promotion kPromotion = Config::kFastAccum ? Promotion::Never
                                          : kRoomToOverlap   ? Promotion::Overlapped
                                                             : Promotion::InTurn;
  using Loop = Mainloop<Config::kA, Config::kB, kBlocks, kTileN, kPromotion>;

  // A warp stores strips of 16 rows. Those of 64 columns are swizzled; other widths have few bank conflicts anyway.
  static constexpr int kStripCols = kTileN % 64 == 0 ? 64 : kTileN;
  static constexpr int kStripsAcross = kTileN / kStripCols;
  static constexpr int kStripBytes = 16 * kStripCols * 2;
  static constexpr int kSpareBytes = max_shared_bytes(F) - Stages * kStageBytes - 3 * 1024;
  static constexpr int kBuffers = std::min(kBlocks * kStripsAcross, kSpareBytes / kWarps / kStripBytes);
  static_assert(kBuffers > 0 && kBlocks * kStripsAcross % kBuffers == 0);

  struct Params {
    CUtensorMap a, b, out;
    Op::Args args;
    int stage_bytes;  // That TMA really loads.
    bool out_by_tma;
  };

  struct Shared {
    uint8_t stages[Stages * kStageBytes];
    uint8_t strips[kWarps][kBuffers][kStripBytes];
    Factors<kTileM, kTileN> factors;
    Barrier full[Stages], empty[Stages], factors_full, factors_empty;
  };
  static_assert(sizeof(Shared) <= max_shared_bytes(F));

  // Calls visit(first_row, first_col) for this block's tiles. Where tiles overlap, both write the same bits.
  template <class Visit>
  static __device__ __forceinline__ void for_each_tile(const Op::Args& args, Visit visit) {
    const Options& options = args.options;
    const int shift_m = options.cluster_m - 1, shift_n = options.cluster_n - 1, shift = shift_m + shift_n;
    const int down = (ceil_div(args.m, kTileM) + shift_m) >> shift_m;
    const int across = (ceil_div(args.n, kTileN) + shift_n) >> shift_n;
#pragma unroll 1
    for (int index = blockIdx.x >> shift; index < down * across; index += gridDim.x >> shift) {
      const int2 tile = tile_at(index, down, across, options.group >> shift_m);
      visit(moved_inside(((tile.x << shift_m) + (blockIdx.x & shift_m)) * kTileM, args.m, kTileM),
            moved_inside(((tile.y << shift_n) + (blockIdx.x & shift_n)) * kTileN, args.n, kTileN));
    }
  }

  // When two blocks share a tile, each loads half of it for both.
  static __device__ __forceinline__ void load_tile(const CUtensorMap& map, uint64_t* arrived, uint8_t* tile, int k,
                                                   int first_row, int rows, bool shared) {
    constexpr auto kHint = static_cast<uint64_t>(CacheHint::EVICT_NORMAL);
    if (shared) {
      const int offset = blockIdx.x % 2 * (rows / 2);
      cute::SM90_TMA_LOAD_MULTICAST_2D::copy(&map, arrived, 0b11, kHint, tile + offset * kPromotionDepth, k,
                                             first_row + offset);
    } else {
      cute::SM90_TMA_LOAD_2D::copy(&map, arrived, kHint, tile, k, first_row);
    }
  }

  static __device__ __forceinline__ void load(const Params& params, Shared& shared, Ring ring) {
    const Op::Args& args = params.args;
    wait_for_previous_kernel();
    for_each_tile(args, [&](int first_row, int first_col) {
#pragma unroll 1
      for (int k = 0; k < args.k; k += kPromotionDepth, ring.advance()) {
        uint64_t* arrived = ring.acquire(params.stage_bytes);
        uint8_t* stage = shared.stages + ring.index * kStageBytes;
        load_tile(params.a, arrived, stage, k, first_row, kTileM, args.options.cluster_n > 1);
        load_tile(params.b, arrived, stage + kTileABytes, k, first_col, kTileN, args.options.cluster_m > 1);
      }
    });
    release_next_kernel();
    // The block must outlive the other block's last signals to its barriers.
    for (int stage = 0; stage < Stages; ++stage, ring.advance()) ring.empty[ring.index].wait(ring.phase ^ 1);
  }

  static __device__ __forceinline__ void stage_factors(const Op::Args& args, Shared& shared, int thread) {
    wait_for_previous_kernel();
    uint32_t phase = 0;
    for_each_tile(args, [&](int first_row, int first_col) {
      shared.factors_empty.wait(phase ^= 1);
      shared.factors.template load<96>(args, first_row, first_col, thread);
      shared.factors_full.arrive();
    });
  }

  static __device__ __forceinline__ int warp_row(int warp, int block) {
    return (warp / 4 * kBlocks + block) * 64 + warp % 4 * 16;
  }

  template <class T>
  static __device__ __forceinline__ void store_by_tma(const Params& params, Shared& shared,
                                                      const typename Loop::Sums& sums, int warp, int first_row,
                                                      int first_col) {
    const int lane = threadIdx.x % 32;
    const bool leader = cute::elect_one_sync();
#pragma unroll
    for (int strip = 0; strip < kBlocks * kStripsAcross; ++strip) {
      const int block = strip / kStripsAcross, row = warp_row(warp, block), col = strip % kStripsAcross * kStripCols;
      uint8_t* buffer = shared.strips[warp][strip % kBuffers];
      uint32_t pairs[kStripCols / 4];
#pragma unroll
      for (int i = 0; i < kStripCols / 4; ++i) {
        const float* two = sums[block] + col / 2 + 2 * i;
        const float2 values =
            shared.factors.apply(two[0], two[1], row + i % 2 * 8 + lane / 4, col + i / 2 * 8 + lane % 4 * 2);
        pairs[i] = make_pair<T>(values.x, values.y);
      }
      cute::tma_store_wait<kBuffers - 1>();
      __syncwarp();
      auto* line = reinterpret_cast<cute::uint128_t*>(buffer + lane % 16 * kStripCols * 2);
#pragma unroll
      for (int i = 0; i < kStripCols / 16; ++i) {
        const int unit = (2 * i + lane / 16) ^ (kStripCols == 64 ? lane % 8 : 0);
        cute::SM90_U32x4_STSM_N::copy(pairs[4 * i], pairs[4 * i + 1], pairs[4 * i + 2], pairs[4 * i + 3], line[unit]);
      }
      cute::tma_store_fence();
      __syncwarp();
      if (leader) {
        cute::SM90_TMA_STORE_2D::copy(&params.out, buffer, first_col + col, first_row + row);
        cute::tma_store_arrive();
      }
    }
  }

  template <class T>
  static __device__ __forceinline__ void store_directly(const Op::Args& args, const Shared& shared,
                                                        const typename Loop::Sums& sums, int warp, int first_row,
                                                        int first_col) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
#pragma unroll
      for (int i = 0; i < kTileN / 4; ++i) {
        const int row = warp_row(warp, block) + i % 2 * 8 + lane / 4, col = i / 2 * 8 + lane % 4 * 2;
        const float2 values = shared.factors.apply(sums[block][2 * i], sums[block][2 * i + 1], row, col);
        store_pair<T>(args, values, first_row + row, first_col + col);
      }
    }
  }

  static __device__ __forceinline__ void consume(const Params& params, Shared& shared, Ring ring, int warp) {
    const Op::Args& args = params.args;
    const int cluster = args.options.cluster_m * args.options.cluster_n, lane = threadIdx.x % 32;
    // Lane r signals block r. The shuffle keeps ptxas from computing this again between two products.
    const int peer = __shfl_sync(~0u, lane < cluster ? lane : -1, lane);
    Loop loop(shared.stages, shared.stages + kTileABytes, kStageBytes, ring, warp / 4);
    uint32_t phase = 0;
    for_each_tile(args, [&](int first_row, int first_col) {
      typename Loop::Sums sums;
      loop.multiply(sums, ceil_div(args.k, kPromotionDepth),
                    [&](int stage) { shared.empty[stage].arrive(peer, peer >= 0); });
      shared.factors_full.wait(phase);
      phase ^= 1;
      with_float_type(args.epilogue.out_dtype, [&]<class T>(T) {
        if constexpr (sizeof(T) == 2) {
          if (params.out_by_tma) return store_by_tma<T>(params, shared, sums, warp, first_row, first_col);
        }
        store_directly<T>(args, shared, sums, warp, first_row, first_col);
      });
      shared.factors_empty.arrive();
    });
    cute::tma_store_wait<0>();
  }

  static __device__ __forceinline__ void run(const Params& params) {
    extern __shared__ __align__(1024) uint8_t memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const int cluster = params.args.options.cluster_m * params.args.options.cluster_n;
    const Ring ring{shared.full, shared.empty, Stages};
    ring.init(kWarps * cluster);
    if (threadIdx.x == 32) {
      shared.factors_full.init(96);
      shared.factors_empty.init(32 * kWarps);
    } else if (threadIdx.x == 64) {
      cute::prefetch_tma_descriptor(&params.a);
      cute::prefetch_tma_descriptor(&params.b);
      if (params.out_by_tma) cute::prefetch_tma_descriptor(&params.out);
    }
    cutlass::arch::fence_barrier_init();
    __syncthreads();
    if (cluster > 1) {
      cute::cluster_arrive_relaxed();
      cute::cluster_wait();
    }

    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (warp >= kWarps) {
      if constexpr (Warpgroups > 1) cutlass::arch::warpgroup_reg_dealloc<Warpgroups == 2 ? 40 : 32>();
      if (warp > kWarps) {
        stage_factors(params.args, shared, threadIdx.x - 32 * (kWarps + 1));
      } else if (cute::elect_one_sync()) {
        load(params, shared, ring);
      }
    } else {
      if constexpr (Warpgroups > 1) cutlass::arch::warpgroup_reg_alloc<Warpgroups == 2 ? 232 : 160>();
      consume(params, shared, ring, warp);
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const Options& options = args.options;
    const Epilogue& epilogue = args.epilogue;
    Params params{.args = args};
    const int a_rows = options.cluster_n > 1 ? kTileM : rows_loaded(args.m, kTileM);
    const int b_rows = options.cluster_m > 1 ? kTileN : rows_loaded(args.n, kTileN);
    params.stage_bytes = (a_rows + b_rows) * kPromotionDepth;
    if (auto error = encode_operand(params.a, args.a, args.m, args.k, a_rows / options.cluster_n)) return error;
    if (auto error = encode_operand(params.b, args.b, args.n, args.k, b_rows / options.cluster_m)) return error;
    params.out_by_tma =
        size_of(epilogue.out_dtype) == 2 && rows_aligned(epilogue.out, 2 * epilogue.out_stride, 16) && args.n % 8 == 0;
    if (params.out_by_tma) {
      const TmaMatrix out{epilogue.out, 2, args.m, args.n, 2 * epilogue.out_stride};
      if (auto error = encode_tensor_map(params.out, out, 16, kStripCols)) return error;
    }
    const int cluster = options.cluster_m * options.cluster_n;
    const int64_t clusters =
        int64_t{ceil_div(args.m, kTileM * options.cluster_m)} * ceil_div(args.n, kTileN * options.cluster_n);
    const int64_t waves = ceil_div(clusters, queue.multiprocessors / cluster);
    // No more blocks than those waves need: equal waves stay in step, so they share more of L2 and draw less power.
    const int64_t blocks = ceil_div(clusters, waves) * cluster;
    return launch_kernel<PersistentGemm>({blocks, kMaxThreads, sizeof(Shared), cluster}, params, queue);
  }
};

}  // namespace hilt::gemm
