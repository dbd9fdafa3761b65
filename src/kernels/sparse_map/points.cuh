// Voxelizes a cloud, with one thread for each point. A cell's first point wins it in a hash table, the winners are
// numbered in order, and a stable sort by those numbers then gives each point its place in its voxel.
#pragma once

#include "kernels/sparse_map/cells.cuh"
#include "kernels/sparse_map/cloud.hpp"

namespace hilt::sparse_map {

// Its batch is negative if the point is outside the grid. The axes keep the order of the point's.
__device__ __forceinline__ Cell cell_of(const HiltCloud& cloud, int64_t point) {
  Cell cell{};
#pragma unroll
  for (int axis = 0; axis < kMaxSparseDims; ++axis) {
    if (axis < cloud.dims) cell.at[axis] = cell_along(cloud, cloud.points + point * cloud.features, axis);
    if (cell.at[axis] < 0) cell.batch = -1;
  }
  return cell;
}

struct NumberVoxels : Step<NumberVoxels, NumberArgs> {
  static int64_t threads(const Args& args) { return args.cloud.count; }

  static __device__ __forceinline__ void run(const Args& args) {
    const int64_t point = grid_thread();
    const unsigned lanes = __ballot_sync(kAllLanes, point < args.cloud.count);
    if (point >= args.cloud.count) return;
    int64_t& number = args.numbers[point];  // Holds the cell's slot, and then its first point, on the way.
    if (args.phase == Args::Phase::Claim) {
      const auto cell_of_point = [&](uint32_t id) { return cell_of(args.cloud, id); };
      const Cell cell = cell_of_point(point);
      const CellTable<decltype(cell_of_point)> table{args.hash, cell_of_point};
      number = cell.batch < 0 ? -1 : int64_t{table.insert(cell, point).slot};
    } else if (args.phase == Args::Phase::Count) {
      if (number >= 0) number = uint32_t(args.hash.slots[number]);
      const unsigned winners = __ballot_sync(lanes, number == point);
      if (lane_index() == 0) args.winners[point / 32] = winners, args.counts[point / 32] = __popc(winners);
    } else if (number >= 0) {
      const int voxel = args.counts[number / 32] + __popc(args.winners[number / 32] & (1u << number % 32) - 1);
      number = voxel < args.max_voxels ? voxel : -1;
    }
  }
};

struct FillVoxels : Step<FillVoxels, FillArgs> {
  static int64_t threads(const Args& args) { return args.cloud.count; }

  static __device__ __forceinline__ void run(const Args& args) {
    const HiltCloud& cloud = args.cloud;
    const int64_t place = grid_thread();
    if (place >= cloud.count) return;
    const auto [voxel, point] = args.sorted[place];
    int first = max(place - args.max_points, int64_t{0});
    if (voxel >= args.voxels || (place >= args.max_points && args.sorted[first].key == voxel)) return;
    for (int last = place; first < last;) {
      const int middle = (first + last) / 2;
      if (args.sorted[middle].key == voxel) {
        last = middle;
      } else {
        first = middle + 1;
      }
    }
    const int rank = place - first;
    const float* from = cloud.points + point * cloud.features;
    float* to = args.contents + (voxel * args.max_points + rank) * cloud.features;
#pragma unroll 4
    for (int64_t i = 0; i < cloud.features; ++i) to[i] = __ldg(from + i);
    if (rank + 1 == args.max_points || place + 1 == cloud.count || args.sorted[place + 1].key != voxel) {
      args.counts[voxel] = rank + 1;
    }
    for (int axis = 0; rank == 0 && axis < cloud.dims; ++axis) {
      args.coordinates[(voxel + 1) * cloud.dims - 1 - axis] = cell_along(cloud, from, axis);
    }
  }
};

}  // namespace hilt::sparse_map
