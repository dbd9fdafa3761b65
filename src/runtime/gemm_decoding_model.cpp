// The constants, in microseconds, are fitted to timings of these kernels on 350 shapes on an H100.
#include "runtime/gemm_decoding_model.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/gemm_tiling.hpp"

namespace hilt::gemm {
namespace {

constexpr int kReservedBytes = 1024;  // What CUDA adds to each block's shared memory.

// Blocks that one multiprocessor has registers for.
int most_resident(const Op::Traits& kernel) {
  if (kernel.loops()) return 1;
  const int threads = 2 * kernel.tile_n + (kernel.blocks == Blocks::None ? 64 : 128);
  const int like = kernel.tile_m * (kernel.b == DType::E2M1 ? 2 : 1);  // FP4 steps are twice as deep.
  return std::max(2, 65536 / threads / (like <= 16 ? 80 : like <= 32 ? 96 : 128));
}

// Warpgroups hide each other's waits for wgmma.
double time_for_each_weight(const Op::Traits& kernel, double warpgroups) {
  const bool fp4 = kernel.b == DType::E2M1;
  if (kernel.slices()) return (fp4 ? 8.71e-6 : 1.188e-5) + 1.063e-6 * kernel.tile_m;
  return (fp4 ? 2.761e-5 : 1.826e-5) * (1 + 0.339 / warpgroups / warpgroups) + 1.66e-7 * kernel.tile_m;
}

// Decoding mostly bounds these kernels, so their time follows the busiest multiprocessor.
double time_with(const Op::Traits& kernel, const Problem& problem, const Options& options, int multiprocessors) {
  const int split = options.split, tile_m = kernel.tile_m, steps = ceil_div(ceil_div(problem.k, kernel.depth), split);
  const int bytes = SplitMemory(kernel, options).bytes + kReservedBytes;
  const int resident = std::clamp((kSharedBytes + kReservedBytes) / bytes, 1, most_resident(kernel));
  // Clusters of more than two blocks cannot reach every multiprocessor.
  const double reach = multiprocessors * (split > 4 ? 0.8 : split > 2 ? 0.89 : 1);
  const double all = tiles_of(kernel, problem, options.width) * split, share = all / reach;
  const double load = std::ceil(share), rounds = std::ceil(load / resident), fill = share / load;
  if (split > 1 && rounds > 1) return INFINITY;  // How such clusters pack is too hard to foresee.
  const double uneven = kernel.loops() || load == 1 ? 0 : 0.182 * (load - share);
  const double blocks = load - uneven + (split > 2 ? 0.209 * std::pow(fill, 4) : 0);
  const double per_weight = time_for_each_weight(kernel, std::min<double>(load, resident) * kernel.tile_n / 64);
  const double stage =
      options.width * row_bytes(kernel.b, kernel.depth) + 2.0 * std::min(tile_m, problem.m) * kernel.depth;
  const double power = kernel.slices() ? 1 : 1 + 0.146 * fill;  // A busy GPU lowers its clock.
  const double work = blocks * steps * power * slower(kernel.depth * kernel.tile_n * per_weight, 6.08e-6 * stage);
  const double waits = slower(1.071 * memory_time(problem), 1.171 * rounds * steps / options.stages);
  const double through_l2 = 6.9e-8 * all * steps * stage, area = tile_m * kernel.tile_n;
  const double start = (kernel.loops() ? 1.2 : load >= resident ? 0.526 : 0) + 0.178 * (kernel.blocks != Blocks::None);
  const double ending = kernel.loops() ? 0.645 + 7.36e-5 * area : 1.8 + 4.44e-5 * area;
  const double exchange = split > 1 ? 5.19e-5 * tile_m * tile_m + 0.208 * std::log2(split) : 0;
  return start + slower(slower(work, waits), through_l2) + exchange + rounds * ending;
}

}  // namespace

Estimate estimate_decoding(const Op::Traits& kernel, const Problem& problem, int multiprocessors) {
  const int full = kernel.tile_n, most = most_resident(kernel);
  Estimate best{{}, INFINITY};
  for (int split : {1, 2, 3, 4, 6, 8}) {
    const int64_t blocks = tiles_of(kernel, problem, full) * split;
    if (split > 1 && (kernel.loops() || split > problem.k / kernel.depth || blocks > multiprocessors * most)) break;
    // A narrower tile saves bytes but no decoding.
    const bool narrows = split == 1 && kernel.tile_m <= 16;
    for (int width : {full, narrows ? std::max(even_width(kernel, problem, multiprocessors), 5 * full / 8) : full}) {
      Options options{.split = split,
                      .width = width,
                      .stages = 12,
                      .prefetch = kernel.b == DType::E2M1 ? 4 : 8,
                      .lead = 512 / kernel.depth};
      const bool crowded = blocks > multiprocessors;
      const int least = kernel.loops() || (!crowded && kernel.tile_m >= 32) ? 1 : 2;
      for (int resident = least; resident <= std::min(most, crowded ? 3 : 2); ++resident) {
        options = shrink_to((kSharedBytes + kReservedBytes) / resident - kReservedBytes, kernel, options);
        if (options.stages < 3 && resident > least) break;
        const double time = time_with(kernel, problem, options, multiprocessors);
        if (time < best.microseconds) best = {options, time};
      }
    }
  }
  return best;
}

}  // namespace hilt::gemm
