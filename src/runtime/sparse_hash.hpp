// Sizes the hash tables that hold cells.
#pragma once

#include <algorithm>

#include "kernels/common/math.hpp"
#include "kernels/sparse_map/op.hpp"

namespace hilt::sparse_map {

constexpr int64_t kMaxVoxels = int64_t{1} << 29;

// A table of at least this many slots, without its memory.
inline Hash plan_hash(const Search& search, int64_t slots) {
  Hash hash{nullptr, static_cast<uint32_t>(round_up(slots + 1, 2)), {}, true};
  double cells = 1;
  for (int axis = kMaxSparseDims; axis >= 0; --axis) {
    hash.weights[axis] = static_cast<uint32_t>(std::min<double>(cells, UINT32_MAX));
    cells *= axis ? search.shape[axis - 1] : search.batch_size;
  }
  if (cells <= UINT32_MAX) return hash;
  return {nullptr, hash.size, {0x27d4eb2f, 0x165667b1, 0xc2b2ae3d, 0x9e3779b1, 1}, false};
}

}  // namespace hilt::sparse_map
