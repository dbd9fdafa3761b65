// Deals a matrix to threads, for kernels that pass over it once.
//
// Each row is cut into strips, and `width` neighbouring threads share a strip. A thread takes `depth` chunks of it,
// `width` chunks apart, so that a warp's accesses are contiguous and each thread has several in flight.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/common/math.hpp"

namespace hilt {

// One thread's part of a strip. Chunk i starts at column col + i * step.
struct Share {
  int64_t row, col;
  int step;
  int span;  // From col to the end of the last chunk, or of the row. Zero for a thread with no work.

  __device__ bool has(int i) const { return i * step < span; }
  __device__ int64_t col_of(int i) const { return col + i * step; }
};

class Strips {
 public:
  // `chunk` counts elements. The width is a power of two within its bounds, and no larger than a row needs.
  Strips(int64_t rows, int64_t cols, int chunk, int depth, int min_width = 1, int max_width = 32)
      : rows_(rows), cols_(cols), chunk_(chunk), depth_(depth) {
    const auto wanted = std::clamp<int64_t>(ceil_div(cols, chunk * depth), min_width, max_width);
    width_log2_ = std::bit_width(static_cast<unsigned>(wanted - 1));
    per_row_ = std::max<int64_t>(ceil_div(cols, width() * chunk * depth), 1);
  }

  // Neighbouring groups of threads take the same strip of neighbouring rows, which suits a column-major matrix.
  Strips downwards() const {
    Strips strips = *this;
    strips.panel_log2_ = std::bit_width(static_cast<unsigned>(std::clamp<int64_t>(rows_, 1, 128) - 1));
    return strips;
  }

  // With little work the time is one thread's latency, so each takes a single chunk.
  static int depth_for(int64_t chunks, int max_depth, int multiprocessors) {
    return chunks <= 512 * multiprocessors ? 1 : max_depth;
  }

  constexpr int width() const { return 1 << width_log2_; }
  constexpr int depth() const { return depth_; }
  constexpr int64_t per_row() const { return per_row_; }
  constexpr int64_t blocks(int threads) const {
    return std::max<int64_t>(ceil_div(round_up(rows_, 1 << panel_log2_) * per_row_ * width(), threads), 1);
  }

  // This thread's share, when threads take strips in order and its block stands for block `block`.
  __device__ __forceinline__ Share share(int64_t block) const {
    const uint64_t index = group(block);
    if (rows_ == 1) return share(0, index);
    if (per_row_ == 1) return share(index, 0);
    const uint64_t strip = index >> panel_log2_, panel = strip / per_row_;
    return share(index + ((panel - strip) << panel_log2_), strip - panel * per_row_);
  }

  // Which group of `width` threads this one is in, counting from the first block.
  __device__ __forceinline__ int64_t group(int64_t block) const {
    return (block * blockDim.x + threadIdx.x) >> width_log2_;
  }

  __device__ __forceinline__ Share share(int64_t row, int64_t strip) const {
    const int step = chunk_ << width_log2_;
    const int64_t col = strip * (step * depth_) + (threadIdx.x & (width() - 1)) * chunk_;
    const int64_t left = row < rows_ && col < cols_ ? cols_ - col : 0;
    return {row, col, step, static_cast<int>(min(left, int64_t{(depth_ - 1) * step + chunk_}))};
  }

 private:
  int64_t rows_, cols_, per_row_;
  int chunk_, depth_, width_log2_;
  int panel_log2_ = 0;  // Of the rows that go through their strips together.
};

}  // namespace hilt
