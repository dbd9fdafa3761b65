// The order in which a launch takes its tiles.
#pragma once

#include <cutlass/fast_math.h>

#include <algorithm>

namespace hilt::gemm {

// Finishes `group` tiles along M for each step along N, and turns around at the end of N to meet what L2 still holds.
// The host prepares the divisions, which would otherwise hold up each tile for a third of a microsecond.
class TileOrder {
 public:
  TileOrder(int down, int across, int group)
      : across_(across),
        whole_groups_(down / std::min(group, down)),
        height_(std::min(group, down)),
        last_height_(std::max(down % height_.divisor, 1)),
        group_(height_.divisor * across),
        matrix_(down * across) {}

  __host__ __device__ int count() const { return matrix_.divisor; }

  // Takes the matrix of a batch out of an index that runs through all of them.
  __device__ __forceinline__ int take_matrix(int& index) const { return matrix_.divmod(index, index); }

  __device__ __forceinline__ int2 at(int index) const {
    int within, down;
    const int group = group_.divmod(within, index);
    const int across = (group < whole_groups_ ? height_ : last_height_).divmod(down, within);
    return {group * height_.divisor + down, group % 2 ? across_ - 1 - across : across};
  }

 private:
  int across_, whole_groups_;
  cutlass::FastDivmod height_, last_height_, group_, matrix_;
};

}  // namespace hilt::gemm
