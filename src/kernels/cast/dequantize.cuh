// Each element times its scale and the tensor scale, in fp32, then rounded to the output type.
#pragma once

#include "kernels/cast/elements.cuh"

namespace hilt::cast {

struct DequantizeParams : StripParams {
  int64_t scale_step;  // In bytes, from one chunk of a thread to its next.
};

template <Family F, DType D, Access A = Access::Regular>
struct Dequantize : Kernel<F, Kind::Dequantize, D> {
  using ForAny = Dequantize<F, D, Access::Any>;
  using Params = DequantizeParams;
  static constexpr int kMaxThreads = 256;
  static constexpr int kChunk = 16 / size_of(D), kDepth = 4;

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
    prefetch_and_wait<kDepth, uint8_t, A>(params.in, packed);

    Bytes held[kDepth];
    Bytes::template load<A>(held, params.in, packed);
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
      chunk.template store<A>(params.out, share.row, share.col_of(i));
    }
  }

  static __device__ __forceinline__ void run(Params params) {
    params.skip(blockIdx.y);
    const Share share = params.strips.share(blockIdx.x);
    params.in.dtype == DType::E2M1 ? convert<2>(params, share) : convert<1>(params, share);
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const auto [rows, cols] = std::pair(args.out.rows, args.out.cols);
    const FormatTraits traits = traits_of(args.format);
    // Steps are whole blocks, unless a row has only one.
    const int lanes = cols > traits.block_cols ? std::max(traits.block_cols / kChunk, 1) : 1;
    const bool single = is_column_major(args.in) && lanes > 4;
    const int depth = std::max(Strips::depth_for(rows * cols / kChunk, kDepth, 2 * queue.multiprocessors), 2);
    const Strips strips = strips_of(args.in, cols, kChunk, single ? 1 : depth, single ? 1 : lanes);
    const int64_t blocks_a_step = int64_t{strips.width() * kChunk} >> args.col_shift;
    const Params params{{args, strips}, blocks_a_step * args.scale.col_stride * size_of(args.scale.dtype)};
    const bool regular = is_regular(args.in, kChunk / traits.values_per_byte()) && is_regular(args.out, kChunk) &&
                         args.batch.keeps_alignment();
    return launch_for<Dequantize>(
        regular, {.blocks = strips.blocks(kMaxThreads), .threads = kMaxThreads, .layers = args.batch.count}, params,
        queue);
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
