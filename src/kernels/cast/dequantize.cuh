// FP8 times its scale, in fp32, then rounded once to the output type.
#pragma once

#include "kernels/cast/chunk.cuh"
#include "kernels/common/fp8.cuh"

namespace hilt::cast {

template <Family F, DType D>
struct Dequantize : Kernel<F, Kind::Dequantize, D> {
  static constexpr int kMaxThreads = Sweep::kThreads;

  static __device__ __forceinline__ void run(const Op::Args& args) {
    release_next_kernel();
    wait_for_previous_kernel();
    Sweep::batch<uint8_t>(args.in, blockIdx.x, [&](const Chunk<uint8_t>& bytes, int64_t row, int64_t col) {
      const float scale = args.scale[row * args.scale_stride];
      float values[kChunk];
      with_fp8_type(args.in.dtype, [&](auto fp8) {
        fp8.decode(bytes.words[0].x, values);
        fp8.decode(bytes.words[0].y, values + 4);
      });
      Chunk<Float<D>> chunk;
#pragma unroll
      for (int i = 0; i < kChunk; ++i) chunk[i] = static_cast<Float<D>>(values[i] * scale);
      chunk.store(args.out, row, col);
    });
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    return launch_kernel<Dequantize>({Sweep::batches(args.in), kMaxThreads}, args, queue);
  }
};

}  // namespace hilt::cast
