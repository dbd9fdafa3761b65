// Decoding in registers is repeated for every tile of tokens, and decoding ahead costs a pass over memory. The
// constants are from an H100.
#include "runtime/gemm_route.hpp"

#include <algorithm>

#include "runtime/gemm_operand.hpp"
#include "runtime/gemm_select.hpp"
#include "runtime/memo.hpp"

namespace hilt::gemm {
namespace {

constexpr int kLeastTokens = 256;  // Fewer always take a single pass over the weight.

// How a route cuts a product into launches.
struct Cut {
  int rows;
  int64_t cols;  // Rows of b.

  Cut(const Problem& whole, const Route& route, bool a_in_scratch) : rows(whole.m), cols(whole.n) {
    const int64_t stride = round_up(2 * int64_t{whole.k}, kAlignment), halves = 1 << whole.gated;
    if (a_in_scratch) rows = std::min<int64_t>(rows, rows_in_panel(rows, stride, route.a_bytes));
    if (route.decodes_ahead)
      cols = std::min(cols, halves * rows_in_panel(cols / halves, halves * stride, route.b_bytes));
  }
};

Problem dense(Problem problem) {
  problem.b = problem.a;
  problem.blocks = Blocks::None;
  return problem;
}

double time_of(const Problem& whole, const Route& route, bool a_in_scratch, const Device& device) {
  const Cut cut(whole, route, a_in_scratch);
  const int64_t down = ceil_div(whole.m, cut.rows), across = ceil_div(whole.n, cut.cols);
  const auto decoding = [&](int64_t panels, int64_t rows) { return 1.3 * panels + 1.08e-6 * rows * whole.k; };
  double time = route.decodes_ahead ? decoding(across, whole.n) : 0;
  if (a_in_scratch) time += (down > 1 ? across : 1) * decoding(down, whole.m);
  Problem part = route.decodes_ahead ? dense(whole) : whole;
  for (auto [rows, times] : {std::pair(cut.rows, whole.m / cut.rows), {whole.m % cut.rows, 1}}) {
    for (auto [cols, repeats] : {std::pair(cut.cols, whole.n / cut.cols), {whole.n % cut.cols, 1}}) {
      part.m = rows;
      part.n = cols;
      if (rows && cols) time += times * repeats * expected_time(part, device);
    }
  }
  return time;
}

// An operand that needs less than half of the scratch leaves the rest to the other.
Route ahead(const Problem& whole, bool a_in_scratch) {
  const auto share = [&](int64_t rows) {
    return std::min(kScratchBytes / 2, round_up(rows, 512) * round_up(2 * int64_t{whole.k}, kAlignment));
  };
  const int64_t of_a = a_in_scratch ? share(whole.m) : 0, of_b = share(whole.n);
  return of_a <= of_b ? Route{true, of_a, kScratchBytes - of_a} : Route{true, kScratchBytes - of_b, of_b};
}

Route fastest(const Problem& whole, const Route& early, bool a_in_scratch, const Device& device) {
  Route best;
  double least = time_of(whole, best, a_in_scratch, device);
  const auto consider = [&](const Route& route) {
    if (const double time = time_of(whole, route, a_in_scratch, device); time < least) {
      best = route;
      least = time;
    }
  };
  // Smaller panels of tokens may fill their last wave better.
  for (int eighths = 7; eighths >= 4 && Cut(whole, {}, a_in_scratch).rows < whole.m; --eighths) {
    consider({.a_bytes = kScratchBytes / 8 * eighths});
  }
  consider(early);
  return best;
}

// The portable kernels' estimates are too rough to compare two routes.
bool pays_on_portable_kernels(const Problem& whole, const Route& route, bool a_in_scratch, const Device& device) {
  const Cut cut(whole, route, a_in_scratch);
  // A filtered build may lack dense kernels.
  return cut.rows >= 1024 && cut.rows * cut.cols >= device.multiprocessors * 96 * 128 &&
         std::ranges::any_of(kernels_of<Op>(device), [&](auto each) { return each.traits().b == whole.a; });
}

}  // namespace

Route route_of(const Problem& whole, bool a_in_scratch, bool can_decode_ahead, const Device& device) {
  if (whole.k == 0) return {};
  const Route early = can_decode_ahead ? ahead(whole, a_in_scratch) : Route{};
  if (const auto forced = is_forced_dense(device)) return *forced ? early : Route{};
  if (whole.m <= kLeastTokens) return {};
  if (device.kernels.rows.front()->family != Family::Sm90) {
    return pays_on_portable_kernels(whole, early, a_in_scratch, device) ? early : Route{};
  }
  return remembered(std::tuple(device.index, a_in_scratch, can_decode_ahead, whole),
                    [&] { return fastest(whole, early, a_in_scratch, device); });
}

}  // namespace hilt::gemm
