#include "runtime/gemm_model.hpp"

#include <algorithm>
#include <cmath>

namespace hilt::gemm {

constexpr int kSharedBytes = 227 * 1024;

bool can_run(const Op::Traits& traits, const Problem& problem) {
  return traits.a == problem.a && traits.b == problem.b && (problem.fast_accum || !traits.fast_accum) &&
         (problem.k > 0 || traits.schedule == Schedule::Mma);  // TMA cannot describe an empty matrix.
}

Estimate estimate(const Op::Traits& tile, const Problem& problem, int multiprocessors) {
  const double tiles = 1.0 * ceil_div(problem.m, tile.tile_m) * ceil_div(problem.n, tile.tile_n);
  const int steps = ceil_div(problem.k, kPromotionDepth);
  Options options;
  if (tile.schedule == Schedule::Split) {
    options.split = std::clamp<int>(multiprocessors / tiles, 1, std::min(8, steps));
    options.prefetch = 16;
    options.lead = 8;
  }
  const double step = std::max(tile.tile_m * tile.tile_n / 32.0, 3.0 * (tile.tile_m + tile.tile_n));
  return {fit(tile, problem, options), std::ceil(tiles * options.split / multiprocessors) *
                                           (step * steps / options.split + 2000) *
                                           (tile.schedule == Schedule::Split && problem.m > 256 ? 2 : 1)};
}

Options fit(const Op::Traits& kernel, const Problem& problem, Options options) {
  if (kernel.schedule == Schedule::Split) {
    options.split = std::min(options.split, ceil_div(problem.k, kPromotionDepth));
    while (split_shared_bytes(kernel.tile_m, kernel.tile_n, options.split, options.stages) > kSharedBytes) {
      --options.stages;
    }
  }
  return options;
}

}  // namespace hilt::gemm
