// A row product for Hopper, with one block on each multiprocessor and a role for each warp.
//
// A planner claims tiles of M rows x N channels, posts the taps that they use and fetches each tap's neighbours. A warp
// for each granule gathers those rows with cp.async, one warp fetches the weights by TMA, and two warpgroups multiply,
// skipping the blocks of 64 rows that lack the tap. Loads run on into the next tile while a tile is stored. Few warps
// share a scheduler, so every instruction in a role's loop costs its full latency: all that can be is done once a tile.
//
// Both counts of channels are multiples of kPersistentChannels, and there are at most kMaxPersistentOutputs outputs.
#pragma once

#include "kernels/sparse/handoff.cuh"

// These rely on the configuration that the header above brings.
#include <cutlass/arch/reg_reconfig.h>

#include <cute/arch/copy_sm90_tma.hpp>

#include "kernels/common/tma.cuh"

namespace hilt::sparse {

template <DType D, int M, int N, int Stages>
struct PersistentRows {
  using Op = RowOp;
  static constexpr Family kFamily = Family::Sm90;
  static constexpr Tile kTraits{Method::Persistent, D, M, N, 0, 1};
  static constexpr int kBlocks = M / 128, kGranules = M / 32;
  static constexpr int kMultiplyWarps = 8, kPlanWarp = kMultiplyWarps + kGranules, kMaxThreads = 32 * (kPlanWarp + 4);
  static constexpr int kJobs = 4, kPlannedTaps = N <= 64 ? 8 : 4, kStageBytes = (M + N) * kLineBytes;

  using Math = Wgmma<D, N, Depth::AlongLines, 0>;
  using Epilogue = RowEpilogue<D, N, true>;

  struct Params {
    CUtensorMap weights;
    Op::Args args;
    int tiles, column_tiles;
  };

  // Up to 32 taps of one tile. A negative position ends the work.
  struct Job {
    int first_position, first_channel, word;
    uint32_t taps;
    uint32_t masks[kGranules];
  };

  struct Shared {
    uint8_t stages[Stages][kStageBytes];
    int32_t neighbours[kPlannedTaps][M];
    Affine<float> affines[kMaxPersistentOutputs];
    Job jobs[kJobs];
    Handoff<kJobs> job_ring;
    Handoff<kPlannedTaps> neighbour_ring;
    Handoff<Stages> stage_ring;
  };
  static_assert(sizeof(Shared) <= max_shared_bytes(kFamily));

  // Waits for the next job. The caller reads what it needs, and releases it.
  static __device__ __forceinline__ const Job* next_job(const Shared& shared, const Cursor<kJobs>& jobs) {
    jobs.wait_until_full();
    return uniform(shared.jobs[jobs.slot].first_position) < 0 ? nullptr : shared.jobs + jobs.slot;
  }

  static __device__ __forceinline__ void plan(const Params& params, Shared& shared) {
    const NeighbourTable& table = params.args.table;
    const Tickets tickets(params.args.ticket, params.tiles);
    Cursor jobs(shared.job_ring);
    Cursor neighbours(shared.neighbour_ring);
    const auto post = [&](int first_position, int first_channel, int word, uint32_t taps, uint32_t mask) {
      jobs.wait_until_empty();
      Job& job = shared.jobs[jobs.slot];
      if (lane_index() == 0)
        job.first_position = first_position, job.first_channel = first_channel, job.word = word, job.taps = taps;
      if (lane_index() < kGranules) job.masks[lane_index()] = mask;
      shared.job_ring.full[jobs.slot].arrive();
      jobs.advance();
    };
    for (int tile = blockIdx.x; tile < params.tiles; tile = tickets.draw()) {
      const int first = tile / params.column_tiles * M, rows = min(M, int(table.stride()) - first);
      for (int word = 0; word < table.words(); ++word) {
        const uint32_t mask = 32 * lane_index() < rows ? table.granule_masks(word)[first / 32 + lane_index()] : 0;
        uint32_t taps = __reduce_or_sync(kAllLanes, mask);
        post(first, tile % params.column_tiles * N, word, taps, mask);
        const uint32_t granule_taps[] = {__shfl_sync(kAllLanes, mask, lane_index() / 8),
                                         __shfl_sync(kAllLanes, mask, 4 + lane_index() / 8)};
        // Eight lanes copy each granule that has the tap. The entries of the others were never written.
        for (const int32_t* first_plane = table.neighbours(32 * word) + first + 4 * lane_index(); taps;) {
          const int bit = pop_lowest(taps);
          const int32_t* from = first_plane + bit * table.stride();
          const uint32_t to = __cvta_generic_to_shared(shared.neighbours[neighbours.slot] + 4 * lane_index());
          neighbours.wait_until_empty();
#pragma unroll
          for (int block = 0; block < kBlocks; ++block) {
            copy_chunk(to + 512 * block, from + 128 * block, granule_taps[block] >> bit & 1);
          }
          cutlass::arch::cpasync_barrier_arrive_noinc(neighbours.barrier());
          neighbours.advance();
        }
      }
    }
    post(-1, 0, 0, 0, 0);
    asm volatile("cp.async.wait_all;" ::: "memory");
  }

