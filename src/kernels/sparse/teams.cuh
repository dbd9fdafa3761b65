// Divides the rows of matrices among teams of lanes, with kRun columns for each lane. Those are adjacent where every
// matrix allows 16-byte accesses. Otherwise they interleave with the rest of the team's, so that accesses coalesce.
#pragma once

#include <algorithm>
#include <bit>
#include <initializer_list>

#include "kernels/sparse/elements.cuh"

namespace hilt::sparse {

// One lane's columns.
struct Columns {
  int first, step, end;
  bool adjacent;

  __device__ __forceinline__ bool any() const { return first < end; }

  template <class T>
  __device__ __forceinline__ Run<T> load(const Matrix& matrix, int64_t row) const {
    const T* from = &element<T>(matrix, row, first);
    if (adjacent) return *reinterpret_cast<const Run<T>*>(from);
    Run<T> run{};
#pragma unroll
    for (int i = 0; i < kRun; ++i, from += step * matrix.col_stride) {
      if (first + i * step < end) run.values[i] = *from;
    }
    return run;
  }

  template <class T, class S>
  __device__ __forceinline__ void store(const Matrix& matrix, int64_t row, const Run<S>& values) const {
    const Run<T> run = values.template as<T>();
    T* to = &element<T>(matrix, row, first);
    if (adjacent) {
      *reinterpret_cast<Run<T>*>(to) = run;
      return;
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i, to += step * matrix.col_stride) {
      if (first + i * step < end) *to = run.values[i];
    }
  }
};

// For blocks of kThreads.
struct RowTeams {
  static constexpr int kThreads = 256;

  struct Share {
    int64_t row;
    Columns columns;
  };

  int cols, lane_bits;
  uint32_t strips;  // Teams that a row needs.
  bool adjacent;

  // The matrices have the same width.
  RowTeams(std::initializer_list<Matrix> matrices, int most_lanes) : cols(matrices.begin()->cols) {
    adjacent = cols % kRun == 0 && std::ranges::all_of(matrices, [](const Matrix& each) {
                 return each.col_stride == 1 && rows_aligned(each.data, each.row_stride * size_of(each.dtype), 16);
               });
    lane_bits = std::bit_width<unsigned>(std::min(ceil_div(cols, adjacent ? kRun : kRun / 2), most_lanes) - 1);
    strips = ceil_div(cols, kRun * lanes());
  }

  constexpr int lanes() const { return 1 << lane_bits; }
  constexpr int64_t blocks(int64_t rows) const { return ceil_div(rows, kThreads >> lane_bits) * strips; }

  __device__ __forceinline__ Share of_thread() const {
    const int lane = threadIdx.x & lanes() - 1, first = blockIdx.x % strips * kRun * lanes();
    return {int64_t{blockIdx.x / strips} * (kThreads >> lane_bits) + (threadIdx.x >> lane_bits),
            {first + lane * (adjacent ? kRun : 1), lanes(), cols, adjacent}};
  }
};

}  // namespace hilt::sparse
