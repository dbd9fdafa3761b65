// A transposing saturated cast that moves single elements, for small or thin matrices whose rows are not whole chunks.
//
// A warp reads along a row and writes along a column, and a tile of bytes crosses shared memory between the two.
#pragma once

#include "kernels/cast/scaling.cuh"

namespace hilt::cast {

template <Family F, DType D>
struct SaturateRaggedTransposed : Kernel<F, Kind::SaturateRaggedTransposed, D> {
  static constexpr int kMaxThreads = 128, kMinBlocks = 12;
  static constexpr int kSide = 32, kDepth = kSide * kSide / kMaxThreads;
  using T = Float<D>;

  struct Params : Op::Args {
    uint32_t tiles;  // Along the shorter side, which comes first so that neighbouring tiles meet in L2.
  };

  static __device__ __forceinline__ void run(Params params) {
    __shared__ uint32_t staged[kSide][kSide / 4 + 1];
    params.skip(blockIdx.y);
    const Matrix &in = params.in, &out = params.out_transposed;
    const int64_t minor = blockIdx.x % params.tiles * kSide, major = int64_t{blockIdx.x / params.tiles} * kSide;
    const int64_t row = in.rows < in.cols ? minor : major, col = in.rows < in.cols ? major : minor;
    const int rows = min(in.rows - row, int64_t{kSide}), cols = min(in.cols - col, int64_t{kSide});
    const int lane = threadIdx.x % 32, first = threadIdx.x / 32 * kDepth;
    const T* source = element<T>(in, row + first, col + lane);
    const int reads = lane < cols ? rows - first : 0, writes = lane < rows ? cols - first : 0;
    release_next_kernel();
    wait_for_previous_kernel();

    const auto column = Chunk<T, kDepth>::load_elements(source, in.row_stride, [&](int i) { return i < reads; });
    const auto bytes = Floats(column, Multiplier{*params.static_scale}).to_fp8(out.dtype);
#pragma unroll
    for (int i = 0; i < kDepth / 4; ++i) staged[lane][first / 4 + i] = bytes.words[i];
    __syncthreads();
    uint8_t* target = static_cast<uint8_t*>(out.data) + (col + first) * out.row_stride + row + lane;
#pragma unroll
    for (int i = 0; i < kDepth; ++i, target += out.row_stride) {
      if (i < writes) *target = reinterpret_cast<const uint8_t*>(staged[first + i])[lane];
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const int64_t down = ceil_div(args.in.rows, kSide), across = ceil_div(args.in.cols, kSide);
    const Grid grid{.blocks = down * across, .threads = kMaxThreads, .layers = args.batch.count};
    return launch_kernel<SaturateRaggedTransposed>(grid, Params{args, static_cast<uint32_t>(std::min(down, across))},
                                                   queue);
  }
};

}  // namespace hilt::cast
