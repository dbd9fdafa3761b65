// The Hopper GEMM for many tokens and operands that need no decoding: one block on each multiprocessor, looping over
// tiles.
//
// One warp loads operands, running ahead into the next tile, and three more stage block scales and the epilogue's
// factors. The consumer warpgroups drift apart so that one promotes its sums while another multiplies. A pair of
// blocks may share one operand by multicast.
#pragma once

#include "kernels/gemm/block_scales.cuh"
#include "kernels/gemm/sm90_mainloop.cuh"
#include "kernels/gemm/sm90_output.cuh"
#include "kernels/gemm/tile_order.cuh"

namespace hilt::gemm {

template <Family F, class Config, int Warpgroups, int Stages>
struct PersistentGemm {
  using Op = gemm::Op;
  static constexpr Family kFamily = F;
  static constexpr Op::Traits kTraits = Config::traits(Schedule::Persistent);
  static constexpr int kTileM = Config::kTileM, kTileN = Config::kTileN, kDepth = Config::kDepth;
  static constexpr bool kLayered = kTraits.takes_batches();
  static constexpr bool kTurnsA = kTraits.reads_transposed_a(), kTurnsB = kTraits.reads_transposed_b();
  static_assert(Config::kRowBytesA == kLineBytes);
  static constexpr int kWarps = 4 * Warpgroups, kParts = kTileM / 64 / Warpgroups;
  static constexpr int kMaxThreads = 128 * (Warpgroups + 1), kStagers = 96;
  static constexpr int kTileABytes = kTileM * kLineBytes, kStageBytes = (kTileM + kTileN) * kLineBytes;
  static constexpr bool kScaled = Config::kBlocks != Blocks::None, kTileScales = Config::kBlocks == Blocks::Fp32Tile;
  static constexpr bool kRoomToOverlap =
      Warpgroups <= (kTileScales ? 1 : 2) && kParts == 1 && kTileN <= (Config::kBlocks == Blocks::Fp32 ? 64 : 128);
  static constexpr Promotion kPromotion = Config::kFastAccum || Config::kIntegers || Config::kDense ? Promotion::AtEnd
                                          : kRoomToOverlap ? Promotion::Overlapped
                                                           : Promotion::InTurn;
  using Loop = Mainloop<Config::kA, Config::kB, Config::kBlocks, kTileM, kParts, kTileN, kPromotion>;
  using Output = WarpOutput<kTileM, kTileN, kLayered, Config::kDense>;
  using Tile = typename Output::Tile;
  static_assert(kParts <= 2);

  static constexpr int kScaleWords = kScaled ? round_up(kTileM + Loop::kWideScales, 32) : 4;
  static constexpr int kSpareBytes =
      max_shared_bytes(F) - Stages * (kStageBytes + 4 * kScaleWords + 16) - sizeof(Factors<kTileM, kTileN>) - 16;
  static constexpr int kBuffers =
      std::min(kParts * Output::kStrips << Output::kFp32Strips, kSpareBytes / kWarps / Output::kStripBytes);
  static_assert(kBuffers > 0);

  // A transposed tile of b takes whole panels, which may leave room for fewer stages.
  static constexpr int kPaddedStageBytes = (kTileM + round_up(kTileN, kDepth)) * kLineBytes;
  static constexpr bool is_padded(const Op::Args& args) { return kTurnsB && args.b.transposed; }
  static constexpr int stage_pitch(const Op::Args& args) { return is_padded(args) ? kPaddedStageBytes : kStageBytes; }
  static constexpr int stages(const Op::Args& args) {
    return is_padded(args) ? Stages * kStageBytes / kPaddedStageBytes : Stages;
  }

  struct Params {
    CUtensorMap a, b, up, out, token_scales;
    Op::Args args;
    TileOrder order;        // Of clusters.
    int stage_bytes;        // That TMA really loads.
    int token_scale_bytes;  // Not zero if TMA copies them, which takes far less of shared memory's bandwidth.
    bool out_in_strips, out_by_tma;
    bool has_factors;  // Scales, a bias or a gate.
  };

  struct Shared {
    uint8_t stages[Stages * kStageBytes];
    uint8_t strips[kWarps][kBuffers][Output::kStripBytes];
    uint32_t scales[Stages][kScaleWords];
    Factors<kTileM, kTileN> factors;
    Barrier full[Stages], empty[Stages], factors_full, factors_empty;
  };
  static_assert(sizeof(Shared) <= max_shared_bytes(F));

