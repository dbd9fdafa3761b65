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

inline bool has_regular_patches(const Op::Args& args, int side) {
  const auto regular = [&](const Matrix& matrix) { return matrix.rows == 0 || is_regular(matrix, side / kPatches); };
  return regular(args.in) && regular(args.out) && regular(args.out_transposed) && args.batch.keeps_alignment();
}

template <class T, int Side, Access A>
struct Tile {
  static constexpr int kPatch = Side / kPatches;
  using Values = Chunk<T, kPatch>;
  using Bytes = Chunk<uint8_t, kPatch>;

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
    Values::template load<A>(patch, in, element<T>(in, row(), col()), in.row_stride, regular,
                             [&](int i) { return i < live_rows ? live_cols : 0; });
  }

  // scaling(i) gives the function that scales the tile's row i.
  template <class Scaling>
  __device__ __forceinline__ void write(DType dtype, Scaling scaling) const {
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      if (i < live_rows)
        Floats(patch[i], scaling(down * kPatch + i)).to_fp8(dtype).template store<A>(args.out, row() + i, col());
    }
  }

  // Likewise for column i. The exclusive or spreads a column of chunks over the banks. Two calls need a barrier
  // between. Int8 allows that type as well as FP8.
  template <bool Int8 = false, class Scaling>
  __device__ __forceinline__ void write_transposed(Scaling scaling) const {
    __shared__ Bytes staged[Side][kPatches];
    const Matrix& out = args.out_transposed;
#pragma unroll
    for (int j = 0; j < kPatch; ++j) {
      const auto scaled = scaling(across * kPatch + j);
      const Floats<kPatch> column([&](int i) { return scaled(patch[i].value(j)); });
      staged[across * kPatch + j][down ^ across] = Int8 ? column.to_bytes(out.dtype) : column.to_fp8(out.dtype);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kPatch; ++i) {
      const int line = i * kPatches + down;
      const auto chunk = [&](int index) -> const Bytes& { return staged[line][index ^ line / kPatch]; };
      if (first_col + line >= out.rows) break;
      if constexpr (A == Access::Regular) {
        chunk(across).template store<A>(out, first_col + line, first_row + across * kPatch);
      } else {
        write_line(element<uint8_t>(out, first_col + line, first_row), min(out.cols - first_row, int64_t{Side}), chunk);
      }
    }
  }

 private:
  // The threads of a row of patches write `count` bytes that start anywhere: each an aligned chunk, and one of the
  // bytes before or after those.
  template <class Source>
  __device__ __forceinline__ void write_line(uint8_t* target, int count, Source source) const {
    constexpr int kWords = kPatch / 4;
    const int head = -reinterpret_cast<uintptr_t>(target) % kPatch;
    const Bytes own = source(across), next = source((across + 1) % kPatches);
    uint32_t words[2 * kWords];
#pragma unroll
    for (int i = 0; i < 2 * kWords; ++i) words[i] = (i < kWords ? own : next).words[i % kWords];
    drop_bytes<kPatch, 1>(words, head);
    Bytes aligned;
#pragma unroll
    for (int i = 0; i < kWords; ++i) aligned.words[i] = words[i];
    if (head + (across + 1) * kPatch <= count) reinterpret_cast<Bytes*>(target + head)[across] = aligned;
    const unsigned edge = across < head ? across : across + (max(count - head, 0) & -kPatch);
    if (edge < count) target[edge] = source(edge / kPatch)[edge % kPatch];
  }
};

template <template <Family, DType, int, Access> class Template, Family F, Kind K, DType D, int Side, Access A>
struct TileKernel : Kernel<F, K, D, K == Kind::Fp8Block2d ? 0 : Side> {
  using ForAny = Template<F, D, Side, Access::Any>;
  static constexpr int kMaxThreads = kTileThreads;
  static constexpr int kMinBlocks = D == DType::F32 ? 2 : A == Access::Regular ? 4 : 3;

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const TileParams params{args, static_cast<uint32_t>(tiles_along(args.in.cols, Side))};
    const int64_t tiles = tiles_along(args.in.rows, Side) * params.tiles_across;
    return launch_for<Template<F, D, Side, A>>(has_regular_patches(args, Side),
                                               {.blocks = tiles, .threads = kMaxThreads, .layers = args.batch.count},
                                               params, queue);
  }
};

// Writes `out`, or without one the transpose.
template <Family F, DType D, int Side = traits_of(Format::Fp8Block2d).block_rows, Access A = Access::Regular>
struct Fp8Block2d : TileKernel<Fp8Block2d, F, Kind::Fp8Block2d, D, Side, A> {
  static __device__ __forceinline__ void run(TileParams params) {
    params.skip(blockIdx.y);
    const Tile<Float<D>, Side, A> tile(params, blockIdx.x);
    const float scale = dynamic_scale(group_max(amax_of(tile.patch), kTileThreads), largest_of(DType::E4M3));
    if (threadIdx.x == 0) *element<float>(params.scale, tile.first_row / Side, tile.first_col / Side) = scale;
    const Divider divide(scale);
    if (params.out.rows > 0) {
      tile.write(DType::E4M3, [&](int) { return divide; });
    } else {
      tile.write_transposed([&](int) { return divide; });
    }
  }
};

template <Family F, DType D, int Side, Access A = Access::Regular>
struct SaturateTransposed : TileKernel<SaturateTransposed, F, Kind::SaturateTransposed, D, Side, A> {
  static __device__ __forceinline__ void run(TileParams params) {
    params.skip(blockIdx.y);
    const Tile<Float<D>, Side, A> tile(params, blockIdx.x);
    const Multiplier multiply{*params.static_scale};
    tile.write_transposed([&](int) { return multiply; });
  }
};

}  // namespace hilt::cast
