// The casts that need columns as well as rows. A block holds a 128 x 128 tile in registers, 8 x 8 to a thread.
//
// A thread encodes its own columns for a transposed output, so only whole chunks cross shared memory.
#pragma once

#include "kernels/cast/scaling.cuh"

namespace hilt::cast {

constexpr int kTileSide = 128, kPatchSide = 8, kPatches = kTileSide / kPatchSide;

struct TileParams : Op::Args {
  uint32_t tiles_across;
};

template <class T>
struct Tile {
  using Values = Chunk<T, kPatchSide>;

  const TileParams& params;
  const int down = threadIdx.x / kPatches, across = threadIdx.x % kPatches;  // This thread's patch.
  int64_t first_row, first_col;
  int live_rows;
  Values patch[kPatchSide];

  __device__ __forceinline__ Tile(const TileParams& params, uint32_t index)
      : params(params),
        first_row(int64_t{index / params.tiles_across} * kTileSide),
        first_col(int64_t{index % params.tiles_across} * kTileSide),
        live_rows(Values::within(params.in.rows - row())) {
    const Matrix& in = params.in;
    const int live_cols = Values::within(in.cols - col());
    const bool regular = live_cols % kPatchSide == 0 && in.row_stride * sizeof(T) % alignof(Values) == 0;
    release_next_kernel();
    wait_for_previous_kernel();
    Values::load(patch, element<T>(in, row(), col()), in.row_stride, in.col_stride, regular,
                 [&](int i) { return i < live_rows ? live_cols : 0; });
  }

  __device__ __forceinline__ int64_t row() const { return first_row + down * kPatchSide; }
  __device__ __forceinline__ int64_t col() const { return first_col + across * kPatchSide; }

  // The threads of a block also stand for the tile's lines: first its columns, then its rows.
  struct Line {
    bool is_column, live;
    int64_t index;
    float* maximum;
  };

  __device__ __forceinline__ Line line() const {
    const bool is_column = threadIdx.x < kTileSide;
    const int64_t index = (is_column ? first_col : first_row) + threadIdx.x % kTileSide;
    const Matrix& in = params.in;
    return {is_column, index < (is_column ? in.cols : in.rows), index, params.maxima + (is_column ? 0 : in.cols) + index};
  }

  // scaling(i) gives the function that scales the tile's row i.
  template <class Scaling>
  __device__ __forceinline__ void write(DType dtype, Scaling scaling) const {
#pragma unroll
    for (int i = 0; i < kPatchSide; ++i) {
      if (i < live_rows) Floats(patch[i], scaling(down * kPatchSide + i)).to_fp8(dtype).store(params.out, row() + i, col());
    }
  }

  // Likewise for column i. The exclusive or spreads a column of chunks over the banks.
  template <class Scaling>
  __device__ __forceinline__ void write_transposed(Scaling scaling) const {
    __shared__ Chunk<uint8_t, kPatchSide> staged[kTileSide][kPatches];
    const Matrix& out = params.out_transposed;
#pragma unroll
    for (int j = 0; j < kPatchSide; ++j) {
      const auto scaled = scaling(across * kPatchSide + j);
      const Floats<kPatchSide> column([&](int i) { return scaled(patch[i].value(j)); });
      staged[across * kPatchSide + j][down ^ across] = column.to_fp8(out.dtype);
    }
    __syncthreads();
#pragma unroll 2
    for (int line = down; line < kTileSide && first_col + line < out.rows; line += kPatches) {
      const auto bytes = staged[line][across ^ line / kPatchSide];
      bytes.store(out, first_col + line, first_row + across * kPatchSide);
    }
  }
};

template <class Self, Family F, Kind K, DType D>
struct TileKernel : Kernel<F, K, D> {
  static constexpr int kMaxThreads = kPatches * kPatches;
  static constexpr int kMinBlocks = D == DType::F32 ? 2 : 4;

  // An empty matrix still has tiles, which write the scales of its empty lines.
  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const auto tiles = [](int64_t extent) { return std::max<int64_t>(ceil_div(extent, kTileSide), 1); };
    const TileParams params{args, static_cast<uint32_t>(tiles(args.in.cols))};
    return launch_kernel<Self>({tiles(args.in.rows) * tiles(args.in.cols), kMaxThreads}, params, queue);
  }
};

