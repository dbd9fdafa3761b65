// Groups points into voxels on a GPU, with the same results as voxelize.h. The cloud's points are in device memory.
#pragma once

#include "hilt/context.hpp"
#include "hilt/voxelize.h"

namespace hilt {

// As hilt_number_voxels. `count` receives the count of occupied cells, which may exceed `max_voxels`.
HILT_API void number_voxels(const Context& context, const HiltCloud& cloud, int64_t max_voxels, int64_t* numbers,
                            int32_t* count);

// As hilt_fill_voxels, but unused places of `contents` are left as they are.
HILT_API void fill_voxels(const Context& context, const HiltCloud& cloud, const int64_t* numbers, int64_t voxels,
                          int64_t max_points, float* contents, int32_t* coordinates, int32_t* counts);

}  // namespace hilt
