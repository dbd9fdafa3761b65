// What the cost models share: how tiles cover a problem, and the options that follow from that.
#pragma once

#include <algorithm>
#include <cmath>

#include "runtime/gemm_model.hpp"

namespace hilt::gemm {

constexpr int kSharedBytes = 227 * 1024;
constexpr int kHalfSharedBytes = 113 * 1024;  // Leaves room for the next kernel's block, which then starts early.

// Two limits that hide each other only in part.
inline double slower(double a, double b) { return std::sqrt(std::sqrt(a * a * a * a + b * b * b * b)); }

inline double memory_time(const Problem& p) {
  return p.batch * (1.0 * p.n * row_bytes(p.b, p.k) + 1.0 * p.m * row_bytes(p.a, p.k) + 2.0 * p.m * p.n) / 3.34e6;
}

inline bool reads_panels(const Op::Traits& kernel, const Problem& problem) {
  return problem.b_transposed && kernel.reads_transposed_b();
}

inline int64_t tiles_of(const Op::Traits& kernel, const Problem& problem, int width) {
  return int64_t{problem.batch} * ceil_div(problem.m, kernel.tile_m) * ceil_div(problem.n, width);
}

// The width at which a Split kernel's tiles fill their last wave.
inline int even_width(const Op::Traits& kernel, const Problem& problem, int multiprocessors) {
  if (reads_panels(kernel, problem)) return kernel.tile_n;
  const int64_t down = int64_t{problem.batch} * ceil_div(problem.m, kernel.tile_m);
  const int64_t across = round_up(tiles_of(kernel, problem, kernel.tile_n), multiprocessors) / down;
  return std::min<int64_t>(kernel.tile_n, round_up(ceil_div(problem.n, across), 8));
}

// The most parts, up to `wanted`, of which none is empty and whose sums fit in scratch memory.
inline int parts_for(const Op::Traits& kernel, const Problem& problem, int64_t wanted) {
  constexpr int64_t kMostSums = 8 << 20;
  if (problem.batch > 1 || problem.gated || problem.keeps_k_whole || problem.k == 0) return 1;
  const int64_t room = kMostSums / problem.m / round_up(problem.n, 4), steps = ceil_div(problem.k, kernel.depth);
  return ceil_div(steps, ceil_div(steps, std::clamp<int64_t>(std::min(wanted, room), 1, kMostParts)));
}

inline Options shrink_to(int bytes, const Op::Traits& kernel, Options options) {
  while (options.stages > 2 && SplitMemory(kernel, options).bytes > bytes) --options.stages;
  return options;
}

// A block that is `alone` takes all of its multiprocessor's shared memory.
inline Options split_options(const Op::Traits& kernel, int width, int split, int64_t blocks, int steps, bool alone,
                             int multiprocessors) {
  constexpr int kPrefetchLines = (24 << 20) / 128;  // What L2 can keep for all resident blocks.
  const int prefetch = std::min<int64_t>(24, kPrefetchLines / width / std::min<int64_t>(blocks, 2 * multiprocessors));
  return shrink_to(alone ? kSharedBytes : kHalfSharedBytes, kernel,
                   {.split = split,
                    .width = width,
                    .stages = SplitMemory::kMaxStages,
                    .prefetch = prefetch,
                    .lead = steps <= 20 ? 3 : 8});
}

// Pairs a Persistent kernel's blocks where the tiles divide evenly.
inline Options multicast_options(const Op::Traits& kernel, const Problem& problem, int64_t waves) {
  Options options;
  if (ceil_div(problem.k, kernel.depth) < 8) return options;
  if (kernel.tile_m > 128 && waves > 1 && ceil_div(problem.n, kernel.tile_n) % 2 == 0) options.cluster_n = 2;
  if (kernel.tile_m <= 128 && kernel.tile_m * kernel.tile_n > 4096 && ceil_div(problem.m, kernel.tile_m) % 2 == 0)
    options.cluster_m = 2;
  return options;
}

}  // namespace hilt::gemm