template <Family F, DType D>
struct Fp8Block2d : TileKernel<Fp8Block2d<F, D>, F, Kind::Fp8Block2d, D> {
  static_assert(traits_of(Format::Fp8Block2d).block_rows == kTileSide);

  static __device__ __forceinline__ void run(const TileParams& params) {
    const Tile<Float<D>> tile(params, blockIdx.x);
    const float scale = dynamic_scale(group_max(amax_of(tile.patch), kPatches * kPatches), largest_of(DType::E4M3));
    if (threadIdx.x == 0) *element<float>(params.scale, tile.first_row / kTileSide, tile.first_col / kTileSide) = scale;
    const Divider divide(scale);
    tile.write(DType::E4M3, [&](int) { return divide; });
  }
};

template <Family F, DType D>
struct SaturateTransposed : TileKernel<SaturateTransposed<F, D>, F, Kind::SaturateTransposed, D> {
  static __device__ __forceinline__ void run(const TileParams& params) {
    const Tile<Float<D>> tile(params, blockIdx.x);
    const Multiplier multiply{*params.static_scale};
    tile.write_transposed([&](int) { return multiply; });
  }
};

// The row-and-column cast is these three, in order. A maximum does not depend on the order of its atomics.
template <Family F>
struct ClearMaxima : Kernel<F, Kind::ClearMaxima> {
  static constexpr int kMaxThreads = 256;

  static __device__ __forceinline__ void run(const Op::Args& args) {
    const int64_t index = int64_t{blockIdx.x} * kMaxThreads + threadIdx.x;
    release_next_kernel();
    wait_for_previous_kernel();
    if (index < args.maxima_count) args.maxima[index] = 0;
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    return launch_kernel<ClearMaxima>({ceil_div(args.maxima_count, kMaxThreads), kMaxThreads}, args, queue);
  }
};

template <Family F, DType D>
struct LineMaxima : TileKernel<LineMaxima<F, D>, F, Kind::LineMaxima, D> {
  static __device__ __forceinline__ void run(const TileParams& params) {
    using T = Float<D>;
    __shared__ Chunk<T, kPatchSide> by_column[kPatches][kPatches];
    __shared__ float by_row[kPatches][kTileSide + 1];
    const Tile<T> tile(params, blockIdx.x);
    Chunk<T, kPatchSide> columns{};
#pragma unroll
    for (int i = 0; i < kPatchSide; ++i) {
      by_row[tile.across][tile.down * kPatchSide + i] = tile.patch[i].amax();
#pragma unroll
      for (int j = 0; j < sizeof(columns) / 4; ++j) {
        columns.words[j] = larger_magnitudes<T>(columns.words[j], tile.patch[i].words[j]);
      }
    }
    by_column[tile.down][tile.across] = columns;
    __syncthreads();

    const auto line = tile.line();
    const int place = threadIdx.x % kTileSide;
    float largest = 0;
#pragma unroll
    for (int i = 0; i < kPatches; ++i) {
      const float part = line.is_column ? static_cast<float>(by_column[i][place / kPatchSide][place % kPatchSide]) : by_row[i][place];
      largest = max_keeping_nan(largest, fabsf(part));
    }
    if (line.live) atomicMax(reinterpret_cast<uint32_t*>(line.maximum), __float_as_uint(largest));
  }
};

template <Family F, DType D>
struct RowsAndColumns : TileKernel<RowsAndColumns<F, D>, F, Kind::RowsAndColumns, D> {
  static constexpr int kMinBlocks = D == DType::F32 ? 2 : 3;

  static __device__ __forceinline__ void run(const TileParams& params) {
    __shared__ Divider dividers[2 * kTileSide];
    // Backwards, because LineMaxima leaves the end of the matrix in L2.
    const Tile<Float<D>> tile(params, gridDim.x - 1 - blockIdx.x);
    const auto line = tile.line();
    const float scale = dynamic_scale(line.live ? *line.maximum : 1, largest_of(params.out.dtype));
    if (line.live && (line.is_column ? tile.first_row : tile.first_col) == 0) {
      *element<float>(line.is_column ? params.column_scale : params.scale, line.index, 0) = scale;
    }
    dividers[threadIdx.x] = Divider(scale);
    __syncthreads();
    tile.write(params.out.dtype, [&](int row) { return dividers[kTileSide + row]; });
    tile.write_transposed([&](int col) { return dividers[col]; });
  }
};

}  // namespace hilt::cast
