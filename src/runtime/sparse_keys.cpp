#include "runtime/sparse_keys.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>
#include <utility>

namespace hilt::sparse_map {
namespace {

// A 3-D key says which of these parts of the window hold a neighbour, from its top bit down. Along each axis, a part
// lies before the centre, on it, after it or anywhere. Surfaces fill or miss such parts as a whole, so this packs rows
// better than a bit for each tap does. The list is the result of a search on LiDAR and indoor scans.
constexpr std::string_view kParts[] = {"*-*", "*+*", "**-", "**+", "-0*", "+0*", "--*", "++*", "-+*",
                                       "+-*", "0-*", "0+*", "*-+", "*+-", "0--", "0++", "*0-", "*0+"};

// By the sides of the centre on which a tap lies, as three digits in base 3.
constexpr std::array<uint32_t, 27> kPartKeys = [] {
  std::array<uint32_t, 27> keys{};
  for (int sides = 0; sides < 27; ++sides) {
    for (const std::string_view part : kParts) {
      const auto holds = [&](int axis, int side) { return part[axis] == '*' || part[axis] == "-0+"[side]; };
      keys[sides] = 2 * keys[sides] + (holds(0, sides / 9) && holds(1, sides / 3 % 3) && holds(2, sides % 3));
    }
  }
  return keys;
}();

int by_parts(const Search& search, uint32_t* keys) {
  const auto side = [&](int axis, int at) { return 1 + std::clamp(at - search.kernel[axis] / 2, -1, 1); };
  for (int z = 0; z < search.kernel[1]; ++z) {
    for (int y = 0; y < search.kernel[2]; ++y) {
      for (int x = 0; x < search.kernel[3]; ++x) *keys++ = kPartKeys[9 * side(1, z) + 3 * side(2, y) + side(3, x)];
    }
  }
  return std::size(kParts);
}

// The taps nearest the centre are the likeliest to find a neighbour, and get the lowest bits.
int by_taps(const Search& search, uint32_t* keys) {
  const int taps = search.taps();
  std::array<std::pair<int, int>, Sort::kKeyBits> by_distance;
  for (int tap = 0; tap < taps; ++tap) {
    int distance = 0;
    for (int axis = kMaxSparseDims, rest = tap; axis-- > 0; rest /= search.kernel[axis]) {
      distance += std::abs(2 * (rest % search.kernel[axis]) + 1 - search.kernel[axis]) * (13 - axis);
    }
    by_distance[tap] = {distance, tap};
  }
  std::sort(by_distance.begin(), by_distance.begin() + taps);
  for (int bit = 0; bit < taps; ++bit) keys[by_distance[bit].second] = 1u << bit;
  return taps;
}

}  // namespace

int assign_key_bits(const Search& search, uint32_t (&tap_keys)[SurveyArgs::kTapKeys]) {
  const int taps = search.taps(), count = std::min(taps, SurveyArgs::kTapKeys);
  const bool has_sides = std::all_of(search.kernel + 1, std::end(search.kernel), [](int k) { return k > 1 && k % 2; });
  if (search.kernel[0] == 1 && has_sides && taps == count) return by_parts(search, tap_keys);
  if (taps <= Sort::kKeyBits) return by_taps(search, tap_keys);
  for (int i = 0; i < count; ++i) tap_keys[i] = 1u << i * Sort::kKeyBits / count;
  return Sort::kKeyBits;
}

}  // namespace hilt::sparse_map
