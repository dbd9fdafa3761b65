#include "hilt/voxelize.h"

#include <algorithm>
#include <bit>
#include <new>
#include <vector>

#include "kernels/sparse_map/cloud.hpp"

namespace {

using hilt::sparse_map::cell_along;

int64_t key_of(const HiltCloud& cloud, const float* point) {
  int64_t key = 0;
  for (int axis = cloud.dims; axis-- > 0;) {
    const int32_t cell = cell_along(cloud, point, axis);
    if (cell < 0) return -1;
    key = key * cloud.grid[axis] + cell;
  }
  return key;
}

void pad_with_its_mean(float* voxel, int64_t count, int64_t max_points, int64_t features) {
  for (int64_t feature = 0; feature < features; ++feature) {
    double sum = 0;
    for (int64_t point = 0; point < count; ++point) sum += voxel[point * features + feature];
    for (int64_t point = count; point < max_points; ++point) voxel[point * features + feature] = sum / count;
  }
}

}  // namespace

int64_t hilt_number_voxels(const HiltCloud* cloud, int64_t max_voxels, int64_t* numbers) try {
  // A hash table of voxel numbers stays in the processor's cache, which a dense grid would not.
  const int64_t most = std::min({max_voxels, cloud->count, int64_t{INT32_MAX}});
  std::vector<int32_t> slots(std::bit_ceil<uint64_t>(3 * most + 2), -1);
  std::vector<int64_t> keys;
  keys.reserve(most);
  const int shift = std::countl_zero(slots.size()) + 1;
  for (int64_t i = 0; i < cloud->count; ++i) numbers[i] = key_of(*cloud, cloud->points + i * cloud->features);
  for (int64_t i = 0; i < cloud->count; ++i) {
    const int64_t key = numbers[i];
    if (key < 0) continue;
    size_t slot = key * uint64_t{0x9e3779b97f4a7c15} >> shift;
    while (slots[slot] >= 0 && keys[slots[slot]] != key) slot = (slot + 1) & (slots.size() - 1);
    if (slots[slot] < 0 && std::ssize(keys) < most) {
      slots[slot] = keys.size();
      keys.push_back(key);
    }
    numbers[i] = slots[slot];
  }
  return keys.size();
} catch (const std::bad_alloc&) {
  return -1;
}

void hilt_fill_voxels(const HiltCloud* cloud, const int64_t* numbers, int64_t voxels, int64_t max_points,
                      int pad_with_mean, float* contents, int32_t* coordinates, int32_t* counts) {
  const int64_t features = cloud->features, dims = cloud->dims, voxel_size = max_points * features;
  std::fill_n(contents, voxels * voxel_size, 0.0f);
  std::fill_n(counts, voxels, 0);
  for (int64_t i = 0; i < cloud->count; ++i) {
    const int64_t voxel = numbers[i];
    if (voxel < 0 || counts[voxel] == max_points) continue;
    const float* point = cloud->points + i * features;
    if (counts[voxel] == 0) {
      for (int axis = 0; axis < dims; ++axis)
        coordinates[(voxel + 1) * dims - 1 - axis] = cell_along(*cloud, point, axis);
    }
    std::copy_n(point, features, contents + voxel * voxel_size + counts[voxel]++ * features);
  }
  if (!pad_with_mean) return;
  for (int64_t voxel = 0; voxel < voxels; ++voxel) {
    pad_with_its_mean(contents + voxel * voxel_size, counts[voxel], max_points, features);
  }
}
