// The constants, in microseconds, are fitted to timings of these kernels on 390 shapes on an H100. The fit favours
// ranking them rightly over predicting their times.
#include "runtime/gemm_dense_model.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/gemm_tiling.hpp"

namespace hilt::gemm {
namespace {

// One way to spread a problem over the GPU.
struct Spread {
  const Op::Traits& kernel;
  const Problem& problem;
  int width, split;
  int64_t blocks, waves;
  double fill;  // The share of the waves' places that have a block.
  int steps;

  Spread(const Op::Traits& kernel, const Problem& problem, int width, int split, int reach, int multiprocessors)
      : kernel(kernel),
        problem(problem),
        width(width),
        split(split),
        blocks(tiles_of(kernel, problem, width) * split),
        waves(ceil_div(blocks, reach)),
        fill(1.0 * blocks / (waves * multiprocessors)),
        steps(ceil_div(ceil_div(problem.k, kernel.depth), split)) {}

  // Given one block's step on the tensor cores, the steps' time from the depth of the pipeline alone, and how much
  // slower than its best the kernel streams memory.
  double loop_time(double products, double latency, double streaming) const {
    const bool panels = reads_panels(kernel, problem);
    const int rows = std::min(problem.m, kernel.tile_m), cols = panels ? round_up(width, kernel.depth) : width;
    const double straddling = panels && width % kernel.depth ? 1.59 : 1;  // Such panels do not start on lines of L2.
    const double step = slower(products * (1 + 0.582 * fill), 1.13e-3 * (rows + cols * straddling));
    const double through_l2 = 6.63e-6 * blocks * steps * (rows + cols);
    const double bytes = 1.0 * problem.batch * row_bytes(problem.a, problem.k) * (problem.n + 0.246 * problem.m) +
                         0.076 * problem.batch * problem.m * problem.n;
    const double memory = bytes / 4.04e6 * (1 + 0.517 * (1 - fill) + 0.39 * (problem.m > kernel.tile_m) + streaming);
    return slower(slower(steps * slower(waves * step, latency), through_l2), memory);
  }
};

// A block that takes all of the shared memory has a deeper pipeline, but keeps the next kernel from starting early.
Estimate estimate_split(const Op::Traits& kernel, const Problem& problem, int width, int split, bool alone,
                        int multiprocessors) {
  // Clusters of more than two blocks cannot reach every multiprocessor.
  const int reach = split > 2 ? multiprocessors * (alone ? 28 : 30) / 33 : multiprocessors;
  const Spread spread(kernel, problem, width, split, reach, multiprocessors);
  const Options options = split_options(kernel, width, split, spread.blocks, spread.steps, alone, multiprocessors);
  const int64_t rounds = alone ? spread.waves : ceil_div(spread.waves, 2);
  const double area = kernel.tile_m * kernel.tile_n;
  const double streaming =
      reads_panels(kernel, problem) ? 0.022 * (width == kernel.depth && split == 1) : 0.117 * (kernel.tile_n > 64);
  const double loop =
      spread.loop_time(1.31e-5 * kernel.tile_n * (kernel.tile_m + 71.5), rounds * 0.795 / options.stages, streaming);
  const double ending = 3.56e-3 * kernel.tile_m * rounds / split + 0.892 * spread.waves;
  const double exchange = (split > 1) * (0.08 + 7.98e-5 * area) + (split > 2) * 6.89e-5 * area * (1 + spread.fill) +
                          0.108 * std::log2(split);
  return {options, 0.492 + 0.599 * alone + loop + ending + exchange};
}

Estimate estimate_split(const Op::Traits& kernel, const Problem& problem, int multiprocessors) {
  const int64_t tiles = tiles_of(kernel, problem, kernel.tile_n);
  Estimate best{{}, INFINITY};
  const auto consider = [&](int width, int split) {
    for (bool alone : {false, true}) {
      if (alone && tiles * split > multiprocessors) break;
      const Estimate candidate = estimate_split(kernel, problem, width, split, alone, multiprocessors);
      if (candidate.microseconds < best.microseconds) best = candidate;
    }
  };
  consider(kernel.tile_n, 1);
  if (const int width = even_width(kernel, problem, multiprocessors); width > kernel.tile_n / 2) consider(width, 1);
  const int in_large_clusters = multiprocessors * 10 / 11 * (kernel.tile_m * kernel.tile_n <= 4096 ? 2 : 1);
  for (int split : {2, 3, 4, 6, 8}) {
    if (split > problem.k / kernel.depth || tiles * split > (split == 2 ? 2 * multiprocessors : in_large_clusters))
      break;
    consider(kernel.tile_n, split);
  }
  return best;
}

Estimate estimate_persistent(const Op::Traits& kernel, const Problem& problem, int split, int multiprocessors) {
  const Spread spread(kernel, problem, kernel.tile_n, split, multiprocessors, multiprocessors);
  const double area = kernel.tile_m * kernel.tile_n;
  const double time = 2.51 + spread.loop_time(1.26e-5 * area, 0, 0.095) + spread.waves * (0.08 + 1.16e-5 * area);
  // Multicast gains only through the power that it saves in a long run.
  return {time > 100 ? multicast_options(kernel, problem, spread.waves) : Options{}, time};
}

Estimate estimate_mma(const Op::Traits& kernel, const Problem& problem, int split, int multiprocessors) {
  const Spread spread(kernel, problem, kernel.tile_n, split, multiprocessors, multiprocessors);
  const double area = kernel.tile_m * kernel.tile_n, rows = kernel.tile_m + kernel.tile_n;
  const double step =
      kernel.b == DType::F32 && !kernel.fast_accum ? 1.5e-4 * area + 2e-3 * rows : 2.8e-5 * area + 1e-3 * rows;
  return {{}, 1 + spread.waves * (1.5 + step * spread.steps * row_bytes(kernel.b, kernel.depth) / 128)};
}

Estimate estimate_in_parts(const Op::Traits& kernel, const Problem& problem, int multiprocessors) {
  const int64_t tiles = tiles_of(kernel, problem, kernel.tile_n);
  Estimate best{{}, INFINITY};
  for (int blocks : {0, multiprocessors / 2, multiprocessors, 2 * multiprocessors}) {
    const int split = parts_for(kernel, problem, blocks / tiles);
    auto [options, time] = (kernel.schedule == Schedule::Mma ? estimate_mma : estimate_persistent)(
        kernel, problem, split, multiprocessors);
    options.split = split;
    if (split > 1) time += 2.5 + 3e-6 * split * problem.m * problem.n;
    if (time < best.microseconds) best = {options, time};
  }
  return best;
}

// Of the operands that are aligned, but that this kernel cannot read as they lie.
double turning_time(const Op::Traits& kernel, const Problem& problem) {
  const double rows = (problem.a_transposed && !kernel.reads_transposed_a() ? problem.m : 0) +
                      (problem.b_transposed && !kernel.reads_transposed_b() ? problem.n : 0);
  return rows ? 1.5 + rows * problem.batch * row_bytes(problem.a, problem.k) / 1.4e6 : 0;
}

}  // namespace

Estimate estimate_dense(const Op::Traits& kernel, const Problem& problem, int multiprocessors) {
  Estimate estimate = kernel.leaves_parts() ? estimate_in_parts(kernel, problem, multiprocessors)
                                            : estimate_split(kernel, problem, multiprocessors);
  estimate.microseconds += turning_time(kernel, problem);
  return estimate;
}

}  // namespace hilt::gemm
