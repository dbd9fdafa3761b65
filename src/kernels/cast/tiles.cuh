// The casts that need columns as well as rows. A block holds a square tile in registers, a square patch to a thread.
//
// A thread encodes its own columns for a transposed output, so only whole chunks cross shared memory.
#pragma once

#include "kernels/cast/scaling.cuh"

namespace hilt::cast {

constexpr int kPatches = 16;  // Along each side of a tile.
constexpr int kTileThreads = kPatches * kPatches;

// An empty matrix still has tiles, which write the scales of its empty lines.
constexpr int64_t tiles_along(int64_t extent, int side) { return std::max<int64_t>(ceil_div(extent, side), 1); }

struct TileParams : Op::Args {
  uint32_t tiles_across;
};

template <class T, int Side>
struct Tile {
  static constexpr int kPatch = Side / kPatches;
  using Values = Chunk<T, kPatch>;

  const Op::Args& args;
  const int down = threadIdx.x / kPatches, across = threadIdx.x % kPatches;  // This thread's patch.
  int64_t first_row, first_col;
  int live_rows, live_cols;  // Of the patch, inside the matrix.
  Values patch[kPatch];

  // Waits for the kernel before, and loads a tile. They are counted along the rows.
  __device__ __forceinline__ Tile(const TileParams& params, uint32_t index)
      : args(params),
        first_row(int64_t{index / params.tiles_across} * Side),
        first_col(int64_t{index % params.tiles_across} * Side),
        live_cols(Values::within(args.in.cols - col())) {
    const int i = across % kPatch;  // Between them, neighbouring threads touch every line of memory in their rows.
    prefetch_and_wait<1>(element<T>(args.in, row() + i, col()), 0,
                         [&](int) { return row() + i < args.in.rows && live_cols > 0; });
    load();
  }

  __device__ __forceinline__ int64_t row() const { return first_row + down * kPatch; }
  __device__ __forceinline__ int64_t col() const { return first_col + across * kPatch; }

  // Follows any change to first_row.
  __device__ __forceinline__ void load() {
    const Matrix& in = args.in;
    const bool regular = live_cols % kPatch == 0 && in.row_stride * sizeof(T) % alignof(Values) == 0;
    live_rows = Values::within(in.rows - row());
    Values::load(patch, element<T>(in, row(), col()), in.row_stride, in.col_stride, regular,
                 [&](int i) { return i < live_rows ? live_cols : 0; });
  }

  // scaling(i) gives the function that scales the tile's row i.
  template <class Scaling>
  __device__ __forceinline__ void write(DType dtype, Scaling scaling) const {
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      if (i < live_rows) Floats(patch[i], scaling(down * kPatch + i)).to_fp8(dtype).store(args.out, row() + i, col());
    }
  }

  // Likewise for column i. The exclusive or spreads a column of chunks over the banks. Two calls need a barrier
  // between.
  template <class Scaling>
  __device__ __forceinline__ void write_transposed(Scaling scaling) const {
    __shared__ Chunk<uint8_t, kPatch> staged[Side][kPatches];
    const Matrix& out = args.out_transposed;
#pragma unroll
    for (int j = 0; j < kPatch; ++j) {
      const auto scaled = scaling(across * kPatch + j);
      const Floats<kPatch> column([&](int i) { return scaled(patch[i].value(j)); });
      staged[across * kPatch + j][down ^ across] = column.to_fp8(out.dtype);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      const int line = i * kPatches + down;
      const auto bytes = staged[line][across ^ line / kPatch];
      if (first_col + line < out.rows) bytes.store(out, first_col + line, first_row + across * kPatch);
    }
  }
};

// Base is the Kernel that names Self.
template <class Self, class Base, int Side>
struct TileKernel : Base {
  static constexpr int kMaxThreads = kTileThreads;
  static constexpr int kMinBlocks = Base::kTraits.dtype == DType::F32 ? 2 : 4;

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const TileParams params{args, static_cast<uint32_t>(tiles_along(args.in.cols, Side))};
    return launch_kernel<Self>({tiles_along(args.in.rows, Side) * params.tiles_across, kMaxThreads}, params, queue);
  }
};

template <Family F, DType D, int Side = traits_of(Format::Fp8Block2d).block_rows>
struct Fp8Block2d : TileKernel<Fp8Block2d<F, D>, Kernel<F, Kind::Fp8Block2d, D>, Side> {
  static __device__ __forceinline__ void run(const TileParams& params) {
    const Tile<Float<D>, Side> tile(params, blockIdx.x);
    const float scale = dynamic_scale(group_max(amax_of(tile.patch), kTileThreads), largest_of(DType::E4M3));
    if (threadIdx.x == 0) *element<float>(params.scale, tile.first_row / Side, tile.first_col / Side) = scale;
    const Divider divide(scale);
    tile.write(DType::E4M3, [&](int) { return divide; });
  }
};

template <Family F, DType D, int Side>
struct SaturateTransposed
    : TileKernel<SaturateTransposed<F, D, Side>, Kernel<F, Kind::SaturateTransposed, D, Side>, Side> {
  static __device__ __forceinline__ void run(const TileParams& params) {
    const Tile<Float<D>, Side> tile(params, blockIdx.x);
    const Multiplier multiply{*params.static_scale};
    tile.write_transposed([&](int) { return multiply; });
  }
};

}  // namespace hilt::cast
