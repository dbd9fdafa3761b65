#include "hilt/sparse_map.hpp"

#include <algorithm>
#include <numeric>

#include "kernels/common/math.hpp"
#include "kernels/sparse_map/op.hpp"
#include "runtime/fault.hpp"
#include "runtime/sparse_hash.hpp"
#include "runtime/sparse_keys.hpp"
#include "runtime/sparse_sort.hpp"
#include "runtime/step.hpp"

namespace hilt {
namespace {

using namespace sparse_map;

constexpr int64_t kMostUnsorted = 1024;  // A product over so few rows takes as long as its slowest tile, in any order.

void require_search(const Voxels& voxels, const Search& search) {
  require(voxels.dims >= 1 && voxels.dims <= kMaxSparseDims, "voxels have ", voxels.dims, " dimensions, not 1 to 4");
  require(voxels.count <= kMaxVoxels, "there are ", voxels.count, " voxels, but there may be at most ", kMaxVoxels);
  for (int axis = 0; axis < kMaxSparseDims; ++axis) {
    require(search.kernel[axis] > 0 && search.stride[axis] > 0 && search.dilation[axis] > 0,
            "kernel sizes, strides and dilations must be positive");
  }
}

// A warp waits for its longest probe, so the table is kept sparse.
Hash plan_hash_of(const Voxels& voxels, const Search& search) { return plan_hash(search, 4 * voxels.count); }

FaultTargets targets_of(MapFault* fault) { return {fault, fault ? map_fault_report() : nullptr}; }

// Lays the hash table, the stakes, the winners and the blocks' counts over `scratch`.
ReachArgs plan_reach(ReachArgs::Phase phase, const Voxels& voxels, const Search& search, void* scratch) {
  require_search(voxels, search);
  ReachArgs args{phase, voxels, search};
  for (int axis = 0; axis < kMaxSparseDims; ++axis) {
    const int stride = search.stride[axis];
    args.periods[axis] = search.to_coarse ? stride / std::gcd(stride, search.dilation[axis]) : 1;
    args.choices *= args.runs[axis] = ceil_div(search.kernel[axis], args.periods[axis]);
  }
  const int64_t most = args.claims();
  require(voxels.count * search.taps() < UINT32_MAX && most <= INT32_MAX, voxels.count, " voxels under ", search.taps(),
          " taps are too many for one map: split the batch");
  // On a coarser grid most claims coincide. On a finer one none need to, and probes of a full table are long.
  args.hash = plan_hash(search, most + (search.to_coarse ? std::max(most / 8, voxels.count) : most * 3 / 4));
  if (!scratch) return args;
  args.hash.slots = static_cast<unsigned long long*>(scratch);
  args.stakes = reinterpret_cast<ReachArgs::Stake*>(args.hash.slots + args.hash.size);
  args.winners = reinterpret_cast<uint32_t*>(args.stakes + most);
  args.block_counts = reinterpret_cast<int32_t*>(args.winners + args.blocks() * ReachArgs::kBlockClaims / 32);
  return args;
}

}  // namespace

void find_neighbours(const Context& context, const Voxels& queries, const Voxels& targets, const Search& search,
                     const NeighbourTable& table, VoxelStatus* status) {
  require_search(queries, search);
  require_search(targets, search);
  require(table.rows == queries.count && table.taps == search.taps(), "the table must fit the queries and the kernel");
  const int64_t rows = table.rows, tiles = ceil_div(rows, Sort::kTileRows), bins = tiles * Sort::kTileWords;
  SurveyArgs survey{queries, search};
  const int passes = rows <= kMostUnsorted ? 0 : ceil_div(assign_key_bits(search, survey.tap_keys), Sort::kDigitBits);
  const uint32_t patches = std::min<int64_t>(targets.count + 1, 1 << 28);
  const int64_t zeroed = passes * bins + int64_t{patches} * Occupancy::kPatchWords;
  Hash hash = plan_hash_of(targets, search);
  auto [slots, histograms, candidates, items, spare] =
      take_arrays<unsigned long long, uint32_t, uint32_t, Sort::Item, Sort::Item>(context, hash.size, zeroed,
                                                                                  rows * table.words(), rows, rows);
  hash.slots = slots;
  const Occupancy occupancy{histograms + passes * bins, patches};
  run_step(context, ClearArgs{hash, status, histograms, zeroed});
  run_step(context, InsertArgs{targets, search, hash, status, targets_of(table.fault), occupancy});
  if (rows == 0) return;

  survey.occupancy = occupancy;
  survey.candidates = candidates;
  survey.items = items;
  survey.histogram = passes ? histograms : nullptr;
  run_step(context, survey);
  items = sparse::sort_segments(context, items, spare, rows, histograms, passes);
  run_step(context, LookUpArgs{queries, targets, search, hash, candidates, items, table});
}

void find_representatives(const Context& context, const Voxels& voxels, const Search& search, int32_t* representatives,
                          VoxelStatus* status, MapFault* fault) {
  require_search(voxels, search);
  Hash hash = plan_hash_of(voxels, search);
  hash.slots = take<unsigned long long>(context, hash.size);
  run_step(context, ClearArgs{hash, status});
  run_step(context, InsertArgs{voxels, search, hash, status, targets_of(fault)});
  run_step(context, RepresentArgs{voxels, hash, representatives});
}

void list_pairs(const Context& context, const NeighbourTable& table, const PairLists& pairs) {
  require(pairs.rows == table.rows && pairs.taps == table.taps, "the pair lists must fit the table");
  const auto [positions, row_masks, starts] = take_arrays<int32_t, uint32_t, int32_t>(
      context, table.rows, table.words() * table.rows, table.taps * table.granules());
  using enum PairArgs::Phase;
  for (const auto phase : {Invert, Count, List}) {
    run_step(context, PairArgs{phase, table, positions, row_masks, starts, pairs});
    if (phase == Count)
      run_step(context, ScanArgs{starts, table.granules(), table.taps, &pairs.count(0), 2 * (pairs.rows + 1)});
  }
}

int64_t reached_scratch_bytes(const Voxels& voxels, const Search& search) {
  const ReachArgs args = plan_reach(ReachArgs::Phase::Claim, voxels, search, nullptr);
  return 8 * (args.hash.size + args.claims()) + args.blocks() * (ReachArgs::kBlockClaims / 8 + 4);
}

void count_reached(const Context& context, const Voxels& voxels, const Search& search, void* scratch, int32_t* count) {
  ReachArgs args = plan_reach(ReachArgs::Phase::Claim, voxels, search, scratch);
  run_step(context, ClearArgs{args.hash});
  run_step(context, args);
  args.phase = ReachArgs::Phase::Count;
  run_step(context, args);
  run_step(context, ScanArgs{args.block_counts, args.blocks(), 1, count, 0});
}

void list_reached(const Context& context, const Voxels& voxels, const Search& search, void* scratch,
                  const Voxels& out) {
  ReachArgs args = plan_reach(ReachArgs::Phase::List, voxels, search, scratch);
  args.out = out;
  run_step(context, args);
}

void list_reached_padded(const Context& context, const Voxels& voxels, const Search& search, const Voxels& out,
                         MapFault* fault) {
  require_search(out, search);
  require(fault && out.count > 0, "a fixed capacity must be positive, and needs a place for faults");
  const auto [scratch, count] = take_arrays<char, int32_t>(context, reached_scratch_bytes(voxels, search), 1);
  count_reached(context, voxels, search, scratch, count);
  ReachArgs args = plan_reach(ReachArgs::Phase::List, voxels, search, scratch);
  args.out = out;
  args.count = count;
  args.faults = targets_of(fault);
  run_step(context, args);
}

}  // namespace hilt
