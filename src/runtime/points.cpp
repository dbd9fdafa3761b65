#include "hilt/points.hpp"

#include "runtime/sparse_hash.hpp"
#include "runtime/sparse_sort.hpp"
#include "runtime/step.hpp"

namespace hilt {
namespace {

using namespace sparse_map;

void require_cloud(const HiltCloud& cloud) {
  require(cloud.dims >= 1 && cloud.dims <= kMaxSparseDims && cloud.features >= cloud.dims, "points have ",
          cloud.features, " features and ", cloud.dims, " dimensions, but must start with 1 to 4 coordinates");
  require(cloud.count <= kMaxVoxels, "there are ", cloud.count, " points, but there may be at most ", kMaxVoxels);
}

}  // namespace

void number_voxels(const Context& context, const HiltCloud& cloud, int64_t max_voxels, int64_t* numbers,
                   int32_t* count) {
  require_cloud(cloud);
  Search grid{};
  grid.batch_size = 1;
  for (int axis = 0; axis < kMaxSparseDims; ++axis) grid.shape[axis] = axis < cloud.dims ? cloud.grid[axis] : 1;
  Hash hash = plan_hash(grid, 3 * cloud.count);
  const int64_t warps = ceil_div(cloud.count, 32);
  const auto [slots, winners, counts] =
      take_arrays<unsigned long long, uint32_t, int32_t>(context, hash.size, warps, warps);
  hash.slots = slots;
  run_step(context, ClearArgs{hash});
  using enum NumberArgs::Phase;
  for (const auto phase : {Claim, Count, Number}) {
    run_step(context, NumberArgs{phase, cloud, hash, max_voxels, numbers, winners, counts});
    if (phase == Count) run_step(context, ScanArgs{counts, warps, 1, count, 0});
  }
}

void fill_voxels(const Context& context, const HiltCloud& cloud, const int64_t* numbers, int64_t voxels,
                 int64_t max_points, float* contents, int32_t* coordinates, int32_t* counts) {
  require_cloud(cloud);
  require(voxels >= 0 && voxels <= cloud.count && max_points > 0,
          "there must be no more voxels than points, and max_points must be positive");
  if (voxels == 0) return;
  const Vector index{const_cast<int64_t*>(numbers), DType::I64, cloud.count};
  const Sort::Item* sorted = sparse::group(context, {index, voxels});
  run_step(context, FillArgs{cloud, sorted, voxels, max_points, contents, coordinates, counts});
}

}  // namespace hilt
