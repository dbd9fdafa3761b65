// The constants, in microseconds, are fitted to timings of these kernels on 400 shapes on an H100.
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

// Warpgroups hide each other's waits.
double time_for_each_weight(const Op::Traits& kernel, double warpgroups) {
  const bool fp4 = kernel.b == DType::E2M1;
  const double waits = 1 / warpgroups / warpgroups;
  if (kernel.slices()) return (fp4 ? 1.029e-5 : 2.239e-5) * (1 + 0.219 * waits) + fp4 * 9.24e-7 * kernel.tile_m;
  const double decoding = fp4 ? 2.318e-5 : kernel.blocks == Blocks::None ? 1.505e-5 : 1.724e-5;
  return decoding * (1 + 0.457 * waits) + 1.74e-7 * kernel.tile_m;
}

// Decoding mostly bounds these kernels, so their time follows the busiest multiprocessor.
double time_with(const Op::Traits& kernel, const Problem& problem, const Options& options, int multiprocessors) {
  const int split = options.split, tile_m = kernel.tile_m, steps = ceil_div(ceil_div(problem.k, kernel.depth), split);
  const int bytes = SplitMemory(kernel, options).bytes + kReservedBytes;
  const int resident = std::clamp((kSharedBytes + kReservedBytes) / bytes, 1, most_resident(kernel));
  // Clusters of more than two blocks cannot reach every multiprocessor.
  const double reach = multiprocessors * (split > 4 ? 0.8 : split > 2 ? 0.89 : 1);
  const double share = tiles_of(kernel, problem, options.width) * split / reach;
  const double load = std::ceil(share), rounds = std::ceil(load / resident), fill = share / load;
  if (split > 1 && rounds > 1) return INFINITY;  // How such clusters pack is too hard to foresee.
  // Blocks that start early gather where there was room, so spare places make the spread less even.
  const bool shared = load > 1, spare = shared && resident > load;
  const double blocks = load - 0.087 * (shared && !kernel.loops()) * (load - share) + 0.4 * spare +
                        (split > 2) * (kernel.slices() ? 0.465 : 0.193) * std::pow(fill, 4);
  const double per_weight = time_for_each_weight(kernel, std::min<double>(load, resident) * kernel.tile_n / 64);
  const double stage =
      options.width * row_bytes(kernel.b, kernel.depth) + 2.0 * std::min(tile_m, problem.m) * kernel.depth;
  const double power = kernel.slices() ? 1 : 1 + 0.204 * fill;  // A busy GPU lowers its clock.
  const double work = blocks * steps * power * slower(kernel.depth * kernel.tile_n * per_weight, 6.23e-6 * stage);
  const double streaming = memory_time(problem) * (1.042 + 0.522 * shared * (1 - fill) + 0.1 * spare);
  const double waits = slower(streaming, 1.169 * rounds * steps / options.stages), area = tile_m * kernel.tile_n;
  const double late_start = kernel.loops() ? 1.341 : load < resident ? 0 : kernel.slices() ? 0.219 : 0.585;
  const double ending = kernel.loops() ? 0.721 + 6.69e-5 * area : 1.812 + 6.31e-5 * area;
  const double exchange = split > 1 ? 5.32e-5 * tile_m * tile_m + 0.156 * std::log2(split) : 0;
  return late_start + 0.15 * (kernel.blocks != Blocks::None) + slower(work, waits) + exchange + rounds * ending;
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
  // The fit does not cover a second tile of eight tokens, which decodes every weight again.
  if (kernel.tile_m == 8 && problem.m > 8) best.microseconds *= 2;
  return best;
}

}  // namespace hilt::gemm
