// The constants, in microseconds, are fitted to timings of these kernels on about 1000 shapes on an H100. The fit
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
    return (turned ? 0.889 + 7.86e-7 * turned : 0) + (in_parts ? 1.2 + 6.83e-7 * options.split * rows * cols : 0);
  }

  // Of a wgmma kernel, given one block's step on the tensor cores and how much slower than its best it streams memory.
  double loop_time(double products, double streaming) const {
    const bool is_split = kernel.schedule == Schedule::Split;
    const bool through_registers = kernel.a == DType::F32 && (is_split ? has_b_panels() : has_a_panels());
    const double tall = std::min<int64_t>(rows, kernel.tile_m),
                 wide = round_up(width, has_b_panels() ? kernel.depth : 1);
    // Loads that do not start on lines of L2 cost more.
    const double loads = tall + wide * (has_b_panels() && width % kernel.depth ? 2.16 : 1);
    const double from_l2 = (tall / options.cluster_n + wide / options.cluster_m) * (problem.k % kernel.depth ? 1.5 : 1);
    const double tensor_cores = products * (1 + 0.24 * through_registers) * (1 + 0.353 * fill);
    const double step = slower(slower(tensor_cores, 1.07e-3 * loads), is_split ? 0 : 0.211) + 1.41e-4 * from_l2 * fill;
    const double a_bytes = bytes_of(problem.m), out_bytes = 1.0 * problem.batch * rows * cols * size_of(problem.a);
    const double bytes = bytes_of(problem.n) + a_bytes * (0.509 + 0.219 * (a_bytes > 24e6)) + 0.311 * out_bytes;
    const bool rereads = problem.m > (options.swap ? kernel.tile_n : kernel.tile_m);
    const double memory = bytes / 3.43e6 * (1 + 0.0401 * (1 - fill) + 0.25 * rereads + streaming);
    return slower(slower(steps * waves * step, 5.53e-6 * blocks * steps * from_l2), memory);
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
  const int64_t rounds = alone ? spread.waves : ceil_div(spread.waves, 2);
  const double area = spread.area(), streaming = 0.027 * (kernel.tile_n > 64 && !spread.has_b_panels());
  const double loop = spread.loop_time(6.43e-6 * kernel.tile_n * (kernel.tile_m + 198), streaming);
  const double ending = 7.59e-3 * kernel.tile_m * rounds / split + 0.73 * spread.waves;
  const double exchange = (split > 1) * (4.09e-3 + 1.43e-4 * area) + (split > 2) * 8.26e-5 * area * (1 + spread.fill) +
                          0.0574 * std::log2(split);
  return {split_options(kernel, width, split, spread.blocks, spread.steps, alone, multiprocessors),
          0.807 + 0.706 * alone + loop + ending + exchange + spread.other_kernels_time()};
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
  const double ending = spread.waves * (0.0138 + (1.93e-5 + 3e-6 * options.swap) * stored) +
                        (1.13e-5 + 3e-6 * options.swap) * stored * spread.fill;
  return 1.49 + 0.528 * (options.cluster_m * options.cluster_n > 1) + spread.loop_time(1.35e-5 * spread.area(), 0.163) +
         ending;
}

double mma_time(const Spread& spread) {
  const Op::Traits& kernel = spread.kernel;
  const double step = 1.4e-4 * spread.area() + 2.7e-3 * (kernel.tile_m + kernel.tile_n);
  return spread.waves * (2 + step / 3 * spread.steps * row_bytes(kernel.b, kernel.depth) / 128);
}

// Arithmetic bounds fp32, so its time follows the busiest multiprocessor and the warps that take turns there.
double fp32_time(const Spread& spread) {
  const Op::Traits& kernel = spread.kernel;
  const Problem& problem = spread.problem;
  const double area = spread.area();
  const bool eight_warps = area > 8192 || kernel.depth == 64;
  const int resident = eight_warps ? 1 : area > 4096 ? 2 : 3;
  const double warps = (eight_warps ? 8 : 4) * std::min<int64_t>(spread.waves, resident);
  const double blocks = spread.waves * (spread.waves > 1 ? 1 - 0.439 * (1 - spread.fill) : 1);
  const double depth =
      spread.options.split > 1 ? spread.steps * kernel.depth : round_up(problem.k, kernel.depth > 32 ? 32 : 8);
  const double lines = kernel.tile_m + kernel.tile_n * (1 + 0.242 * problem.b_transposed);
  const double loop = blocks * depth * (3.06e-6 * area + 2.99e-5 * lines) * (1 + 4.31 / warps);
  return 1.51 + area * (4.75e-5 * ceil_div(spread.waves, resident) + 7.4e-5 * spread.waves) +
         slower(loop, spread.bytes_of(problem.n) / 2.84e6);
}

Estimate estimate_in_parts(const Op::Traits& kernel, const Problem& problem, int multiprocessors) {
  const bool is_persistent = kernel.schedule == Schedule::Persistent;
  const auto time_of = is_persistent                                  ? persistent_time
                       : kernel.b == DType::F32 && !kernel.fast_accum ? fp32_time
                                                                      : mma_time;
  Estimate best{{}, INFINITY};
  const auto consider = [&](Options options) {
    const Spread spread(kernel, problem, options, multiprocessors, multiprocessors);
    keep_faster(best, {options, time_of(spread) + spread.other_kernels_time()});
  };
  const int64_t tiles = tiles_of(kernel, problem, kernel.tile_n);
  for (int halves : {0, 1, 2, 4}) consider({.split = parts_for(kernel, problem, halves * multiprocessors / 2 / tiles)});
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
