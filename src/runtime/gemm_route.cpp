// Decoding in registers is repeated for every tile of tokens, and decoding ahead costs a pass over memory. The
// constants, in microseconds, are from an H100.
#include "runtime/gemm_route.hpp"

#include <algorithm>

#include "runtime/gemm_operand.hpp"
#include "runtime/gemm_select.hpp"
#include "runtime/memo.hpp"

namespace hilt::gemm {
namespace {

constexpr int kFewTokens = 256;  // They take a single pass over the weight.

int64_t decoded_stride(const Decodable& product) { return round_up(2 * int64_t{product.whole.k}, kAlignment); }

bool has_a_in_scratch(const Decodable& product, bool decodes_ahead) {
  return product.a_in_scratch || (decodes_ahead && !is_float(product.whole.a));
}

int tokens_in_panel(const Decodable& product, const Route& route) {
  const int64_t m = product.whole.m;
  if (!has_a_in_scratch(product, route.decodes_ahead)) return m;
  return std::min(m, rows_in_panel(m, decoded_stride(product), route.a_bytes));
}

int64_t weights_in_panel(const Decodable& product, const Route& route) {
  const int64_t n = product.whole.n, halves = 1 << product.whole.gated;
  if (!route.decodes_ahead) return n;
  return std::min(n, halves * rows_in_panel(n / halves, halves * decoded_stride(product), route.b_bytes));
}

double time_of(const Decodable& product, const Route& route, const Device& device) {
  const Problem& whole = product.whole;
  const int64_t rows = tokens_in_panel(product, route), cols = weights_in_panel(product, route);
  const int64_t down = ceil_div(whole.m, rows), across = ceil_div(whole.n, cols);
  const auto decoding = [&](int64_t panels, int64_t lines) { return 1.5 * panels + 1.08e-6 * lines * whole.k; };
  double time = has_a_in_scratch(product, route.decodes_ahead) ? (down > 1 ? across : 1) * decoding(down, whole.m) : 0;
  Problem part = whole;
  if (route.decodes_ahead) {
    time += decoding(across, whole.n);
    part.a = part.b = is_float(whole.a) ? whole.a : DType::BF16;
    part.blocks = Blocks::None;
    part.keeps_k_whole = true;
  }
  for (auto [m, times] : {std::pair(rows, whole.m / rows), {whole.m % rows, 1}}) {
    for (auto [n, repeats] : {std::pair(cols, whole.n / cols), {whole.n % cols, 1}}) {
      part.m = m;
      part.n = n;
      if (m && n) time += times * repeats * expected_time(part, device);
    }
  }
  return time;
}

// An operand that needs less than half of the scratch leaves the rest to the other.
Route ahead(const Decodable& product) {
  const auto share = [&](int64_t rows) {
    return std::min(kScratchBytes / 2, round_up(rows, 512) * decoded_stride(product));
  };
  const int64_t of_a = has_a_in_scratch(product, true) ? share(product.whole.m) : 0, of_b = share(product.whole.n);
  return of_a <= of_b ? Route{true, of_a, kScratchBytes - of_a} : Route{true, kScratchBytes - of_b, of_b};
}

Route fastest(const Decodable& product, const Device& device) {
  Route best;
  double least = time_of(product, best, device);
  const auto consider = [&](const Route& route) {
    if (const double time = time_of(product, route, device); time < least) {
      best = route;
      least = time;
    }
  };
  // Smaller panels of tokens may fill their last wave better.
  for (int eighths = 7; eighths >= 4 && tokens_in_panel(product, {}) < product.whole.m; --eighths) {
    consider({.a_bytes = kScratchBytes / 8 * eighths});
  }
  if (product.can_decode_ahead) consider(ahead(product));
  return best;
}

}  // namespace

Route route_of(const Decodable& product, const Device& device) {
  if (product.whole.k == 0) return {};
  if (const auto forced = is_forced_dense(device))
    return *forced && product.can_decode_ahead ? ahead(product) : Route{};
  if (product.whole.m <= kFewTokens) return {};
  return remembered(std::pair(device.index, product), [&] { return fastest(product, device); });
}

}  // namespace hilt::gemm
