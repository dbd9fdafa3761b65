// Hashing a set of voxels, with one thread for each, and the running sums that maps need.
#pragma once

#include <cub/block/block_scan.cuh>

#include "kernels/sparse_map/cells.cuh"

namespace hilt::sparse_map {

struct Clear : Step<Clear, ClearArgs> {
  static int64_t threads(const Args& args) { return std::max<int64_t>(args.hash.size / 2, args.word_count / 4); }

  static __device__ __forceinline__ void run(const Args& args) {
    const int64_t i = grid_thread();
    if (i < args.hash.size / 2) reinterpret_cast<int4*>(args.hash.slots)[i] = {-1, -1, -1, -1};
    if (i < args.word_count / 4) reinterpret_cast<int4*>(args.words)[i] = {};
    if (i == 0 && args.status) *args.status = {};
  }
};

struct Insert : Step<Insert, InsertArgs> {
  static int64_t threads(const Args& args) { return args.voxels.count; }

  static __device__ __forceinline__ void run(const Args& args) {
    const int64_t row = grid_thread();
    if (row >= args.voxels.count) return;
    const Cell cell = cell_of(args.voxels, row);
    if (args.faults.device && cell.batch == kPaddingBatch) return;
    bool inside = within(cell.batch, args.search.batch_size);
#pragma unroll
    for (int axis = 0; axis < kMaxSparseDims; ++axis) inside &= within(cell.at[axis], args.search.shape[axis]);
    if (!inside) args.status->outside = 1;
    if (!inside && args.faults.device) args.faults.device->outside = args.faults.host->outside = 1;
    if (args.occupancy.words) atomicOr(word_of(args.occupancy, cell), 1u << (cell.at[3] & 31));
    if (table_of_rows(args.hash, args.voxels).insert(cell, row).earlier != ~0u) args.status->duplicates = 1;
  }
};

struct Represent : Step<Represent, RepresentArgs> {
  static int64_t threads(const Args& args) { return args.voxels.count; }

  static __device__ __forceinline__ void run(const Args& args) {
    const int64_t row = grid_thread();
    if (row >= args.voxels.count) return;
    args.representatives[row] = table_of_rows(args.hash, args.voxels).find(cell_of(args.voxels, row));
  }
};

struct Scan : Step<Scan, ScanArgs, DType::I32, 1024> {
  static int64_t threads(const Args& args) { return int64_t{args.segments} * kMaxThreads; }

  static __device__ __forceinline__ void run(const Args& args) {
    constexpr int kItems = 4;
    int32_t* values = args.values + blockIdx.x * args.length;
    int carried = 0;
    for (int64_t start = 0; start < args.length; start += kItems * kMaxThreads) {
      const int64_t first = start + kItems * threadIdx.x;
      int items[kItems], total;
#pragma unroll
      for (int i = 0; i < kItems; ++i) items[i] = first + i < args.length ? values[first + i] : 0;
      cub::BlockScan<int, kMaxThreads, cub::BLOCK_SCAN_WARP_SCANS>().ExclusiveSum(items, items, total);
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        if (first + i < args.length) values[first + i] = carried + items[i];
      }
      carried += total;
      __syncthreads();
    }
    if (threadIdx.x == 0) args.totals[blockIdx.x * args.totals_stride] = carried;
  }
};

}  // namespace hilt::sparse_map
