#include "hilt/points.hpp"

#include <stdexcept>

#include "torch/bridge.hpp"

namespace hilt::binding {
namespace {

// `grid` is in host memory, and has a row of origin, voxel size and extent for each axis.
HiltCloud cloud_of(Call& call, const Tensor& points, const Tensor& grid) {
  const Matrix rows = call.matrix(points, "points");
  const Shape axes = grid.shape();
  const bool dense = rows.empty() || (rows.col_stride == 1 && (rows.rows == 1 || rows.row_stride == rows.cols));
  if (rows.dtype != DType::F32 || !dense || grid.gpu() >= 0 || grid.dtype() != DType::F64 || axes.size() != 2 ||
      axes[0] > 4 || axes[1] != 3) {
    throw std::invalid_argument("points must be contiguous fp32, and grid be fp64 [dimensions, 3] on the CPU");
  }
  HiltCloud cloud{static_cast<const float*>(rows.data), rows.rows, rows.cols, axes[0], {}, {}, {}};
  const Shape strides = grid.strides();
  for (int axis = 0; axis < cloud.dims; ++axis) {
    const double* values = static_cast<const double*>(grid.data()) + axis * strides[0];
    cloud.origin[axis] = values[0];
    cloud.voxel_size[axis] = values[strides[1]];
    cloud.grid[axis] = values[2 * strides[1]];
  }
  return cloud;
}

std::tuple<Tensor, Tensor> number(const Tensor& points, const Tensor& grid, int64_t max_voxels) {
  Call call(points);
  const HiltCloud cloud = cloud_of(call, points, grid);
  Tensor numbers = call.empty({&cloud.count, 1}, aoti_torch_dtype_int64()),
         count = call.empty({}, aoti_torch_dtype_int32());
  number_voxels(call.context(), cloud, max_voxels, static_cast<int64_t*>(numbers.data()),
                static_cast<int32_t*>(count.data()));
  return {std::move(numbers), std::move(count)};
}

std::tuple<Tensor, Tensor> fill(const Tensor& contents, const Tensor& points, const Tensor& grid,
                                const Tensor& numbers) {
  Call call(points);
  const HiltCloud cloud = cloud_of(call, points, grid);
  const Vector all = call.vector(contents, "contents"), index = call.vector(numbers, "numbers");
  const Shape shape = contents.shape();
  if (shape.size() != 3 || shape[2] != cloud.features || all.dtype != DType::F32 || all.data != contents.data() ||
      all.stride != 1 || index.dtype != DType::I64 || index.size != cloud.count || index.stride != 1) {
    throw std::invalid_argument("contents must be contiguous fp32 [voxels, points, features], and numbers the points'");
  }
  const int64_t cells[] = {shape[0], cloud.dims};
  Tensor coordinates = call.empty(cells, aoti_torch_dtype_int32()),
         counts = call.empty({cells, 1}, aoti_torch_dtype_int32());
  fill_voxels(call.context(), cloud, static_cast<const int64_t*>(index.data), shape[0], shape[1],
              static_cast<float*>(all.data), static_cast<int32_t*>(coordinates.data()),
              static_cast<int32_t*>(counts.data()));
  return {std::move(coordinates), std::move(counts)};
}

const bool registered[] = {implement<number>("number_voxels"), implement<fill>("fill_voxels")};

}  // namespace
}  // namespace hilt::binding
