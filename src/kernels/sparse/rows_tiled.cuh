// A row product through shared memory. A block owns M rows of the table's order and N output channels, so it needs no
// atomics. It steps through the taps that any of its rows use, 128 bytes of input channels at a time, and each group of
// rows skips the taps that it lacks.
#pragma once

#include "kernels/sparse/row_epilogue.cuh"
#include "kernels/sparse/staging.cuh"

namespace hilt::sparse {

template <Family F, DType D, int M, int N, int Stages, int Blocks>
struct TiledRows {
  using Op = RowOp;
  static constexpr Family kFamily = F;
  static constexpr Tile kTraits{Method::Tiled, D, M, N, 0, Blocks};
  static constexpr int kMaxThreads = 2 * M, kMinBlocks = Blocks;

  using Math = TileMath<F, D, M, N, Depth::AlongLines, 0>;
  using Epilogue = RowEpilogue<D, Math::kCols, false>;
  using Stream = Ring<Stages, (M + N) * kLineBytes>;
  static constexpr int kSharedBytes = Stream::kBytes + N * sizeof(Affine<float>);
  static_assert(kSharedBytes <= max_shared_bytes(F));

  // A thread copies one chunk of four adjacent rows, which belong to the group that it multiplies.
  class Loader {
   public:
    __device__ __forceinline__ Loader(const Op::Args& args, int first_granule, int first_channel)
        : args_(args), first_granule_(first_granule), first_channel_(first_channel) {
      find_next_tap();
    }

    __device__ __forceinline__ uint32_t operator()(uint32_t stage) {
      const int depth = args_.features.cols * size_of(D);
      if (offset_ == 0) {
        if (next_.tap < 0) return 0;
        now_ = next_;
        find_next_tap();
      }
      const int chunk = threadIdx.x % 8, byte = offset_ + 16 * chunk;
      const bool full_depth = depth - offset_ > kLineBytes / 2;
      if (full_depth || chunk < 4) {
        if (now_.needed) copy_features(stage, byte, byte < depth);
        copy_weights(stage + M * kLineBytes, byte, byte < depth);
      }
      offset_ = offset_ + kLineBytes < depth ? offset_ + kLineBytes : 0;
      return kFilled | (now_.needed ? kNeeded : 0) | (full_depth ? kFullDepth : 0);
    }

   private:
    struct Tap {
      int tap;
      bool needed;
      int4 rows;
    };

    __device__ __forceinline__ int first_position() const { return first_granule_ * 32 + threadIdx.x / 8 * 4; }

    // Reads the masks of the next 32 taps, and asks for the neighbours that they name.
    __device__ __forceinline__ void read_masks() {
      const NeighbourTable& table = args_.table;
      const int granule = first_granule_ + lane_index(), own = threadIdx.x / 64;
      const uint32_t mask =
          lane_index() < M / 32 && granule < table.granules() ? table.granule_masks(word_)[granule] : 0;
      tile_taps_ = __reduce_or_sync(kAllLanes, mask);
      group_taps_ = own_taps_ = __shfl_sync(kAllLanes, mask, own);
      if constexpr (Math::kGroupRows == 64) group_taps_ |= __shfl_sync(kAllLanes, mask, own ^ 1);
      if (threadIdx.x % 64 < 32 && own_taps_ >> lane_index() & 1) {
        prefetch_to_l2(table.neighbours(32 * word_ + lane_index()) + (first_granule_ + own) * 32);
      }
    }

    __device__ __forceinline__ void find_next_tap() {
      while (!tile_taps_ && word_ + 1 < args_.table.words()) {
        ++word_;
        read_masks();
      }
      const int bit = pop_lowest(tile_taps_);
      next_ = {-1, false, {-1, -1, -1, -1}};
      if (bit < 0) return;
      next_.tap = 32 * word_ + bit;
      next_.needed = group_taps_ >> bit & 1;
      if (own_taps_ >> bit & 1)
        next_.rows = *reinterpret_cast<int4*>(args_.table.neighbours(next_.tap) + first_position());
    }

    __device__ __forceinline__ void copy_features(uint32_t tile, int byte, bool present) const {
      const Matrix& features = args_.features;
      const uint32_t row_bytes = features.row_stride * size_of(D), limit = present ? features.rows : 0;
      const int rows[] = {now_.rows.x, now_.rows.y, now_.rows.z, now_.rows.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint32_t row = rows[i];
        copy_chunk(tile + swizzled(threadIdx.x / 8 * 4 + i, threadIdx.x % 8),
                   static_cast<const char*>(features.data) + byte + uint64_t{row} * row_bytes, row < limit);
      }
    }

    // Channels past the last are left as they are: they reach only sums that are never stored.
    __device__ __forceinline__ void copy_weights(uint32_t tile, int byte, bool present) const {
      constexpr int kPass = kMaxThreads >= 512 && N % 64 == 0 ? 64 : kMaxThreads >= 256 ? 32 : kMaxThreads / 8;
      const Filter& filter = args_.filter;
      const int first = threadIdx.x / 8, channels = filter.outputs - first_channel_;
      if (first >= kPass) return;
      const char* from = static_cast<const char*>(filter.data) + byte +
                         ((first_channel_ + first) * filter.output_stride + now_.tap * filter.tap_stride) * size_of(D);
#pragma unroll
      for (int channel = 0; channel < N; channel += kPass, from += kPass * filter.output_stride * size_of(D)) {
        const int line = Epilogue::column_of(first) + Epilogue::column_of(channel);
        if (first + channel < channels) copy_chunk(tile + swizzled(line, threadIdx.x % 8), from, present);
      }
    }

    const Op::Args& args_;
    const int first_granule_, first_channel_;
    int word_ = -1, offset_ = 0;
    uint32_t tile_taps_ = 0, group_taps_ = 0, own_taps_ = 0;
    Tap now_, next_;
  };

  static __device__ __forceinline__ void run(const Op::Args& args) {
    const int column_tiles = ceil_div(int(args.out.cols), N);
    const int first_position = blockIdx.x / column_tiles * M, first_channel = blockIdx.x % column_tiles * N;
    auto* affines = reinterpret_cast<Affine<float>*>(dynamic_shared() + Stream::kBytes);
    wait_for_previous_kernel();

    Loader loader(args, first_position / 32, first_channel);
    Stream stream;
    stream.fill(loader);
    int rows[2 * Math::kBlocks];
#pragma unroll
    for (int i = 0; i < 2 * Math::kBlocks; ++i) {
      const int position = first_position + Math::first_row() + 8 * i + lane_index() / 4;
      rows[i] = position < args.table.rows ? args.table.order[position] : -1;
    }
    Epilogue::prepare(args, affines, first_channel, N, kMaxThreads);
    __syncthreads();
    Math math(args.tf32);
    stream.drain(math, loader);
    // Given math.sums itself, the compiler stores them to local memory after every product.
    float sums[Math::kBlocks][Math::kCols / 2];
#pragma unroll
    for (int block = 0; block < Math::kBlocks; ++block) {
#pragma unroll
      for (int i = 0; i < Math::kCols / 2; ++i) sums[block][i] = math.sums[block][i];
    }
    Epilogue::store(args, affines + Math::first_col(), first_channel + Math::first_col(), rows, sums);
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const int64_t blocks = ceil_div(args.table.rows, M) * ceil_div(args.out.cols, N);
    return launch_kernel<TiledRows>({blocks, kMaxThreads, kSharedBytes}, args, queue);
  }
};

}  // namespace hilt::sparse
