// Groups points into voxels on the calling thread. It touches neither CUDA nor a thread pool, so a forked process may
// call it. Plain C, so that ctypes can call it.
#pragma once

#include <stdint.h>

#include "hilt/export.hpp"

#ifdef __cplusplus
extern "C" {
#endif

// Dense rows of `features` floats, which start with `dims` coordinates. The arrays follow the order of those.
typedef struct {
  const float* points;
  int64_t count, features, dims;
  float origin[4], voxel_size[4];
  int32_t grid[4];
} HiltCloud;

// Numbers voxels in order of their first point, and writes each point's number: -1 if it is outside the grid or its
// voxel is past `max_voxels`. Returns the count of voxels, or -1 if memory ran out.
HILT_API int64_t hilt_number_voxels(const HiltCloud* cloud, int64_t max_voxels, int64_t* numbers);

// Writes each voxel's first points [voxels, max_points, features], its coordinates in reverse order [voxels, dims] and
// its count of points kept. Unused places hold zeros, or the mean of the points kept.
HILT_API void hilt_fill_voxels(const HiltCloud* cloud, const int64_t* numbers, int64_t voxels, int64_t max_points,
                               int pad_with_mean, float* contents, int32_t* coordinates, int32_t* counts);

#ifdef __cplusplus
}
#endif
