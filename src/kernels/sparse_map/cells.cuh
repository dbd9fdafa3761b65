// Cells of a grid, the cells that a search reaches from one, and the hash table that holds them.
#pragma once

#include "kernels/common/step.cuh"
#include "kernels/sparse_map/op.hpp"

namespace hilt::sparse_map {

struct Cell {
  int batch, at[kMaxSparseDims];

  __device__ __forceinline__ bool operator==(const Cell& other) const {
    return batch == other.batch && at[0] == other.at[0] && at[1] == other.at[1] && at[2] == other.at[2] &&
           at[3] == other.at[3];
  }
};

__device__ __forceinline__ Cell cell_of(const Voxels& voxels, int64_t row) {
  const int32_t* indices = voxels.indices + row * (voxels.dims + 1);
  Cell cell{indices[0], {}};
#pragma unroll
  for (int axis = 0; axis < kMaxSparseDims; ++axis) {
    const int column = axis + 1 + voxels.dims - kMaxSparseDims;
    if (column > 0) cell.at[axis] = indices[column];
  }
  return cell;
}

__device__ __forceinline__ bool within(int value, int extent) { return unsigned(value) < unsigned(extent); }

// Sets the coordinate that one tap reaches along one axis, and says whether the grid has it.
template <int Axis>
__device__ __forceinline__ bool reach(const Search& search, const Cell& from, int tap, Cell& to) {
  const unsigned shift = tap * search.dilation[Axis] - search.padding[Axis], stride = search.stride[Axis];
  if (!search.to_coarse) return within(to.at[Axis] = from.at[Axis] * stride + shift, search.shape[Axis]);
  const int scaled = from.at[Axis] - shift;
  to.at[Axis] = stride <= 2 ? scaled >> (stride - 1) : scaled / int(stride);
  return to.at[Axis] * int(stride) == scaled && within(to.at[Axis], search.shape[Axis]);
}

// Calls visit(tap, cell) for the taps that reach a cell, in rising order.
template <class Visit>
__device__ __forceinline__ void for_each_reached(const Search& search, const Cell& from, Visit visit) {
  Cell to = from;
  const auto along = [&]<int Axis>(std::integral_constant<int, Axis>, int outer, auto inner) {
#pragma unroll 1
    for (int tap = 0; tap < search.kernel[Axis]; ++tap) {
      // Lanes skip to their next tap together, so that a stride does not leave most of them idle in `inner`.
      while (tap < search.kernel[Axis] && !reach<Axis>(search, from, tap, to)) ++tap;
      if (tap < search.kernel[Axis]) inner(outer * search.kernel[Axis] + tap);
    }
  };
  along(std::integral_constant<int, 0>{}, 0, [&](int first) {
    along(std::integral_constant<int, 1>{}, first, [&](int second) {
      along(std::integral_constant<int, 2>{}, second,
            [&](int third) { along(std::integral_constant<int, 3>{}, third, [&](int tap) { visit(tap, to); }); });
    });
  });
}

// Each axis's part of a tap.
__device__ __forceinline__ Cell split_tap(const Search& search, uint32_t tap) {
  Cell parts{};
#pragma unroll
  for (int axis = kMaxSparseDims - 1; axis > 0; tap /= search.kernel[axis--])
    parts.at[axis] = tap % search.kernel[axis];
  parts.at[0] = tap;
  return parts;
}

// The cell that a tap reaches, given that it reaches one.
__device__ __forceinline__ Cell reached_by(const Search& search, const Cell& from, uint32_t tap) {
  const Cell parts = split_tap(search, tap);
  Cell to = from;
  reach<0>(search, from, parts.at[0], to);
  reach<1>(search, from, parts.at[1], to);
  reach<2>(search, from, parts.at[2], to);
  reach<3>(search, from, parts.at[3], to);
  return to;
}

// Scatters keys evenly over a range.
__device__ __forceinline__ uint32_t spread(uint32_t key, uint32_t range) {
  key *= 0x9e3779b1u;
  return __umulhi((key ^ key >> 15) * 0x85ebca6bu, range);
}

// The word whose bit at[3] % 32 stands for this cell.
__device__ __forceinline__ uint32_t* word_of(const Occupancy& occupancy, const Cell& cell) {
  const uint32_t line = cell.at[2], patch = cell.batch * 0x27d4eb2fu + cell.at[0] * 0x165667b1u +
                                            cell.at[1] * 0xc2b2ae3du + line / Occupancy::kPatchWords * 0x01000193u +
                                            uint32_t(cell.at[3]) / 32;
  return occupancy.words + (spread(patch, occupancy.patches) * Occupancy::kPatchWords + line % Occupancy::kPatchWords);
}

// `CellOfId` tells which cell an id stands for, which settles matches when keys are not exact.
template <class CellOfId>
struct CellTable {
  static constexpr unsigned long long kEmpty = ~0ull;
  static constexpr uint32_t kAbsent = ~0u;

  const Hash& hash;
  CellOfId cell_of_id;

  struct Inserted {
    uint32_t slot, earlier;  // The id that the cell had, or kAbsent.
  };

  // Keeps the lowest id for each cell.
  __device__ __forceinline__ Inserted insert(const Cell& cell, uint32_t id) const {
    const uint32_t key = key_of(cell);
    const unsigned long long entry = static_cast<unsigned long long>(key) << 32 | id;
    for (uint32_t slot = first_slot(key);; slot = next_slot(slot)) {
      const unsigned long long old = atomicCAS(hash.slots + slot, kEmpty, entry);
      if (old == kEmpty) return {slot, kAbsent};
      if (!holds(old, key, cell)) continue;
      if (entry < old) atomicMin(hash.slots + slot, entry);
      return {slot, uint32_t(old)};
    }
  }

  __device__ __forceinline__ uint32_t find(const Cell& cell) const {
    const uint32_t key = key_of(cell);
    for (uint32_t slot = first_slot(key);; slot = next_slot(slot)) {
      const unsigned long long entry = __ldg(hash.slots + slot);
      if (uint32_t(entry) == kAbsent || holds(entry, key, cell)) return entry;
    }
  }

  __device__ __forceinline__ uint32_t key_of(const Cell& cell) const {
    uint32_t key = cell.batch * hash.weights[0];
#pragma unroll
    for (int axis = 0; axis < kMaxSparseDims; ++axis) key += cell.at[axis] * hash.weights[axis + 1];
    return key;
  }

  __device__ __forceinline__ uint32_t first_slot(uint32_t key) const { return spread(key, hash.size); }
  __device__ __forceinline__ uint32_t next_slot(uint32_t slot) const { return slot + 1 < hash.size ? slot + 1 : 0; }

  __device__ __forceinline__ bool holds(unsigned long long entry, uint32_t key, const Cell& cell) const {
    return uint32_t(entry >> 32) == key && (hash.exact || cell_of_id(uint32_t(entry)) == cell);
  }
};

// A table whose ids are rows of `voxels`.
__device__ __forceinline__ auto table_of_rows(const Hash& hash, const Voxels& voxels) {
  const auto cell_of_row = [&voxels](uint32_t row) { return cell_of(voxels, row); };
  return CellTable<decltype(cell_of_row)>{hash, cell_of_row};
}

}  // namespace hilt::sparse_map
