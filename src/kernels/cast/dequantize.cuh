// Each element times its scale and the tensor scale, in fp32, then rounded to the output type.
#pragma once

#include "kernels/cast/elements.cuh"

namespace hilt::cast {

template <Family F, DType D>
struct Dequantize : Kernel<F, Kind::Dequantize, D> {
  static constexpr int kMaxThreads = 256;
  static constexpr int kChunk = 16 / size_of(D), kDepth = 4;

  struct Params : StripParams {
    int row_shift, col_shift;  // From an element's coordinates to its scale's.
    int64_t scale_step;        // In bytes, from one chunk of a thread to its next.
  };

  template <class Scale>
  static __device__ __forceinline__ void load_scales(uint32_t (&bits)[kDepth], const char* first, int64_t step,
                                                     const Share& share) {
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (share.has(i)) bits[i] = *reinterpret_cast<const Scale*>(first + i * step);
    }
  }

  template <int PerByte>
  static __device__ __forceinline__ void convert(const Params& params, const Share& share) {
    using Bytes = Chunk<uint8_t, kChunk / PerByte>;
    constexpr int kShift = PerByte - 1;
    const Share packed{share.row, share.col >> kShift, share.step >> kShift, (share.span + kShift) >> kShift};
    const int64_t row = share.row >> params.row_shift, col = share.col >> params.col_shift;
    const bool narrow = params.scale.data && params.scale.dtype != DType::F32;
    const char* first = narrow ? element<char>(params.scale, row, col)
                               : reinterpret_cast<char*>(element<float>(params.scale, row, col));
    prefetch_and_wait<kDepth, uint8_t>(params.in, packed);

    Bytes held[kDepth];
    Bytes::load(held, params.in, packed);
    uint32_t scales[kDepth];
#pragma unroll
    for (uint32_t& bits : scales) bits = __float_as_uint(1);
    if (narrow) {
      load_scales<uint8_t>(scales, first, params.scale_step, share);
    } else if (params.scale.data) {
      load_scales<uint32_t>(scales, first, params.scale_step, share);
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
    params.in.dtype == DType::E2M1 ? convert<2>(params, share) : convert<1>(params, share);
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const auto [rows, cols] = std::pair(args.out.rows, args.out.cols);
    const auto shift = [](unsigned block) { return block == FormatTraits::kAll ? 63 : std::countr_zero(block); };
    const FormatTraits traits = traits_of(args.format);
    const int depth = std::max(Strips::depth_for(rows * cols / kChunk, kDepth, 2 * queue.multiprocessors), 2);
    const Strips strips(rows, cols, kChunk, depth, std::max(traits.block_cols / kChunk, 1));  // Steps are whole blocks.
    const int64_t blocks_a_step = int64_t{strips.width() * kChunk} >> shift(traits.block_cols);
    const Params params{{args, strips},
                        shift(traits.block_rows),
                        shift(traits.block_cols),
                        blocks_a_step * args.scale.col_stride * size_of(args.scale.dtype)};
    return launch_kernel<Dequantize>({strips.blocks(kMaxThreads), kMaxThreads}, params, queue);
  }

 private:
  static __device__ __forceinline__ auto decode(const Chunk<uint8_t, kChunk>& bytes, DType dtype) {
    return decode_bytes(bytes, dtype);
  }
  static __device__ __forceinline__ auto decode(const Chunk<uint8_t, kChunk / 2>& bytes, DType) {
    return decode_e2m1(bytes);
  }
};

}  // namespace hilt::cast
