// FP8 scaled by row, and its transpose scaled by column, from one input.
//
// In general that takes ClearMaxima, LineMaxima and RowsAndColumns, in order; a maximum does not depend on the order
// of its atomics. With few rows, FewRowsAndColumns does it in one launch, in which no block depends on another.
// An `out` without rows asks for the transpose alone, which may then be int8.
// Columns of the transpose past the input's last row get zeros.
#pragma once

#include "kernels/cast/rows.cuh"
#include "kernels/cast/tiles.cuh"

namespace hilt::cast {

// The first threads of a block also stand for its tile's lines: the columns, then the rows.
template <int Side>
struct Line {
  const int place = threadIdx.x % Side;
  const bool is_column = threadIdx.x < Side;
  const Op::Args& args;
  int64_t index;
  bool live;

  template <class T, Access A>
  __device__ __forceinline__ explicit Line(const Tile<T, Side, A>& tile)
      : args(tile.args),
        index((is_column ? tile.first_col : tile.first_row) + place),
        live(threadIdx.x < 2 * Side && index < (is_column ? args.in.cols : args.in.rows)) {}

  __device__ __forceinline__ float& maximum() const { return args.maxima[(is_column ? 0 : args.in.cols) + index]; }
  __device__ __forceinline__ float& scale() const {
    return *element<float>(is_column ? args.column_scale : args.scale, index, 0);
  }
};

// Collects the largest magnitude in each column of one or more tiles.
template <class T, int Side>
class ColumnMaxima {
 public:
  template <Access A>
  __device__ __forceinline__ void add(const Tile<T, Side, A>& tile) {
#pragma unroll
    for (const Values& row : tile.patch) {
#pragma unroll
      for (int j = 0; j < sizeof(Values) / 4; ++j) own_.words[j] = larger_magnitudes<T>(own_.words[j], row.words[j]);
    }
  }

  // The whole block calls this, once, and meets at a barrier. Each of the first Side threads gets its column's.
  __device__ __forceinline__ float combine() const {
    __shared__ Values all[kTileThreads];
    all[threadIdx.x] = own_;
    __syncthreads();
    float largest = 0;
    if (threadIdx.x < Side) {
      const T* column = &all[0][0] + threadIdx.x;
#pragma unroll
      for (int i = 0; i < kPatches; ++i)
        largest = max_keeping_nan(largest, fabsf(static_cast<float>(column[i * Side])));
    }
    return largest;
  }

 private:
  using Values = Chunk<T, Side / kPatches>;
  Values own_{};
};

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

template <Family F, DType D, int Side, Access A = Access::Regular>
struct LineMaxima : TileKernel<LineMaxima, F, Kind::LineMaxima, D, Side, A> {
  static __device__ __forceinline__ void run(const TileParams& params) {
    constexpr int kPatch = Side / kPatches;
    __shared__ float by_row[kPatches][Side + 1];
    const Tile<Float<D>, Side, A> tile(params, blockIdx.x);
#pragma unroll
    for (int i = 0; i < kPatch; ++i) by_row[tile.across][tile.down * kPatch + i] = tile.patch[i].amax();
    ColumnMaxima<Float<D>, Side> columns;
    columns.add(tile);
    float largest = columns.combine();

    const Line line(tile);
    if (!line.live) return;
    if (!line.is_column) {
#pragma unroll
      for (int i = 0; i < kPatches; ++i) largest = max_keeping_nan(largest, by_row[i][line.place]);
    }
    atomicMax(reinterpret_cast<uint32_t*>(&line.maximum()), __float_as_uint(largest));
  }
};

template <Family F, DType D, int Side, Access A = Access::Regular>
struct RowsAndColumns : TileKernel<RowsAndColumns, F, Kind::RowsAndColumns, D, Side, A> {
  static constexpr int kMinBlocks = D == DType::F32 ? 2 : 3;

  static __device__ __forceinline__ void run(const TileParams& params) {
    __shared__ Divider dividers[2 * Side];
    // Backwards, because LineMaxima leaves the end of the matrix in L2.
    const Tile<Float<D>, Side, A> tile(params, gridDim.x - 1 - blockIdx.x);
    const Line line(tile);
    const bool writes_rows = params.out.rows > 0;
    if (threadIdx.x < 2 * Side) {
      const float scale = dynamic_scale(line.live ? line.maximum() : 1, largest_of(params.out.dtype));
      const bool first = line.is_column ? tile.first_row == 0 : tile.first_col == 0 && writes_rows;
      if (line.live && first) line.scale() = scale;
      dividers[threadIdx.x] = Divider(scale);
    }
    __syncthreads();
    if (writes_rows) tile.write(params.out.dtype, [&](int row) { return dividers[Side + row]; });
    tile.template write_transposed<true>([&](int col) { return dividers[col]; });
  }
};

struct FewRowsParams : TileParams {
  Strips strips;
  uint32_t row_blocks;
};

// The first blocks quantize rows. Each of the others walks down a panel of columns for their maxima, and back up.
template <Family F, DType D, Access A = Access::Regular>
struct FewRowsAndColumns : Kernel<F, Kind::FewRowsAndColumns, D> {
  using ForAny = FewRowsAndColumns<F, D, Access::Any>;
  using Params = FewRowsParams;
  using Rows = QuantizeRows<F, D, A>;
  static constexpr int kMaxThreads = kTileThreads;
  static constexpr int kSide = kSmallTile;

  static __device__ __forceinline__ void run(const Params& params) {
    if (blockIdx.x < params.row_blocks) return Rows::quantize(params, params.strips);
    __shared__ Divider dividers[kSide];
    Tile<Float<D>, kSide, A> tile(params, blockIdx.x - params.row_blocks);
    ColumnMaxima<Float<D>, kSide> columns;
    for (columns.add(tile); tile.first_row + kSide < params.in.rows; columns.add(tile)) {
      tile.first_row += kSide;
      tile.load();
    }
    const float largest = columns.combine();
    if (const Line line(tile); line.is_column) {
      const float scale = dynamic_scale(largest, largest_of(params.out.dtype));
      if (line.live) line.scale() = scale;
      dividers[line.place] = Divider(scale);
    }
    while (true) {
      __syncthreads();
      tile.template write_transposed<true>([&](int col) { return dividers[col]; });
      if ((tile.first_row -= kSide) < 0) break;
      tile.load();
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const Strips strips(args.in.rows, args.in.cols, Rows::kChunk, Rows::kDepth, 1, kMaxThreads);
    const uint32_t row_blocks = ceil_div(args.out.rows * strips.width(), kMaxThreads);
    const Params params{{args, static_cast<uint32_t>(tiles_along(args.in.cols, kSide))}, strips, row_blocks};
    const bool regular =
        has_regular_patches(args, kSide) && is_regular(args.in, Rows::kChunk) && is_regular(args.out, Rows::kChunk);
    return launch_for<FewRowsAndColumns>(regular, {row_blocks + params.tiles_across, kMaxThreads}, params, queue);
  }
};

}  // namespace hilt::cast
