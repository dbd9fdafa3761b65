// A pair product through shared memory. A block owns M x N of one tap's result and a share of that tap's pairs, whose
// rows it gathers Lines at a time. It writes partial sums, which Reduce adds in a fixed order, unless
// it has all the pairs.
#pragma once

#include "kernels/sparse/shares.cuh"
#include "kernels/sparse/staging.cuh"

namespace hilt::sparse {

template <Family F, DType D, int M, int N, int Lines, int Stages, int Blocks>
struct TiledPairs {
  using Op = PairOp;
  static constexpr Family kFamily = F;
  static constexpr Tile kTraits{Method::Tiled, D, M, N, 0, Blocks};
  static constexpr int kMaxThreads = 2 * M, kMinBlocks = Blocks;

  static constexpr int kPanelBytes = Lines * kLineBytes;
  static constexpr int kLeftBytes = ceil_div(M * size_of(D), kLineBytes) * kPanelBytes;
  using Math = TileMath<F, D, M, N, Depth::AcrossLines, Lines>;
  using Stream = Ring<Stages, kLeftBytes + ceil_div(N* size_of(D), kLineBytes) * kPanelBytes>;
  static_assert(Stream::kBytes <= max_shared_bytes(F));

  class Loader {
   public:
    __device__ __forceinline__ Loader(const Op::Args& args, const Assignment& work, int first_row, int first_col)
        : args_(args),
          list_(args.pairs.list(work.tap)),
          count_(work.pairs),
          step_(work.parts * Lines),
          first_row_(first_row),
          first_col_(first_col),
          next_(work.part * Lines) {
      read_pairs();
    }

    bool faulty = false;

    __device__ __forceinline__ uint32_t operator()(uint32_t stage) {
      if (next_ >= count_) return 0;
#pragma unroll
      for (int i = 0; i < kPasses; ++i) {
        const uint32_t row = pairs_[i].row, neighbour = pairs_[i].neighbour;
        const bool listed = next_ + line(i) < count_;
        const bool present = listed && row < uint32_t(args_.left.rows) && neighbour < uint32_t(args_.right.rows);
        faulty |= listed && !present;
        copy_line<M>(stage, line(i), args_.left, row, first_row_, present);
        copy_line<N>(stage + kLeftBytes, line(i), args_.right, neighbour, first_col_, present);
      }
      next_ += step_;
      read_pairs();
      return kFilled | kNeeded | kFullDepth;
    }

   private:
    static constexpr int kPasses = Lines * 8 / kMaxThreads;

    static __device__ __forceinline__ int line(int pass) { return threadIdx.x / 8 + pass * (kMaxThreads / 8); }

    __device__ __forceinline__ void read_pairs() {
#pragma unroll
      for (int i = 0; i < kPasses; ++i) {
        if (next_ + line(i) < count_) pairs_[i] = list_[next_ + line(i)];
      }
      const uint32_t later = next_ + 3 * step_ + 4 * threadIdx.x;
      if (threadIdx.x < Lines / 4 && later < count_) prefetch_to_l2(list_ + later);
    }

    // Channels past the last are left as they are: they reach only sums that are never stored.
    template <int Width>
    static __device__ __forceinline__ void copy_line(uint32_t tile, int line, const Matrix& matrix, uint32_t row,
                                                     int first, bool present) {
      const int chunk = threadIdx.x % 8, bytes = min(int(matrix.cols) - first, Width) * size_of(D);
      const char* from = static_cast<const char*>(matrix.data) + first * size_of(D) + 16 * chunk +
                         uint64_t{row} * uint32_t(matrix.row_stride * size_of(D));
#pragma unroll
      for (int byte = 0; byte < Width * size_of(D); byte += kLineBytes, tile += kPanelBytes) {
        if (byte + 16 * chunk < bytes) copy_chunk(tile + swizzled(line, chunk), from + byte, present);
      }
    }

    const Op::Args& args_;
    const PairLists::Pair* list_;
    const uint32_t count_, step_;
    const int first_row_, first_col_;
    uint32_t next_;
    PairLists::Pair pairs_[kPasses] = {};
  };

  // A lane has two of every eight columns, and its sums for them lie four apart.
  template <class T>
  static __device__ __forceinline__ void finish_row(const Op::Args& args, int row, int col, const float* sums,
                                                    float fault) {
    struct alignas(2 * sizeof(T)) Two {
      T first, second;
    } old[Math::kCols / 8] = {};
    Two* to = reinterpret_cast<Two*>(&element<T>(args.out, row, col));
    const int count = ceil_div(int(args.out.cols) - col, 8);
#pragma unroll
    for (int j = 0; j < Math::kCols / 8; ++j) {
      if (j < count && args.beta != 0) old[j] = to[4 * j];
    }
#pragma unroll
    for (int j = 0; j < Math::kCols / 8; ++j) {
      const auto result = [&](int i, T before) {
        return T(args.alpha * sums[4 * j + i] + args.beta * float(before) + fault);
      };
      if (j < count) to[4 * j] = {result(0, old[j].first), result(1, old[j].second)};
    }
  }

  static __device__ __forceinline__ void run(const Op::Args& args) {
    const int column_tiles = ceil_div(int(args.right.cols), N), tiles = ceil_div(int(args.left.cols), M) * column_tiles;
    const int slot = blockIdx.x / tiles, tile = blockIdx.x % tiles;
    const int first_row = tile / column_tiles * M, first_col = tile % column_tiles * N;
    wait_for_previous_kernel();
    const Assignment work = assign(args, slot, tile == 0 && threadIdx.x == 0);
    if (!work.parts) return;

    Loader loader(args, work, first_row, first_col);
    Stream stream;
    stream.fill(loader);
    Math math(args.tf32);
    stream.drain(math, loader);

    const float fault = __syncthreads_or(loader.faulty) ? NAN : 0;
    const int col = first_col + Math::first_col() + lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2 * Math::kBlocks; ++i) {
      const int row = first_row + Math::first_row() + 8 * i + lane_index() / 4;
      if (row >= args.left.cols) break;
      if (args.out.data) {
        const float* sums = math.sums[i / 2] + i % 2 * 2;
        if (args.out.dtype == DType::F32) {
          finish_row<float>(args, row, col, sums, fault);
        } else if constexpr (D != DType::F32) {
          finish_row<Float<D>>(args, row, col, sums, fault);
        }
        continue;
      }
      float* to = static_cast<float*>(args.partials) + (slot * args.left.cols + row) * args.stride + col;
#pragma unroll
      for (int j = 0; j < Math::kCols; j += 8) {
        const float* sums = math.sums[i / 2] + j / 2 + i % 2 * 2;
        if (col + j < args.right.cols) *reinterpret_cast<float2*>(to + j) = {sums[0] + fault, sums[1] + fault};
      }
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const int64_t blocks = args.slots * ceil_div(args.left.cols, M) * ceil_div(args.right.cols, N);
    return launch_kernel<TiledPairs>({blocks, kMaxThreads, Stream::kBytes}, args, queue);
  }
};

}  // namespace hilt::sparse
