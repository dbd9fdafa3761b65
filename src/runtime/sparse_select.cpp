#include "runtime/sparse_select.hpp"

#include <algorithm>
#include <cmath>

#include "kernels/common/math.hpp"
#include "runtime/error.hpp"
#include "runtime/tuning.hpp"
#include "runtime/tuning_keys.hpp"
#include "runtime/tuning_record.hpp"

namespace hilt::sparse {
namespace {

template <class Op>
const Kernel<Op>* able_kernel(const std::string& name, const Problem& problem, const Device& device) {
  for (const Kernel<Op>& kernel : kernels_of<Op>(device)) {
    if (name == kernel.row->name && can_run(kernel.traits(), problem)) return &kernel;
  }
  return nullptr;
}

// Null if there is none. Either answer is remembered.
template <class Op>
const Kernel<Op>* tuned_kernel(Problem problem, const Device& device) {
  thread_local std::map<std::tuple<uint32_t, int, Problem>, const Kernel<Op>*> kernels;
  problem.rows = tuning::round_voxels(problem.rows);
  const auto [entry, is_new] = kernels.try_emplace({tuning::generation(), device.index, problem});
  if (!is_new) return entry->second;
  for (const Forced& request : tuning::requests_for(device, tuning::key_of({Op::kName, problem}))) {
    if (!entry->second) entry->second = able_kernel<Op>(request.name, problem, device);
  }
  return entry->second;
}

template <class Op, class Cost>
const Kernel<Op>* cheapest_kernel(const Problem& problem, const Device& device, Cost cost) {
  const Kernel<Op>* best = nullptr;
  double lowest = INFINITY;
  for (const Kernel<Op>& kernel : kernels_of<Op>(device)) {
    if (!can_run(kernel.traits(), problem)) continue;
    if (const double estimate = cost(kernel.traits(), kernel.row->family); estimate < lowest) {
      best = &kernel;
      lowest = estimate;
    }
  }
  return best;
}

// The forced kernel if it can run the problem, else the tuned one, else the cheapest.
template <class Op, class Cost>
Kernel<Op> select(const Problem& problem, const Device& device, Cost cost) {
  const auto forced = forced_kernel(device);
  const Kernel<Op>* best = forced ? able_kernel<Op>(forced->name, problem, device) : nullptr;
  if (!best) best = tuned_kernel<Op>(problem, device);
  if (!best) best = cheapest_kernel<Op>(problem, device, cost);
  if (!best) fail_without_kernel(Op::kName, " kernel for ", problem.dtype);
  if (tuning::is_recording() && !problem.scalar && problem.rows > 0) {
    tuning::record(tuning::key_of({Op::kName, problem}), best->row->name);
  }
  return *best;
}

// A relative time, fitted on an H100. A tile that uses every tap takes about twice as long as an average one, which
// sets the time until there are two tiles for each multiprocessor. A persistent kernel starts slowly.
double row_cost(const Tile& tile, Family family, const Problem& problem, int multiprocessors) {
  const double tiles = ceil_div(problem.rows, tile.m) * ceil_div(problem.outputs, tile.n);
  // fp32 is bound by its arithmetic, not its loads.
  const double area =
      tile.dtype == DType::F32 ? tile.m * (tile.n + 5) * (1 + tile.n / 1000.0) : (tile.m + 40) * (tile.n + 100);
  const double pace = tile.method == Method::Persistent ? 1
                      : tile.method == Method::Direct   ? 0.8 + tile.depth / 80.0
                      : family == Family::Sm90          ? 1.5
                                                        : 2.1;
  const double start = tile.method == Method::Persistent ? 4e6 / problem.taps / problem.inputs : 0;
  return start + pace * area * std::max(tiles / multiprocessors, 2.0);
}

int64_t pair_tiles(const Tile& tile, const Problem& problem) {
  return ceil_div(problem.outputs, tile.m) * ceil_div(problem.inputs, tile.n);
}

// The bytes that a pair's rows bring to all tiles, and a little for the arithmetic.
double pair_cost(const Tile& tile, Family family, const Problem& problem) {
  return pair_tiles(tile, problem) * (tile.m + tile.n + tile.m * tile.n / 256.0) * (family == Family::Sm90 ? 1 : 1.25);
}

}  // namespace

bool can_run(const Tile& tile, const Problem& problem) {
  const bool regular =
      (problem.inputs | problem.outputs) % kPersistentChannels == 0 && problem.outputs <= kMaxPersistentOutputs;
  if (!problem.plain && (tile.method == Method::Direct || tile.method == Method::Persistent)) return false;
  return tile.dtype == problem.dtype && (tile.method != Method::Persistent || regular) &&
         (tile.method == Method::Scalar) == problem.scalar &&
         (tile.method != Method::Direct || problem.inputs <= tile.depth);
}

Kernel<RowOp> select_row_kernel(const Problem& problem, const Device& device) {
  return select<RowOp>(problem, device, [&](const Tile& tile, Family family) {
    return row_cost(tile, family, problem, device.multiprocessors);
  });
}

PairPlan select_pair_plan(const Problem& problem, const Device& device) {
  const Kernel<PairOp> kernel = select<PairOp>(
      problem, device, [&](const Tile& tile, Family family) { return pair_cost(tile, family, problem); });
  const Tile& tile = kernel.traits();
  const int64_t resident = device.multiprocessors * tile.blocks, tiles = pair_tiles(tile, problem);
  // One slot needs no second launch to add up the others.
  if (problem.taps == 1 && !problem.scalar && problem.rows <= (3 * tiles >= resident ? 2048 : 512)) return {kernel, 1};
  // Whole waves of blocks, with enough slots beyond one for each tap to even out their lists.
  const int64_t waves = ceil_div(tiles * (problem.taps + problem.taps / 2), resident);
  const int64_t useful = problem.taps * (problem.rows / 128 + 1);
  return {kernel, static_cast<int>(std::clamp(waves * resident / tiles, problem.taps, useful))};
}

}  // namespace hilt::sparse