  static __device__ __forceinline__ void fetch_weights(const Params& params, Shared& shared) {
    constexpr auto kHint = uint64_t(cute::TMA::CacheHintSm90::EVICT_NORMAL);
    const int inputs = params.args.filter.inputs;
    Cursor jobs(shared.job_ring);
    Cursor stages(shared.stage_ring);
    while (const Job* job = next_job(shared, jobs)) {
      const int first_span = uniform(job->first_channel) / Epilogue::kSpan, first_tap = 32 * uniform(job->word);
      uint32_t taps = uniform(job->taps);
      jobs.release();
      while (taps) {
        const int first = (first_tap + pop_lowest(taps)) * inputs;
#pragma unroll 1
        for (int input = first; input < first + inputs; input += 64) {
          stages.fetch(N * kLineBytes, [&] {
            cute::SM90_TMA_LOAD_5D::copy(&params.weights, stages.barrier(), kHint,
                                         shared.stages[stages.slot] + M * kLineBytes, input, 0, 0, 0, first_span);
          });
        }
      }
    }
  }

  // Brings each tile's residual to L2 while the tile is multiplied.
  static __device__ __forceinline__ void prefetch_residual(const Op::Args& args, Shared& shared) {
    const Matrix& residual = args.ops.residual;
    Cursor jobs(shared.job_ring);
    while (const Job* job = next_job(shared, jobs)) {
      const int first = job->first_position, first_channel = job->first_channel, word = job->word;
      jobs.release();
      const int end = word ? 0 : min(first + M, int(args.table.rows)),
                channels = min(N, int(residual.cols) - first_channel);
      for (int position = first + lane_index(); position < end; position += 32) {
        const Float<D>* row = &element<Float<D>>(residual, args.table.order[position], first_channel);
        for (int channel = 0; channel < channels; channel += kPersistentChannels) prefetch_to_l2(row + channel);
      }
    }
  }

  // Copies one chunk of four rows to lines from First. `to` holds the chunk's place in an unswizzled line.
  template <int First>
  static __device__ __forceinline__ void copy_rows(uint32_t to, const uint4& four, const char* from, uint32_t row_bytes,
                                                   uint32_t limit) {
    const uint32_t rows[] = {four.x, four.y, four.z, four.w};
    asm("" : "+l"(from));  // Leaves one multiply-add for each row's address.
#pragma unroll
    for (int line = First; line < First + 4; ++line) {
      copy_chunk((to ^ line * 16) + line * kLineBytes, from + uint64_t{rows[line % 4]} * row_bytes,
                 rows[line % 4] < limit);
    }
  }

