// Finds the cells that a search reaches from a set of voxels.
//
// A thread takes one of the taps that can lead from one voxel to a cell. It claims that cell in a hash table, and the
// lowest claim wins. Listing the winners in order makes the result the same on every run.
#pragma once

#include "kernels/sparse_map/cells.cuh"

namespace hilt::sparse_map {

struct Reach : Step<Reach, ReachArgs, DType::I32, ReachArgs::kBlockClaims> {
  static constexpr uint32_t kNoClaim = ~0u;
  static constexpr int kWarps = kMaxThreads / 32;

  static int64_t threads(const Args& args) { return std::max(args.claims(), args.count ? args.out.count : 0); }

  // Of each run of `period` taps along an axis, at most one reaches a cell. Returns row * taps + tap.
  static __device__ __forceinline__ uint32_t claim_of(const Args& args, uint32_t index, Cell& to) {
    const Search& search = args.search;
    const uint32_t row = index / args.choices;
    const Cell from = to = cell_of(args.voxels, row);
    uint32_t rest = index - row * args.choices, tap = 0, weight = 1;
    const auto along = [&]<int Axis>(std::integral_constant<int, Axis>) {
      const uint32_t runs = args.runs[Axis], later = runs > 1 ? rest / runs : rest;
      int at = (rest - later * runs) * args.periods[Axis];
      const int end = min(at + args.periods[Axis], search.kernel[Axis]);
#pragma unroll 1
      while (at < end && !reach<Axis>(search, from, at, to)) ++at;
      rest = later, tap += at * weight, weight *= search.kernel[Axis];
      return at < end;
    };
    const bool reached = from.batch != kPaddingBatch && along(std::integral_constant<int, 3>{}) &&
                         along(std::integral_constant<int, 2>{}) && along(std::integral_constant<int, 1>{}) &&
                         along(std::integral_constant<int, 0>{});
    return reached ? row * weight + tap : kNoClaim;
  }

  static __device__ __forceinline__ void claim(const Args& args, int64_t index) {
    if (index >= args.claims()) return;
    const auto cell_of_claim = [&](uint32_t claim) {
      const int taps = args.search.taps();
      return reached_by(args.search, cell_of(args.voxels, claim / taps), claim % taps);
    };
    Cell cell;
    ReachArgs::Stake stake{claim_of(args, index, cell), 0};
    if (stake.claim != kNoClaim) {
      const auto [slot, earlier] =
          CellTable<decltype(cell_of_claim)>{args.hash, cell_of_claim}.insert(cell, stake.claim);
      stake = {earlier < stake.claim ? kNoClaim : stake.claim, slot};
    }
    args.stakes[index] = stake;
  }

  static __device__ __forceinline__ void count(const Args& args, int64_t index) {
    const ReachArgs::Stake stake = index < args.claims() ? args.stakes[index] : ReachArgs::Stake{kNoClaim, 0};
    const bool won = stake.claim != kNoClaim && uint32_t(args.hash.slots[stake.slot]) == stake.claim;
    const unsigned winners = __ballot_sync(kAllLanes, won);
    const int total = __syncthreads_count(won);
    if (lane_index() == 0) args.winners[index / 32] = winners;
    if (threadIdx.x == 0) args.block_counts[blockIdx.x] = total;
  }

  static __device__ __forceinline__ void list(const Args& args, int64_t index) {
    if (args.count) pad(args, index);
    if (index - threadIdx.x >= args.claims()) return;
    const int warp = threadIdx.x / 32, start = args.block_counts[blockIdx.x];
    const uint32_t of_warp = lane_index() < kWarps ? args.winners[blockIdx.x * kWarps + lane_index()] : 0;
    const uint32_t winners = __shfl_sync(kAllLanes, of_warp, warp);
    const int place = start + __reduce_add_sync(kAllLanes, lane_index() < warp ? __popc(of_warp) : 0) +
                      __popc(winners & lanes_below());
    if (!(winners >> lane_index() & 1) || place >= args.out.count) return;
    Cell cell;
    claim_of(args, index, cell);
    store(args.out, place, cell);
  }

  static __device__ __forceinline__ void run(const Args& args) {
    if (args.phase == Args::Phase::Claim) return claim(args, grid_thread());
    if (args.phase == Args::Phase::Count) return count(args, grid_thread());
    list(args, grid_thread());
  }

  static __device__ __forceinline__ void pad(const Args& args, int64_t row) {
    const int32_t count = *args.count, capacity = args.out.count;
    if (row >= count && row < capacity) store(args.out, row, {kPaddingBatch, {}});
    if (row != 0 || count <= capacity || args.faults.device->needed) return;
    args.faults.device->capacity = args.faults.host->capacity = capacity;
    __threadfence_system();
    args.faults.device->needed = args.faults.host->needed = count;
  }

  static __device__ __forceinline__ void store(const Voxels& voxels, int64_t row, const Cell& cell) {
    int32_t* indices = voxels.indices + row * (voxels.dims + 1);
    indices[0] = cell.batch;
#pragma unroll
    for (int axis = 0; axis < kMaxSparseDims; ++axis) {
      if (axis + voxels.dims >= kMaxSparseDims) indices[axis + 1 + voxels.dims - kMaxSparseDims] = cell.at[axis];
    }
  }
};

}  // namespace hilt::sparse_map
