// The constants, in microseconds, are fitted to timings of these kernels on about 2000 shapes on an H100. The fit
// favours ranking them rightly over predicting their times.
#include "runtime/gemm_dense_model.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/gemm_tiling.hpp"

namespace hilt::gemm {
namespace {

// One way to spread a problem over the GPU. `rows` and `cols` are M and N as the kernel sees them.
struct Spread {
  const Op::Traits& kernel;
  const Problem& problem;
  const Options& options;
  int64_t rows, cols;
  bool a_transposed, b_transposed;
  int width;
  int64_t blocks, waves;
  double fill;  // The share of the waves' places that have a block.
  int steps;

  Spread(const Op::Traits& kernel, const Problem& problem, const Options& options, int reach, int multiprocessors)
      : kernel(kernel),
        problem(problem),
        options(options),
        rows(options.swap ? problem.n : problem.m),
        cols(options.swap ? problem.m : problem.n),
        a_transposed(options.swap ? problem.b_transposed : problem.a_transposed),
        b_transposed(options.swap ? problem.a_transposed : problem.b_transposed),
        width(options.width ? options.width : kernel.tile_n),
        blocks(int64_t{problem.batch} * options.split * round_up(ceil_div(rows, kernel.tile_m), options.cluster_m) *
               round_up(ceil_div(cols, width), options.cluster_n)),
        waves(ceil_div(blocks, reach)),
        fill(1.0 * blocks / (waves * multiprocessors)),
        steps(ceil_div(ceil_div(problem.k, kernel.depth), options.split)) {}

  bool has_a_panels() const { return a_transposed && kernel.reads_transposed_a(); }
  bool has_b_panels() const { return b_transposed && kernel.reads_transposed_b(); }
  double area() const { return kernel.tile_m * kernel.tile_n; }
  double bytes_of(double lines) const { return lines * problem.batch * row_bytes(problem.a, problem.k); }

  // Of copying the operands that the kernel cannot read as they lie, and of adding up the parts of K.
  double other_kernels_time() const {
    const double turned = bytes_of((a_transposed && !has_a_panels()) * rows + (b_transposed && !has_b_panels()) * cols);
    const bool in_parts = kernel.leaves_parts() && options.split > 1;
    return (turned ? 0.955 + 6.58e-7 * turned : 0) + (in_parts ? 0.947 + 9.92e-7 * options.split * rows * cols : 0);
  }