  // Eight lanes copy each of eight adjacent rows. At half depth they take two rows, four apart, at a time.
  static __device__ __forceinline__ void gather(const Params& params, Shared& shared, int granule) {
    const Matrix& features = params.args.features;
    const int first = 32 * granule + lane_index() / 8 * 8, chunk = lane_index() % 8, depth = 2 * features.cols;
    const uint32_t row_bytes = 2 * features.row_stride;
    const uint32_t first_line = __cvta_generic_to_shared(shared.stages) + first * kLineBytes + 16 * chunk;
    Cursor jobs(shared.job_ring);
    Cursor neighbours(shared.neighbour_ring);
    Cursor stages(shared.stage_ring);
    while (const Job* job = next_job(shared, jobs)) {
      const uint32_t own = uniform(job->masks[granule]), needed = own | uniform(job->masks[granule ^ 1]);
      uint32_t taps = uniform(job->taps);
      jobs.release();
      for (; taps; taps &= taps - 1, neighbours.release()) {
        const uint32_t tap = taps & -taps, limit = own & tap ? features.rows : 0;
        neighbours.wait_until_full();
        const uint4* fours = reinterpret_cast<const uint4*>(shared.neighbours[neighbours.slot] + first);
        const auto step = [&](auto copy) {
          stages.wait_until_empty();
          if (needed & tap) copy(first_line + stages.slot * kStageBytes);
          cutlass::arch::cpasync_barrier_arrive_noinc(stages.barrier());
          stages.advance();
        };
        const char* from = static_cast<const char*>(features.data);
#pragma unroll 1
        for (int left = depth; left >= kLineBytes; left -= kLineBytes, from += kLineBytes) {
          const uint4 upper = fours[0], lower = fours[1];
          step([&](uint32_t to) {
            copy_rows<0>(to, upper, from + 16 * chunk, row_bytes, limit);
            copy_rows<4>(to, lower, from + 16 * chunk, row_bytes, limit);
          });
        }
        if (depth % kLineBytes == 0) continue;
        const uint4 half = fours[chunk / 4];
        step([&](uint32_t to) {
          copy_rows<0>(to + chunk / 4 * 4 * kLineBytes, half, from + chunk % 4 * 16, row_bytes, limit);
        });
      }
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
  }

  // A warpgroup's sums, and its way through the stages. As in CUTLASS's own cp.async mainloop, the barrier alone stands
  // between those copies and wgmma.
  struct Multiplier {
    Cursor<Stages> stages;
    const uint32_t first_stage, own_rows;  // As wgmma describes them.
    int held = -1;                         // The stage that products in flight are reading.
    float sums[kBlocks][N / 2];

    __device__ __forceinline__ void release_held() { stages.arrive_empty(held, held >= 0); }

    __device__ __forceinline__ void finish() {
      cute::warpgroup_wait<0>();
      release_held();
      held = -1;
    }

    // Blocks has a bit for each block that uses the tap.
    template <int Blocks, bool FullDepth>
    __device__ __forceinline__ void step() {
      if (!uniform(stages.is_full())) {  // Loads are behind, so they get a stage back as soon as can be.
        finish();
        stages.wait_until_full();
      }
      if constexpr (Blocks != 0) {
        const uint32_t stage = first_stage + stages.slot * (kStageBytes / 16);
        cute::warpgroup_arrive();
#pragma unroll
        for (int block = 0; block < kBlocks; ++block) {
          const uint32_t left = stage + own_rows + 2 * block * Math::kPanelBytes / 16;
          if (Blocks >> block & 1) Math::template issue<FullDepth>(sums[block], left, stage + M * kLineBytes / 16);
        }
        cute::warpgroup_commit_batch();
      }
      cute::warpgroup_wait<Blocks != 0>();
      release_held();
      held = stages.slot;
      stages.advance();
    }

    template <int Blocks>
    __device__ __forceinline__ void tap(int inputs) {
#pragma unroll 1
      for (; inputs >= 64; inputs -= 64) step<Blocks, true>();
      if (inputs) step<Blocks, false>();
    }

    __device__ __forceinline__ void pin() {
#pragma unroll
      for (auto& block : sums) Math::pin(block);
    }
  };

  // The warpgroups take alternate blocks of 64 rows, since adjacent blocks tend to skip the same taps.
  static __device__ __forceinline__ void multiply(const Params& params, Shared& shared, int group) {
    const Op::Args& args = params.args;
    const int inputs = args.filter.inputs;
    Epilogue::prepare(args, shared.affines, 0, args.out.cols, 32 * kMultiplyWarps);
    cutlass::arch::NamedBarrier::sync(32 * kMultiplyWarps, 0);
    Cursor jobs(shared.job_ring);
    Multiplier math{Cursor(shared.stage_ring), Math::describe(__cvta_generic_to_shared(shared.stages)),
                    uint32_t(group * Math::kPanelBytes / 16)};
    while (const Job* job = next_job(shared, jobs)) {
      const int first = job->first_position + threadIdx.x / 32 * 16 + lane_index() / 4,
                first_channel = job->first_channel;
      int rows[2 * kBlocks];
#pragma unroll
      for (int i = 0; i < 2 * kBlocks; ++i) {
        const int position = first + i / 2 * 128 + i % 2 * 8;
        rows[i] = position < args.table.rows ? args.table.order[position] : -1;
      }
#pragma unroll
      for (int i = 0; i < kBlocks * N / 2; ++i) math.sums[i / (N / 2)][i % (N / 2)] = 0;
      math.pin();
      for (int word = 0; word < args.table.words(); ++word) {
        if (word > 0) job = next_job(shared, jobs);
        const auto taps_of = [&](int block) { return uniform(job->masks[2 * block] | job->masks[2 * block + 1]); };
        const uint32_t upper = taps_of(group), lower = kBlocks > 1 ? taps_of(group + 2) : 0;
        uint32_t taps = uniform(job->taps);
        jobs.release();
        for (; taps; taps &= taps - 1) {
          const uint32_t tap = taps & -taps;
          if (upper & lower & tap) {
            math.template tap<3>(inputs);
          } else if (upper & tap) {
            math.template tap<1>(inputs);
          } else if (lower & tap) {
            math.template tap<2>(inputs);
          } else {
            math.template tap<0>(inputs);
          }
        }
      }
      math.finish();
      math.pin();
      Epilogue::store(args, shared.affines + first_channel, first_channel, rows, math.sums);
      __syncwarp();
    }
  }

  static __device__ __forceinline__ void run(const Params& params) {
    Shared& shared = *reinterpret_cast<Shared*>(dynamic_shared());
    const bool has_residual = params.args.ops.residual.data;
    shared.job_ring.init(32, 32 * (kMultiplyWarps + kGranules + 1 + has_residual));
    shared.neighbour_ring.init(32, 32 * kGranules);
    shared.stage_ring.init(32 * kGranules + 1, kMultiplyWarps);
    if (threadIdx.x == 0) cute::prefetch_tma_descriptor(&params.weights);
    cutlass::arch::fence_barrier_init();
    __syncthreads();
    wait_for_previous_kernel();
    const int warp = uniform(threadIdx.x / 32);
    constexpr bool kTradesRegisters = kBlocks > 1;  // Five warpgroups start with 96 registers each.
    if (warp < kMultiplyWarps) {
      if constexpr (kTradesRegisters) cutlass::arch::warpgroup_reg_alloc<168>();
      multiply(params, shared, warp / 4);
    } else {
      if constexpr (kTradesRegisters) cutlass::arch::warpgroup_reg_dealloc<48>();
      if (warp < kPlanWarp) {
        gather(params, shared, warp - kMultiplyWarps);
      } else if (warp == kPlanWarp) {
        plan(params, shared);
      } else if (warp == kPlanWarp + 1) {
        fetch_weights(params, shared);
      } else if (warp == kPlanWarp + 2 && has_residual) {
        prefetch_residual(params.args, shared);
      }
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const Filter& filter = args.filter;
    const int64_t column_tiles = ceil_div(filter.outputs, N), tiles = ceil_div(args.table.rows, M) * column_tiles;
    if (tiles >> Tickets::kCountBits) return cudaErrorInvalidConfiguration;
    Params params{{}, args, int(tiles), int(column_tiles)};
    // The three middle dimensions put a span's channels in the order of RowEpilogue::channel_of.
    const cuuint64_t row = 2 * filter.output_stride, depth = filter.taps * filter.inputs, spans = filter.outputs / 32;
    const cudaError_t status = encode_tensor_map<5>(params.weights, filter.data, 2, {depth, 2, 4, 4, spans},
                                                    {row, 8 * row, 2 * row, 32 * row}, {64, 2, 4, 4, N / 32});
    if (status != cudaSuccess) return status;
    return launch_kernel<PersistentRows>({std::min<int64_t>(tiles, queue.multiprocessors), kMaxThreads, sizeof(Shared)},
                                         params, queue);
  }
};

}  // namespace hilt::sparse
