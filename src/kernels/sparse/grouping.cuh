// Brings the entries of an index that name the same row together. It shares a launch with other work, in blocks of its
// own. Those cannot talk to each other, so to sort a short index each reads all of it. Of a longer one they only start
// the passes that sort it.
#pragma once

#include "kernels/sparse/elements.cuh"

namespace hilt::sparse {

struct Grouping {
  using Sort = sparse_map::Sort;
  using Way = GroupJob::Way;
  static constexpr int kThreads = 256, kWarps = kThreads / 32, kSharedWords = Sort::kTileRows + 32;
  static_assert(Sort::kTileWords == kThreads && GroupJob::kMostBins == kThreads);

  // `shared` is aligned to 16 bytes.
  static __device__ __forceinline__ void run(const GroupJob& job, int block, uint32_t* shared) {
    if (job.way == Way::Compare) return compare(job, 32 * block, shared);
    if (job.way == Way::Count) return count(job, block << job.bin_bits, shared);
    list(job, block, shared);
  }

 private:
  static constexpr int kPerThread = Sort::kTileRows / kThreads;
  static constexpr uint32_t kPastEnd = INT32_MAX;

  // Every `step`-th key from `first`, with all the loads in flight at once. Rows out of range come last.
  template <int Count>
  static __device__ __forceinline__ void read(const GroupJob& job, int first, int step, int end,
                                              uint32_t (&keys)[Count]) {
    int rows[Count];
#pragma unroll
    for (int i = 0; i < Count; ++i) rows[i] = min(first + i * step, job.count - 1);
    look_up(job.index, rows);
#pragma unroll
    for (int i = 0; i < Count; ++i)
      keys[i] = first + i * step >= end ? kPastEnd : min(uint32_t(rows[i]), uint32_t(job.index.limit));
  }

  // Each lane counts the entries that go before one of 32 from `first`. The warps divide the entries.
  static __device__ __forceinline__ void compare(const GroupJob& job, int first, uint32_t* keys) {
    uint32_t own[kPerThread], *ranks = keys + Sort::kTileRows;
    read(job, threadIdx.x, kThreads, job.count, own);
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) keys[i * kThreads + threadIdx.x] = own[i];
    if (threadIdx.x < 32) ranks[lane_index()] = 0;
    __syncthreads();
    const uint32_t key = keys[first + lane_index()];
    int before = 0;
    for (int at = threadIdx.x / 32 * 32; at < job.count; at += kThreads) {
      const uint32_t bound = key + (at < first);
#pragma unroll
      for (int i = 0; i < 32; i += 4) {
        const uint4 four = *reinterpret_cast<const uint4*>(keys + at + i);
        before += (four.x < bound) + (four.y < bound) + (four.z < bound) + (four.w < bound);
      }
    }
    atomicAdd(ranks + lane_index(), before);
    __syncthreads();
    if (threadIdx.x >= 32) return;
    const int place = ranks[lane_index()] + __popc(__match_any_sync(kAllLanes, key) & lanes_below());
    if (key != kPastEnd) job.items[place] = {key, first + lane_index()};
  }

  // A counting sort of the keys in the block's bins, from `lowest`. Each warp takes consecutive entries.
  static __device__ __forceinline__ void count(const GroupJob& job, uint32_t lowest, uint32_t* shared) {
    constexpr int kBatch = 12;
    const int warp = threadIdx.x / 32, share = ceil_div(job.count, kWarps), end = min((warp + 1) * share, job.count);
    uint32_t *const bins = shared + warp * kThreads, *const totals = shared + kWarps * kThreads;
    const auto for_each_key = [&](auto visit) {
      for (int first = warp * share; first < end; first += 32 * kBatch) {
        uint32_t keys[kBatch];
        read(job, first + lane_index(), 32, end, keys);
#pragma unroll
        for (int i = 0; i < kBatch; ++i)
          visit(first + 32 * i + lane_index(), keys[i], keys[i] - lowest >> job.bin_bits == 0);
      }
    };
#pragma unroll
    for (int other = 0; other < kWarps; ++other) shared[other * kThreads + threadIdx.x] = 0;
    __syncthreads();
    uint32_t lower = 0;
    for_each_key([&](int, uint32_t key, bool is_own) {
      lower += key < lowest;
      if (is_own) atomicAdd(bins + (key - lowest), 1);
    });
    __syncthreads();

    // A thread turns one bin's counts into the place of each warp's first entry.
    uint32_t counts[kWarps], total = 0;
#pragma unroll
    for (int other = 0; other < kWarps; ++other) total += counts[other] = shared[other * kThreads + threadIdx.x];
    uint32_t place = running_sum(total);
    lower = __reduce_add_sync(kAllLanes, lower);
    if (lane_index() == 31) totals[warp] = place, totals[kWarps + warp] = lower;
    __syncthreads();
    place -= total;
#pragma unroll
    for (int other = 0; other < kWarps; ++other) place += totals[kWarps + other] + (other < warp ? totals[other] : 0);
#pragma unroll
    for (int other = 0; other < kWarps; ++other) shared[other * kThreads + threadIdx.x] = place, place += counts[other];
    __syncthreads();

    for_each_key([&](int entry, uint32_t key, bool is_own) {
      const unsigned owners = __ballot_sync(kAllLanes, is_own);
      if (!is_own) return;
      const unsigned peers = __match_any_sync(owners, key);
      const int start = peers & lanes_below() ? 0 : atomicAdd(bins + (key - lowest), __popc(peers));
      job.items[__shfl_sync(owners, start, __ffs(peers) - 1) + __popc(peers & lanes_below())] = {key, entry};
    });
  }

  static __device__ __forceinline__ void list(const GroupJob& job, int tile, uint32_t* counts) {
    const int first = tile * Sort::kTileRows + threadIdx.x;
    uint32_t keys[kPerThread];
    read(job, first, kThreads, job.count, keys);
    counts[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      if (keys[i] == kPastEnd) break;
      job.items[first + i * kThreads] = {keys[i], first + i * kThreads};
      atomicAdd(counts + keys[i] % Sort::kDigits / 2, 1 << keys[i] % 2 * 16);
    }
    __syncthreads();
    for (int pass = 0; pass < job.passes; ++pass) {
      job.histograms[(pass * job.blocks + tile) * Sort::kTileWords + threadIdx.x] = pass ? 0 : counts[threadIdx.x];
    }
  }
};

}  // namespace hilt::sparse