  // Of a wgmma kernel, given one block's step on the tensor cores, the least that its pipeline's depth allows for all
  // waves of a step, and how much slower than its best it streams memory.
  double loop_time(double products, double latency, double streaming) const {
    const int line = kernel.depth;
    const double tall = std::min<int64_t>(rows, kernel.tile_m), wide = round_up(width, has_b_panels() ? line : 1);
    // Each panel is a request of its own, and TMA is slow to fill one that memory does not.
    const double a_panels = has_a_panels() * (17.3 * kernel.tile_m / line + 2.09 * std::max(0.0, line - 1.0 * rows));
    const double b_panels = has_b_panels() * wide * (17.3 / line + (width % line ? 0.145 : 0));
    // Lines that straddle those of L2 cost more.
    const auto from_l2 = [&](double lines, bool in_panels, int64_t side) {
      return lines * (in_panels ? (side % line ? 4.75 : 1) : (problem.k % line ? 3.23 : 1));
    };
    const double traffic = from_l2(tall / options.cluster_n, has_a_panels(), rows) +
                           from_l2(wide / options.cluster_m, has_b_panels(), cols | width);
    // A lone warpgroup leaves the tensor cores idle while it fills its registers.
    const bool stalls = kernel.a == DType::F32 && kernel.can_swap() && has_a_panels() && kernel.tile_m == 64;
    const double tensor_cores = products * (1 + 0.653 * stalls) * (1 + 0.859 * fill);
    const double step = slower(tensor_cores, 1.13e-3 * (tall + wide + a_panels + b_panels)) + 4.3e-5 * traffic * fill;
    // The share of each operand's loads that repeat another cluster's.
    double a_again = 1 - 1.0 / ceil_div(cols, width * options.cluster_n),
           b_again = 1 - 1.0 / ceil_div(rows, kernel.tile_m * options.cluster_m);
    if (options.swap) std::swap(a_again, b_again);
    const double a_bytes = bytes_of(problem.m), out_bytes = 1.0 * problem.batch * rows * cols * size_of(problem.a);
    const double a_misses = 0.341 + 0.497 * (a_bytes > 24e6);  // L2 holds much of a smaller one.
    const double bytes =
        bytes_of(problem.n) * (1 + 0.584 * b_again) + a_bytes * a_misses * (1 + 0.767 * a_again) + 0.491 * out_bytes;
    const double memory = bytes / 3.31e6 * (1 + 0.285 * (1 - fill) + streaming);
    return slower(slower(steps * slower(waves * step, latency), 4.34e-6 * blocks * steps * traffic), memory);
  }
};

void keep_faster(Estimate& best, const Estimate& candidate) {
  if (candidate.microseconds < best.microseconds) best = candidate;
}

// A block that takes all of the shared memory has a deeper pipeline, but keeps the next kernel from starting early.
Estimate estimate_split(const Op::Traits& kernel, const Problem& problem, int width, int split, bool alone,
                        int multiprocessors) {
  // Clusters of more than two blocks cannot reach every multiprocessor.
  const int reach = split > 2 ? multiprocessors * (alone ? 28 : 30) / 33 : multiprocessors;
  const Options shape{.split = split, .width = width};
  const Spread spread(kernel, problem, shape, reach, multiprocessors);
  Options options = split_options(kernel, width, split, spread.blocks, spread.steps, alone, multiprocessors);
  if (spread.has_b_panels() && !alone)
    options.stages = std::min(options.stages, 8);  // More stream a row-major b slower.
  const int64_t rounds = alone ? spread.waves : ceil_div(spread.waves, 2);
  const double area = spread.area(), streaming = 0.139 * (kernel.tile_n > 64 && !spread.has_b_panels());
  const double products = 1.77e-5 * kernel.tile_n * std::max<double>(kernel.tile_m, 60.9);
  const double loop = spread.loop_time(products, rounds * 0.386 / options.stages, streaming);
  const double ending = spread.waves * (0.432 + 9.33e-5 * area / split);
  const double exchange =
      area * ((split > 1) * 1.37e-4 + (split > 2) * 6.28e-5 * (1 + spread.fill)) + 0.135 * std::log2(split);
  return {options, 1.09 + 0.582 * alone + loop + ending + exchange + spread.other_kernels_time()};
}

Estimate estimate_in_clusters(const Op::Traits& kernel, const Problem& problem, int multiprocessors) {
  const int64_t tiles = tiles_of(kernel, problem, kernel.tile_n);
  Estimate best{{}, INFINITY};
  const auto consider = [&](int width, int split) {
    keep_faster(best, estimate_split(kernel, problem, width, split, false, multiprocessors));
    if (tiles * split <= multiprocessors)
      keep_faster(best, estimate_split(kernel, problem, width, split, true, multiprocessors));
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

double persistent_time(const Spread& spread) {
  const Options& options = spread.options;
  const double stored = spread.area() * (options.split > 1 ? 4 : size_of(spread.problem.a));
  const double ending =
      spread.waves * (0.138 + (1.93e-5 + 7.81e-6 * options.swap) * stored) + 1.37e-5 * stored * spread.fill;
  // A narrow wgmma is bound by reading its tall operand.
  const double products = 1.01e-5 * spread.kernel.tile_m * std::max<double>(spread.kernel.tile_n, 83.4);
  return 1.7 + 0.189 * (options.cluster_m * options.cluster_n > 1) + spread.loop_time(products, 0, 0.0928) + ending;
}

double mma_time(const Spread& spread) {
  const Op::Traits& kernel = spread.kernel;
  const double pace = kernel.b == DType::F32 && !kernel.fast_accum ? 5 : 1;
  const double line = pace * (1.4e-4 * spread.area() + 2.7e-3 * (kernel.tile_m + kernel.tile_n)) / 3;
  return spread.waves * (2 + line * spread.steps * row_bytes(kernel.b, kernel.depth) / 128);
}

// Arithmetic bounds these kernels, so their time follows the busiest multiprocessor and the warps that take turns
// there.
double fp64_time(const Spread& spread) {
  const Op::Traits& kernel = spread.kernel;
  const Problem& problem = spread.problem;
  const double area = spread.area();
  const bool slices_k = kernel.depth > 32, eight_warps = area > 8192 || kernel.depth == 64;
  const int resident = area > 8192 ? 1 : eight_warps || area > 4096 ? 2 : 3;
  const double rounds = ceil_div(spread.waves, resident);
  const double warps = (eight_warps ? 8 : 4) * std::min<int64_t>(spread.waves, resident);
  const double depth = spread.options.split > 1 ? spread.steps * kernel.depth : round_up(problem.k, slices_k ? 32 : 8);
  const double work =
      spread.waves * (3.55e-6 * area + 6.29e-6 * kernel.tile_n * problem.b_transposed) * (1 + 1.52 / warps);
  const double loop = depth * (work + 0.354 * rounds / kernel.depth);
  return 1.4 + 1.83e-4 * area * rounds + 0.177 * slices_k * spread.waves +
         slower(loop, spread.bytes_of(problem.n) / 2.65e6);
}

Estimate estimate_in_parts(const Op::Traits& kernel, const Problem& problem, int multiprocessors) {
  const bool is_persistent = kernel.schedule == Schedule::Persistent;
  const auto time_of = is_persistent ? persistent_time : kernel.in_fp64 ? fp64_time : mma_time;
  Estimate best{{}, INFINITY};
  const auto consider = [&](Options options) {
    const Spread spread(kernel, problem, options, multiprocessors, multiprocessors);
    keep_faster(best, {options, time_of(spread) + spread.other_kernels_time()});
  };
  consider({});
  const int64_t tiles = tiles_of(kernel, problem, kernel.tile_n);
  for (int blocks : {multiprocessors / 2, multiprocessors, 2 * multiprocessors}) {
    if (blocks >= 2 * tiles) consider({.split = parts_for(kernel, problem, blocks / tiles)});
  }
  if (!is_persistent) return best;
  if (problem.swappable) consider({.swap = 1});
  const Options alone = best.options;
  for (auto cluster : {&Options::cluster_m, &Options::cluster_n}) {
    Options paired = alone;
    paired.*cluster = 2;
    consider(paired);
  }
  return best;
}

}  // namespace

Estimate estimate_dense(const Op::Traits& kernel, const Problem& problem, int multiprocessors) {
  return (kernel.leaves_parts() ? estimate_in_parts : estimate_in_clusters)(kernel, problem, multiprocessors);
}

}  // namespace hilt::gemm