  // Calls visit(tile) for this block's tiles. Where tiles overlap, both write the same bits.
  template <class Visit>
  static __device__ __forceinline__ void for_each_tile(const Params& params, Visit visit) {
    const Op::Args& args = params.args;
    const Options& options = args.options;
    // Rounding keeps the start of a tile's scales, or of its transposed rows, aligned.
    const int m = round_up(args.m, kTileScales ? 4 : kTurnsA ? 8 : 1);
    const int n = round_up(args.n, kTurnsA ? 8 : Loop::kRun), cols = outputs_of(args, kTileN);
    const int shift_m = options.cluster_m - 1, shift_n = options.cluster_n - 1, shift = shift_m + shift_n;
#pragma unroll 1
    for (int index = blockIdx.x >> shift; index < params.order.count() * args.batch; index += gridDim.x >> shift) {
      int within = index;
      const int batch = kLayered ? params.order.take_matrix(within) : 0;
      const int2 at = params.order.at(within);
      visit(Tile{args, moved_inside(((at.x << shift_m) + (blockIdx.x & shift_m)) * kTileM, m, kTileM),
                 moved_inside(((at.y << shift_n) + (blockIdx.x & shift_n)) * cols, n, cols), batch});
    }
  }

  // When two blocks share a tile, each loads half of it for both.
  static __device__ __forceinline__ void load_box(const CUtensorMap& map, uint64_t* arrived, uint8_t* to, int col,
                                                  int row, int layer, bool shared) {
    if constexpr (kLayered) {
      if (shared) return cute::SM90_TMA_LOAD_MULTICAST_3D::copy(&map, arrived, 0b11, kEvictNormal, to, col, row, layer);
      cute::SM90_TMA_LOAD_3D::copy(&map, arrived, kEvictNormal, to, col, row, layer);
    } else {
      if (shared) return cute::SM90_TMA_LOAD_MULTICAST_2D::copy(&map, arrived, 0b11, kEvictNormal, to, col, row);
      cute::SM90_TMA_LOAD_2D::copy(&map, arrived, kEvictNormal, to, col, row);
    }
  }

  // A transposed tile is halved along K.
  template <int Rows>
  static __device__ __forceinline__ void load_panels(const CUtensorMap& map, uint64_t* arrived, uint8_t* to, int k,
                                                     int first, int rows, int layer, bool shared) {
    const int line = shared ? blockIdx.x % 2 * (kDepth / 2) : 0;
#pragma unroll
    for (int row = 0; row < Rows; row += kDepth) {
      if (row < rows) load_box(map, arrived, to + (row + line) * kLineBytes, first + row, k + line, layer, shared);
    }
  }

  static __device__ __forceinline__ void load(const Params& params, Shared& shared, Ring ring) {
    const Op::Args& args = params.args;
    const bool share_a = args.options.cluster_n > 1, share_b = args.options.cluster_m > 1;
    const int a_row = share_a ? blockIdx.x % 2 * (kTileM / 2) : 0, b_row = share_b ? blockIdx.x % 2 * (kTileN / 2) : 0;
    for_each_tile(params, [&](const Tile& tile) {
      const auto [first, count] = tile.template steps<Config>();
      wait_for_previous_kernel();
#pragma unroll 1
      for (int k = first * kDepth; k < (first + count) * kDepth; k += kDepth, ring.advance()) {
        uint64_t* arrived = ring.acquire(params.stage_bytes);
        uint8_t *a = shared.stages + ring.index * stage_pitch(args), *b = a + kTileABytes;
        if (kTileScales && params.token_scale_bytes) {
          cute::SM90_TMA_LOAD_2D::copy(&params.token_scales, arrived, kEvictNormal, shared.scales[ring.index],
                                       tile.first_row / 2, k / kDepth);
        }
        if (kTurnsA && args.a.transposed) {
          load_panels<kTileM>(params.a, arrived, a, k, tile.first_row, args.m, tile.layer(args.a), share_a);
        } else {
          load_box(params.a, arrived, a + a_row * kLineBytes, k, tile.first_row + a_row, tile.layer(args.a), share_a);
        }
        if (kTurnsB && args.b.transposed) {
          load_panels<kTileN>(params.b, arrived, b, k, tile.first_col, args.n, tile.layer(args.b), share_b);
        } else if (!args.gated() || b_row == 0) {
          load_box(params.b, arrived, b + b_row * kLineBytes, k, tile.first_col + b_row, tile.layer(args.b), share_b);
        }
        if (args.gated() && (!share_b || b_row > 0))
          load_box(params.up, arrived, b + kTileN / 2 * kLineBytes, k, tile.first_col, 0, share_b);
      }
    });
    release_next_kernel();
    // The block must outlive the other block's last signals to its barriers.
    for (int stage = 0; stage < ring.stages; ++stage, ring.advance()) ring.wait_until_empty();
  }

