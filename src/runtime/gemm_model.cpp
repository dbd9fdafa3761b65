// The constants are a fit, in microseconds, to timings of every kernel on about 250 shapes on an H100.
#include "runtime/gemm_model.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/gemm_collective.hpp"
#include "runtime/gemm_decoding_model.hpp"
#include "runtime/gemm_dense_model.hpp"
#include "runtime/gemm_tiling.hpp"

namespace hilt::gemm {
namespace {

Estimate estimate_mma(const Op::Traits& kernel, const Problem& problem, int multiprocessors) {
  const int64_t tiles = tiles_of(kernel, problem, kernel.tile_n);
  const int area = kernel.tile_m * kernel.tile_n, rows = kernel.tile_m + kernel.tile_n;
  const double step = kernel.decodes() ? 1.2e-4 * area + 2.3e-3 * rows : 8e-5 * area + 6.3e-3 * rows;
  return {{}, ceil_div(tiles, multiprocessors) * (2 + step * round_up(problem.k, kernel.depth) / 128)};
}

Estimate estimate_split(const Op::Traits& kernel, const Problem& problem, int split, int multiprocessors) {
  const int tile_m = kernel.tile_m, steps = ceil_div(ceil_div(problem.k, kernel.depth), split);
  const bool crowded = tiles_of(kernel, problem, kernel.tile_n) > multiprocessors;
  const int width = crowded ? even_width(kernel, problem, multiprocessors) : kernel.tile_n;
  const int64_t blocks = tiles_of(kernel, problem, width) * split, waves = ceil_div(blocks, multiprocessors);
  const Options options =
      split_options(kernel, width, split, blocks, steps, tile_m > 64 && waves == 1, multiprocessors);

  const double idle = waves == 1 ? 1 : std::pow(1.0 * waves * multiprocessors / blocks, 0.75);
  const double step = std::max(ceil_div(waves, 2) * (0.075 + 5.7e-4 * tile_m),
                               waves * 1.25e-3 * (std::min(problem.m, tile_m) + options.width));
  const double ending = (split > 1 ? 0.3 + 1e-4 * tile_m * tile_m : 0) + waves * 4.4e-3 * tile_m / split;
  return {options, 1.87 + ending + slower(memory_time(problem) * idle, steps * step)};
}

Estimate estimate_split(const Op::Traits& kernel, const Problem& problem, int multiprocessors) {
  const int steps = ceil_div(problem.k, kernel.depth), down = problem.batch * ceil_div(problem.m, kernel.tile_m);
  const int64_t tiles = int64_t{down} * ceil_div(problem.n, kernel.tile_n);
  // Clusters of more than two blocks cannot reach every multiprocessor.
  const int reachable = multiprocessors * 4 / 5;
  // One block on each multiprocessor keeps too few loads in flight to stream long rows.
  if (down == 1 && problem.m <= 64 && tiles > reachable && tiles <= multiprocessors && steps >= 48) {
    return estimate_split(kernel, problem, 2, multiprocessors);
  }
  Estimate best = estimate_split(kernel, problem, 1, multiprocessors);
  // Beyond these sizes the model does not hold, and a persistent kernel is faster.
  if (kernel.tile_m > 96 || (problem.m > 128 && kernel.blocks != Blocks::None) || (down > 1 && tiles > multiprocessors))
    best.microseconds *= 2;
  for (int split : {2, 3, 4, 6, 8}) {
    if (split > steps || tiles * split > (split == 2 ? multiprocessors : reachable)) break;
    const Estimate candidate = estimate_split(kernel, problem, split, multiprocessors);
    if (candidate.microseconds < best.microseconds) best = candidate;
  }
  return best;
}

Estimate estimate_persistent(const Op::Traits& kernel, const Problem& problem, int multiprocessors) {
  const int64_t waves = ceil_div(tiles_of(kernel, problem, kernel.tile_n), multiprocessors);
  const int steps = ceil_div(problem.k, kernel.depth), area = kernel.tile_m * kernel.tile_n;
  // With block scales, multicast gains nothing.
  const Options options = kernel.blocks == Blocks::Fp32Tile ? Options{} : multicast_options(kernel, problem, waves);

  const double rate = kernel.fast_accum || kernel.a == DType::I8 ? 1.9e-5
                      : kernel.blocks == Blocks::Fp32            ? 2.8e-5
                      : kernel.tile_m == 64                      ? 2.1e-5
                                                                 : 2.04e-5;
  const int rows = kernel.tile_m + kernel.tile_n;
  // In a long run power sets the clock, which favours tiles that move few bytes for their area.
  const double power = waves > 2 ? 3e-4 * rows - 3.5e-6 * area : 0;
  const bool saturates_l2 = area <= 128 * 96 && waves > 1;  // Narrow tiles do, once their waves fall out of step.
  const double per_row = kernel.blocks != Blocks::None ? 1.3e-3 : saturates_l2 ? 1.55e-3 : 1.19e-3;
  const double step = slower(rate * area, per_row * rows) + power;
  const double ending = (area > 128 * 208 ? 6.5e-5 : 5.5e-5) * area;  // The largest tiles stage their output in halves.
  const double time = 2.25 + slower(memory_time(problem), waves * (steps * step + ending));
  return {options, problem.m <= 64 ? 2 * time : time};  // Few tokens gain from a Split kernel's early start.
}

}  // namespace

bool can_run(const Op::Traits& kernel, const Problem& problem) {
  const bool blocks_fit =
      kernel.blocks == problem.blocks || (kernel.blocks == Blocks::Fp32 && problem.blocks == Blocks::Fp32Tile);
  if (kernel.a != problem.a || kernel.b != problem.b || !blocks_fit) return false;
  if (kernel.fast_accum && !problem.fast_accum && !problem.tf32) return false;
  if (kernel.schedule == Schedule::Mma) return true;
  if (kernel.schedule == Schedule::Collective) return collective_can_run(kernel, problem);
  if (kernel.schedule == Schedule::Persistent && problem.gated && !can_gate(kernel.tile_n)) return false;
  // TMA cannot describe an empty matrix, and these kernels keep a whole integer sum in 32 bits.
  return problem.k > 0 && (kernel.a != DType::I8 || problem.k < 1 << 17);
}

Estimate estimate(const Op::Traits& kernel, const Problem& problem, int multiprocessors) {
  if (kernel.is_dense()) return estimate_dense(kernel, problem, multiprocessors);
  if (kernel.schedule == Schedule::Split && kernel.decodes())
    return estimate_decoding(kernel, problem, multiprocessors);
  if (kernel.schedule == Schedule::Split) return estimate_split(kernel, problem, multiprocessors);
  if (kernel.schedule == Schedule::Persistent) return estimate_persistent(kernel, problem, multiprocessors);
  if (kernel.schedule == Schedule::Collective) return estimate_collective(kernel, problem, multiprocessors);
  return estimate_mma(kernel, problem, multiprocessors);
}

Options fit(const Op::Traits& kernel, const Problem& problem, Options options) {
  options.swap &= kernel.can_swap() && problem.swappable;
  if (kernel.leaves_parts()) options.split = options.swap ? 1 : parts_for(kernel, problem, options.split);
  if (kernel.schedule != Schedule::Split) return options;
  options.split = kernel.loops() ? 1 : std::min(options.split, ceil_div(problem.k, kernel.depth));
  options.width = reads_panels(kernel, problem) ? kernel.tile_n : round_up(options.width, 8);
  return shrink_to(kSharedBytes, kernel, options);
}

}  // namespace hilt::gemm
