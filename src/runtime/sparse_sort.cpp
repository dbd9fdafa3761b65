#include "runtime/sparse_sort.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/common/math.hpp"
#include "runtime/step.hpp"

namespace hilt::sparse {
namespace {

int64_t tiles_of(int64_t count) { return ceil_div(count, Sort::kTileRows); }

int key_bits(const Index& index) { return std::bit_width<uint64_t>(index.limit | 1); }

// The job without its memory. The limits are from an H100, where a pass takes 6 us and CUB's launches 30.
GroupJob cheapest_job(const Index& index) {
  constexpr int kMostCounted = 16384, kCountingBits = 7;
  GroupJob job{index, static_cast<int>(index.values.size)};
  if (job.count <= Sort::kTileRows) {
    job.way = GroupJob::Way::Compare;
    job.blocks = ceil_div(job.count, 32);
  } else if (job.count <= kMostCounted && index.limit < GroupJob::kMostBins << kCountingBits) {
    job.way = GroupJob::Way::Count;
    job.bin_bits = std::max(key_bits(index) - kCountingBits, 0);
    job.blocks = (index.limit >> job.bin_bits) + 1;
  } else {
    job.blocks = tiles_of(job.count);
    job.passes = job.blocks <= Sort::kMaxSegmentTiles ? ceil_div(key_bits(index), Sort::kDigitBits) : 0;
  }
  return job;
}

int64_t item_bytes(const GroupJob& job) { return 2 * int64_t{job.count} * sizeof(Sort::Item); }

}  // namespace

Sort::Item* sort_segments(const Context& context, Sort::Item* items, Sort::Item* spare, int64_t count,
                          uint32_t* histograms, int passes) {
  const int64_t tiles = tiles_of(count), bins = tiles * Sort::kTileWords;
  const int segment_tiles = ceil_div(tiles, ceil_div(tiles, Sort::kMaxSegmentTiles));
  for (int pass = 0; pass < passes; ++pass, histograms += bins) {
    run_step(context, sparse_map::SortArgs{items, spare, count, segment_tiles, pass * Sort::kDigitBits, histograms,
                                           pass + 1 < passes ? histograms + bins : nullptr});
    std::swap(items, spare);
  }
  return items;
}

int64_t grouping_bytes(const Index& index) {
  const GroupJob job = cheapest_job(index);
  return item_bytes(job) + job.passes * job.blocks * Sort::kTileWords * sizeof(uint32_t);
}

GroupJob plan_grouping(const Index& index, void* scratch) {
  GroupJob job = cheapest_job(index);
  job.items = static_cast<Sort::Item*>(scratch);
  job.histograms = reinterpret_cast<uint32_t*>(static_cast<char*>(scratch) + item_bytes(job));
  return job;
}

const Sort::Item* finish_grouping(const Context& context, const GroupJob& job) {
  if (job.way != GroupJob::Way::List) return job.items;
  Sort::Item* spare = job.items + job.count;
  if (job.passes) return sort_segments(context, job.items, spare, job.count, job.histograms, job.passes);
  size_t bytes = 0;
  SortKeysArgs sort{job.items, spare, job.count, key_bits(job.index), nullptr, &bytes};
  run_step(context, sort);
  sort.scratch = context.workspace.take(bytes);
  run_step(context, sort);
  return spare;
}

const Sort::Item* group(const Context& context, const Index& index) {
  const GroupJob job = plan_grouping(index, context.workspace.take(grouping_bytes(index)));
  run_step(context, PrepareArgs{job, {}, {}}, DType::F32);
  return finish_grouping(context, job);
}

}  // namespace hilt::sparse
