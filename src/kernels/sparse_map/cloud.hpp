// Where a point lies in a cloud's grid, for the CPU's voxelizer and the GPU's.
#pragma once

#include "hilt/voxelize.h"

namespace hilt::sparse_map {

// The point's cell along one axis, or -1. NaN fails both comparisons.
constexpr int32_t cell_along(const HiltCloud& cloud, const float* point, int axis) {
  const float place = (point[axis] - cloud.origin[axis]) / cloud.voxel_size[axis];
  return place >= 0 && place < 0x1p31f && int32_t(place) < cloud.grid[axis] ? int32_t(place) : -1;
}

}  // namespace hilt::sparse_map
