// Stable sorts of rows by key, for ordering a table and for bringing the repeats in an index together.
#pragma once

#include "kernels/sparse/op.hpp"

namespace hilt::sparse {

using sparse_map::Sort;

// Sorts segments of at most Sort::kMaxSegmentTiles, and returns whichever array holds the result. `histograms` is
// [passes, tiles, Sort::kTileWords]: the counts of the lowest digit, and then zeros.
Sort::Item* sort_segments(const Context& context, Sort::Item* items, Sort::Item* spare, int64_t count,
                          uint32_t* histograms, int passes);

// Each row that the index names with its place in the index, in rising order. Rows out of range come last.
const Sort::Item* group(const Context& context, const Index& index);

// The same in steps, so that the first can share a launch and an allocation.
int64_t grouping_bytes(const Index& index);

// Lays the job that starts to sort an index over that many bytes.
GroupJob plan_grouping(const Index& index, void* scratch);

// Once that job has been launched.
const Sort::Item* finish_grouping(const Context& context, const GroupJob& job);

}  // namespace hilt::sparse