  static __device__ __forceinline__ int scale_threads(const Params& params) {
    return !kScaled ? 0 : params.token_scale_bytes ? Loop::kWideScales : kStagers;
  }

  static __device__ __forceinline__ void copy_scales(const Params& params, const Tile& tile, Shared& shared, Ring& ring,
                                                     int thread) {
    const Op::Args& args = tile.args;
    const ScaleCopier<Blocks::Fp32, kLineBytes, kTileM, kStagers> tokens(
        args.a.scales, args.k, thread, [&](int row) { return tile.token_scales(row); });
    const ScaleCopier<Blocks::Fp32, kLineBytes, Loop::kWideScales, kStagers> weights(
        args.b.scales, args.k, thread, [&](int i) { return tile.weight_scales(i * Loop::kRun); });
#pragma unroll 1
    for (int step = 0; step < ceil_div(args.k, kLineBytes); ++step, ring.advance()) {
      ring.wait_until_empty();
      if (!params.token_scale_bytes) tokens.copy(shared.scales[ring.index], step);
      weights.copy(shared.scales[ring.index] + kTileM, step);
      ring.report_copies();
    }
  }

  static __device__ __forceinline__ void stage(const Params& params, Shared& shared, Ring ring, int thread) {
    wait_for_previous_kernel();
    uint32_t phase = 0;
    for_each_tile(params, [&](const Tile& tile) {
      if constexpr (kScaled) {
        if (thread < scale_threads(params)) copy_scales(params, tile, shared, ring, thread);
        __syncwarp();
      }
      shared.factors_empty.wait(phase ^= 1);
      if (Output::is_swapped(params.args)) {
        shared.factors.template load_swapped<kStagers>(tile, thread);
      } else {
        shared.factors.template load<kStagers>(tile, thread);
      }
      shared.factors_full.arrive();
      prefetch_residual<kTileM, kTileN, kStagers>(tile, thread);
    });
    wait_for_copies();
  }

  static __device__ __forceinline__ void finish(const Params& params, Shared& shared, typename Output::Values& values,
                                                const Tile& tile, int row, int warp, int& turn) {
    if constexpr (Config::kIntegers) {
      if (params.args.epilogue.out_dtype == DType::I32) return Output::template store_directly<true>(values, tile, row);
      convert_integers(values);
    }
    if (!Config::kDense || params.has_factors) Output::scale_and_gate(values, tile, row, shared.factors);
    if (!params.out_in_strips) [[unlikely]] {
      return Output::store_directly(values, tile, row);
    }
    activate(values, params.args.epilogue.activation);
    const CUtensorMap* map = params.out_by_tma ? &params.out : nullptr;
    if (params.args.epilogue.out_dtype == DType::BF16) {
      Output::template store_strips<__nv_bfloat16>(values, tile, row, map, shared.strips[warp], turn);
    } else if (!Output::kFp32Strips || params.args.epilogue.out_dtype == DType::F16) {
      Output::template store_strips<__half>(values, tile, row, map, shared.strips[warp], turn);
    } else if constexpr (Output::kFp32Strips) {
      Output::template store_strips<float>(values, tile, row, map, shared.strips[warp], turn);
    }
  }

  static __device__ __forceinline__ void consume(const Params& params, Shared& shared, Ring ring, int warp) {
    const Op::Args& args = params.args;
    const int cluster = args.options.cluster_m * args.options.cluster_n, lane = threadIdx.x % 32;
    // Lane r signals block r. The shuffle keeps ptxas from computing this again between two products.
    const int peer = __shfl_sync(~0u, lane < cluster && !(kScaled && lane == blockIdx.x % cluster) ? lane : -1, lane);
    Loop loop({shared.stages, shared.stages + kTileABytes, stage_pitch(args), shared.scales[0], kScaleWords,
               args.a.transposed, args.b.transposed},
              ring, warp);
    uint32_t phase = 1;
    int turn = 0;
    for_each_tile(params, [&](const Tile& tile) {
      typename Loop::Sums sums;
      loop.multiply(sums, tile.template steps<Config>().count, [&](int stage) {
        if constexpr (kScaled) shared.empty[stage].arrive();
        shared.empty[stage].arrive(peer, peer >= 0);
      });
      shared.factors_full.wait(phase ^= 1);
#pragma unroll 1
      for (int part = 0; part < kParts; ++part) {
        const int row = (warp / 4 * kParts + part) * 64 + warp % 4 * 16;
        finish(params, shared, sums[0], tile, row, warp, turn);
#pragma unroll
        for (int i = 0; i < kTileN / 2; ++i)
          sums[0][i] = sums[kParts - 1][i];  // Both parts share one copy of the code.
      }
      shared.factors_empty.arrive();
    });
    cute::tma_store_wait<0>();
  }

