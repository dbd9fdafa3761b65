// A row product for narrow 16-bit layers, where staging and barriers would cost more than the arithmetic. A warp owns
// one granule and reads features and weights straight into mma.sync's registers; the weights stay in L1.
//
// The order of a sum's terms is free, so a lane reads adjacent channels of both operands with one wide load.
#pragma once

#include "kernels/sparse/mma.cuh"
#include "kernels/sparse/row_epilogue.cuh"

namespace hilt::sparse {

// Batch taps are in flight at once.
template <DType D, int Channels, int N, int Batch, int Blocks>
struct DirectRows {
  using Op = RowOp;
  static constexpr Family kFamily = Family::Sm80;
  static constexpr int kMaxThreads = 128, kMinBlocks = Blocks;
  static constexpr Tile kTraits{Method::Direct, D, kMaxThreads, N, Channels, Blocks};

  using Epilogue = RowEpilogue<D, N, true>;
  static constexpr bool kEarlyWeights = Channels * N <= 512;  // They have registers to wait in beside the features.
  using Piece = std::conditional_t<Channels == 16, uint2, uint4>;

  // One lane's quarter of a row.
  union Quarter {
    Piece pieces[Channels / 2 / sizeof(Piece)];
    uint32_t words[Channels / 8];
  };

  static __device__ __forceinline__ Quarter load(const char* row, int depth, bool present) {
    Quarter quarter{};
#pragma unroll
    for (int i = 0; i < sizeof(Quarter) / sizeof(Piece); ++i) {
      const int byte = (4 * i + lane_index() % 4) * sizeof(Piece);
      if (present && byte < depth) quarter.pieces[i] = __ldg(reinterpret_cast<const Piece*>(row + byte));
    }
    return quarter;
  }

  using Weights = Quarter[N / 8];

  static __device__ __forceinline__ void load_weights(const Filter& filter, int tap, int first_channel, Weights& to) {
    const int first = first_channel + Epilogue::channel_of(lane_index() / 4), row_bytes = 2 * filter.output_stride;
    const char* weights =
        static_cast<const char*>(filter.data) + int64_t{first} * row_bytes + 2 * tap * int(filter.inputs);
#pragma unroll
    for (int j = 0; j < N / 8; ++j) {
      const int channel = Epilogue::channel_of(8 * j);
      to[j] = load(weights + int64_t{channel} * row_bytes, 2 * int(filter.inputs),
                   tap >= 0 && first + channel < int(filter.outputs));
    }
  }

  // A lane's four rows are adjacent in the table: the upper and lower row of each block.
  static __device__ __forceinline__ void multiply(const Quarter (&rows)[4], const Weights& weights,
                                                  float (&sums)[2][N / 2]) {
#pragma unroll
    for (int k = 0; k < Channels / 8; k += 2) {
#pragma unroll
      for (int j = 0; j < N / 8; ++j) {
#pragma unroll
        for (int block = 0; block < 2; ++block) {
          const uint32_t *upper = rows[2 * block].words + k, *lower = rows[2 * block + 1].words + k;
          mma<D>(sums[block] + 4 * j, {upper[0], lower[0], upper[1], lower[1]}, weights[j].words[k],
                 weights[j].words[k + 1]);
        }
      }
    }
  }

  static __device__ __forceinline__ void sum_word(const Op::Args& args, int word, int position, int first_channel,
                                                  float (&sums)[2][N / 2]) {
    const Matrix& features = args.features;
    const uint32_t row_bytes = 2 * features.row_stride, limit = features.rows;
    uint32_t bits = __ldg(args.table.granule_masks(word) + position / 32);
    int next_taps[Batch];
    uint4 neighbours[Batch];
    const auto read_neighbours = [&] {
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        const int bit = pop_lowest(bits);
        next_taps[i] = bit < 0 ? -1 : 32 * word + bit;
        neighbours[i] = {~0u, ~0u, ~0u, ~0u};
        if (bit >= 0)
          neighbours[i] = __ldcs(reinterpret_cast<const uint4*>(args.table.neighbours(next_taps[i]) + position));
      }
    };
    if (bits >> lane_index() & 1) prefetch_to_l2(args.table.neighbours(32 * word + lane_index()) + position);
    read_neighbours();
    while (next_taps[0] >= 0) {
      int taps[Batch];
      Quarter rows[Batch][4];
      Weights weights[Batch];
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        taps[i] = next_taps[i];
        if (kEarlyWeights) load_weights(args.filter, taps[i], first_channel, weights[i]);
        const uint32_t from[] = {neighbours[i].x, neighbours[i].y, neighbours[i].z, neighbours[i].w};
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          rows[i][j] = load(static_cast<const char*>(features.data) + uint64_t{from[j]} * row_bytes,
                            2 * int(features.cols), from[j] < limit);
        }
      }
      read_neighbours();
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        if (taps[i] < 0) break;
        if (!kEarlyWeights) load_weights(args.filter, taps[i], first_channel, weights[i]);
        multiply(rows[i], weights[i], sums);
      }
    }
  }

  static __device__ __forceinline__ void run(const Op::Args& args) {
    __shared__ __align__(16) Affine<float> affines[N];
    const NeighbourTable& table = args.table;
    const int column_tiles = ceil_div(int(args.out.cols), N), first_channel = blockIdx.x % column_tiles * N;
    const int position = blockIdx.x / column_tiles * kMaxThreads + threadIdx.x / 4 * 4;
    int rows[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) rows[i] = position + i < table.rows ? __ldg(table.order + position + i) : -1;
    Epilogue::prepare(args, affines, first_channel, N, kMaxThreads);

    float sums[2][N / 2] = {};
    for (int word = 0; word < table.words() && position < table.stride(); ++word)
      sum_word(args, word, position, first_channel, sums);
    __syncthreads();
    Epilogue::store(args, affines, first_channel, rows, sums);
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const int64_t blocks = ceil_div(args.table.rows, kMaxThreads) * ceil_div(args.out.cols, N);
    return launch_kernel<DirectRows>({blocks, kMaxThreads}, args, queue);
  }
};

}  // namespace hilt::sparse
