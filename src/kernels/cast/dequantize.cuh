// Each element times its scale and the tensor scale, in fp32, then rounded to the output type.
#pragma once

#include "kernels/cast/elements.cuh"

namespace hilt::cast {

template <Family F, DType D, int kDepth = 4>
struct Dequantize : Kernel<F, Kind::Dequantize, D> {
  static constexpr int kMaxThreads = 128;
  static constexpr int kChunk = 16 / size_of(D);

  struct Params : StripParams {
    int row_shift, col_shift;  // From an element's coordinates to its scale's.
  };

  template <class Scale>
  static __device__ __forceinline__ void load_scales(uint32_t (&bits)[kDepth], const Params& params, const Share& share) {
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const int64_t row = share.row >> params.row_shift, col = share.col_of(i) >> params.col_shift;
      if (share.has(i)) bits[i] = *element<Scale>(params.scale, row, col);
    }
  }

  template <int PerByte>
  static __device__ __forceinline__ void convert(const Params& params, const Share& share) {
    using Bytes = Chunk<uint8_t, kChunk / PerByte>;
    Bytes held[kDepth];
    Bytes::load(held, params.in, {share.row, share.col / PerByte, share.step / PerByte, ceil_div(share.span, PerByte)});
    const bool narrow = params.scale.data && params.scale.dtype != DType::F32;
    uint32_t scales[kDepth];
#pragma unroll
    for (uint32_t& bits : scales) bits = __float_as_uint(1);
    if (narrow) {
      load_scales<uint8_t>(scales, params, share);
    } else if (params.scale.data) {
      load_scales<uint32_t>(scales, params, share);
    }
    const float tensor_scale = PerByte == 2 && params.tensor_scale ? *params.tensor_scale : 1;
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (!share.has(i)) break;
      const float scale = narrow ? decode_scale(scales[i], params.scale.dtype) : __uint_as_float(scales[i]);
      const auto decoded = decode(held[i], params.in.dtype);
      const auto restored = [&](int j) { return decoded.values[j] * scale * tensor_scale; };
      Chunk<Float<D>, kChunk> chunk;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if constexpr (D == DType::F32) {
          chunk.words[j] = __float_as_uint(restored(j));
        } else {
          chunk.words[j] = make_pair<Float<D>>(restored(2 * j), restored(2 * j + 1));
        }
      }
      chunk.store(params.out, share.row, share.col_of(i));
    }
  }

  static __device__ __forceinline__ void run(const Params& params) {
    const Share share = params.strips.share(blockIdx.x);
    release_next_kernel();
    wait_for_previous_kernel();
    params.in.dtype == DType::E2M1 ? convert<2>(params, share) : convert<1>(params, share);
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const auto [rows, cols] = std::pair(args.out.rows, args.out.cols);
    const auto shift = [](unsigned block) { return block == FormatTraits::kAll ? 63 : std::countr_zero(block); };
    const FormatTraits traits = traits_of(args.format);
    int depth = Strips::depth_for(rows * cols / kChunk, kDepth, queue.multiprocessors);
    if (args.tune[0]) depth = args.tune[0];  // TUNE
    const Strips strips(rows, cols, kChunk, depth);
    const Params params{{args, strips}, shift(traits.block_rows), shift(traits.block_cols)};
    return launch_kernel<Dequantize>({strips.blocks(kMaxThreads), kMaxThreads}, params, queue);
  }

 private:
  static __device__ __forceinline__ auto decode(const Chunk<uint8_t, kChunk>& bytes, DType dtype) {
    return decode_bytes(bytes, dtype);
  }
  static __device__ __forceinline__ auto decode(const Chunk<uint8_t, kChunk / 2>& bytes, DType) { return decode_e2m1(bytes); }
};

}  // namespace hilt::cast