  static __device__ __forceinline__ void run(const Params& params) {
    extern __shared__ __align__(1024) uint8_t memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const int cluster = params.args.options.cluster_m * params.args.options.cluster_n;
    const Ring ring{shared.full, shared.empty, stages(params.args)};
    ring.init(scale_threads(params), kWarps * (kScaled ? cluster + 31 : cluster));
    if (threadIdx.x == 32) {
      shared.factors_full.init(kStagers);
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
        stage(params, shared, ring, threadIdx.x - 32 * (kWarps + 1));
      } else if (cute::elect_one_sync()) {
        load(params, shared, ring);
      }
    } else {
      if constexpr (Warpgroups > 1) cutlass::arch::warpgroup_reg_alloc<Warpgroups == 2 ? 232 : 160>();
      consume(params, shared, ring, warp);
    }
  }

  static cudaError_t describe(Params& params) {
    const Op::Args& args = params.args;
    const Options& options = args.options;
    const Epilogue& epilogue = args.epilogue;
    const int cols = outputs_of(args, kTileN), halves = args.gated() ? 2 : 1;
    const int a_rows =
        options.cluster_n > 1 && !args.a.transposed ? kTileM : rows_loaded(args.a, args.m, kTileM, kDepth);
    const int b_rows = options.cluster_m > 1 && !args.b.transposed ? cols : rows_loaded(args.b, args.n, cols, kDepth);
    const BlockScales& scales = args.a.scales;
    if (kTileScales && scales.row_stride == sizeof(float) && scales.row_shift == 0 &&
        scales.block_stride >= 4 * int64_t{round_up(args.m, 4)} && rows_aligned(scales.data, scales.block_stride, 16)) {
      params.token_scale_bytes = kTileM * sizeof(float);
      // In pairs, which keeps them from being rounded. A plain bulk copy is much slower than this.
      const TmaMatrix pairs{scales.data + args.first_token * sizeof(float), 8, ceil_div(args.k, kDepth),
                            round_up(args.m, 4) / 2, scales.block_stride};
      if (auto error = encode_tensor_map(params.token_scales, pairs, 1, params.token_scale_bytes / 8)) return error;
    }
    params.stage_bytes = (a_rows + halves * b_rows) * kLineBytes + params.token_scale_bytes;
    const TmaMatrix a = as_stored(args, args.a, Config::kA, args.m, kLayered);
    if (auto error = encode_tensor_map(params.a, a, (args.a.transposed ? kDepth : a_rows) / options.cluster_n, kDepth))
      return error;
    for (int half = 0; half < halves; ++half) {
      TmaMatrix b = as_stored(args, args.b, Config::kB, args.n, kLayered);
      b.data = args.b.data + half * args.b.up_offset;
      const int box_rows = args.gated() ? b_rows : (args.b.transposed ? kDepth : b_rows) / options.cluster_m;
      if (auto error = encode_tensor_map(half ? params.up : params.b, b, box_rows, kDepth)) return error;
    }
    params.has_factors =
        epilogue.scale_a || epilogue.scale_b || epilogue.bias || epilogue.alpha.real != 1 || args.gated();
    params.out_in_strips = Output::suits_strips(args);
    params.out_by_tma = params.out_in_strips && Output::suits_tma(args);
    return params.out_by_tma ? Output::describe(params.out, args) : cudaSuccess;
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const Options& options = args.options;
    Params params{
        .args = args,
        .order = {ceil_div(args.m, kTileM * options.cluster_m),
                  ceil_div(args.n, outputs_of(args, kTileN) * options.cluster_n), options.group / options.cluster_m}};
    if (auto error = describe(params)) return error;
    const int cluster = options.cluster_m * options.cluster_n;
    const int64_t clusters = int64_t{args.batch} * params.order.count();
    const int64_t blocks = in_equal_waves(clusters, queue.multiprocessors / cluster) * cluster;
    return launch_kernel<PersistentGemm>({blocks, kMaxThreads, sizeof(Shared), cluster}, params, queue);
  }
};

}  // namespace hilt::gemm
