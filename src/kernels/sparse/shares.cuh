// Divides a pair product's slots among its taps, by the lengths of their lists, which only the GPU knows.
#pragma once

#include "kernels/sparse/elements.cuh"

namespace hilt::sparse {

// One slot's work: every `parts`-th run of a tap's pairs, from run `part`. All slots thus sweep the rows together, and
// find them in L2. A slot that is left over has no parts.
struct Assignment {
  int tap, pairs, part, parts;
};

// Every lane of a warp calls this, and every warp of the grid reaches the same division.
__device__ __forceinline__ Assignment assign(const PairOp::Args& args, int slot, bool record) {
  constexpr float kFewestPairs = 192;  // Below this, a slot's partial sums cost more than its products.
  const PairLists& lists = args.pairs;
  const auto count_of = [&](int tap) { return tap < lists.taps ? lists.count(tap) : -1; };
  const auto parts_of = [](int count, float rate) { return count < 0 ? 0 : int(count * rate) + 1; };
  const int first_count = count_of(lane_index());
  const auto sum_over_taps = [&](auto term) {
    int sum = term(first_count);
    for (int tap = 32 + lane_index(); tap < lists.taps; tap += 32) sum += term(count_of(tap));
    return __reduce_add_sync(kAllLanes, sum);
  };

  // Bisects for the most slots per pair that fit. Counting in 32s, rounded up, cannot overflow or overestimate a rate.
  const float total = 32.f * sum_over_taps([](int count) { return (count + 32) / 32; });
  float low = fminf(fmaxf(args.slots - lists.taps - 0.5f, 0) / total, 1 / kFewestPairs);
  float high = fminf(args.slots / total, 1 / kFewestPairs);
  for (int i = 0; i < 5; ++i) {
    const float middle = (low + high) / 2;
    (sum_over_taps([&](int count) { return parts_of(count, middle); }) <= args.slots ? low : high) = middle;
  }

  for (int base = 0, taken = 0; base < lists.taps; base += 32) {
    const int count = base ? count_of(base + lane_index()) : first_count, parts = parts_of(count, low);
    const int end = taken + running_sum(parts);
    if (const unsigned past = __ballot_sync(kAllLanes, slot < end)) {
      const int lane = __ffs(past) - 1;
      const Share share{__shfl_sync(kAllLanes, end - parts, lane), __shfl_sync(kAllLanes, parts, lane)};
      if (record && args.shares && slot == share.first) args.shares[base + lane] = share;
      return {base + lane, __shfl_sync(kAllLanes, count, lane), slot - share.first, share.count};
    }
    taken = __shfl_sync(kAllLanes, end, 31);
  }
  return {};
}

}  // namespace hilt::sparse
