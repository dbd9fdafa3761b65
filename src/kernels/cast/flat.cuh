// Elementwise casts in which neighbouring threads take neighbouring elements of the output, whatever its width.
//
// They serve small problems and short or ragged rows, where chunks would be mostly edges. The output is dense,
// and offsets are 32-bit.
#pragma once

#include <cutlass/fast_math.h>

#include "kernels/cast/encoders.cuh"

namespace hilt::cast {

struct FlatParams : Op::Args {
  cutlass::FastDivmod by_cols;
  int size;
};

// This thread's elements. Those past the end repeat the last one, and are not stored.
class FlatShare {
 public:
  static constexpr int kThreads = 128, kDepth = 4;

  __device__ __forceinline__ explicit FlatShare(const FlatParams& params) {
    first_ = blockIdx.x * kThreads * kDepth + threadIdx.x;
    left_ = params.size - first_;
#pragma unroll
    for (int i = 0; i < kDepth; ++i) params.by_cols(row_[i], col_[i], min(first_ + i * kThreads, params.size - 1));
  }

  __device__ __forceinline__ int col(int i) const { return col_[i]; }

  // What element i stands beside in a matrix with 2^shift times fewer rows and columns.
  template <class T>
  __device__ __forceinline__ T& at(const Matrix& matrix, int i, int row_shift = 0, int col_shift = 0) const {
    const int row_stride = matrix.row_stride, col_stride = matrix.col_stride;
    return static_cast<T*>(matrix.data)[(row_[i] >> row_shift) * row_stride + (col_[i] >> col_shift) * col_stride];
  }

  template <class T, class Value>
  __device__ __forceinline__ void store(const Matrix& out, Value value) const {
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (i * kThreads < left_) static_cast<T*>(out.data)[first_ + i * kThreads] = value(i);
    }
  }

 private:
  int row_[kDepth], col_[kDepth], first_, left_;
};

template <class Self, Family F, Kind K, DType D>
struct FlatKernel : Kernel<F, K, D> {
  static constexpr int kMaxThreads = FlatShare::kThreads, kDepth = FlatShare::kDepth;

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const FlatParams params{args, cutlass::FastDivmod(args.out.cols), static_cast<int>(args.out.rows * args.out.cols)};
    const Grid grid{
        .blocks = ceil_div(params.size, kMaxThreads * kDepth), .threads = kMaxThreads, .layers = args.batch.count};
    return launch_kernel<Self>(grid, params, queue);
  }
};

// With a tensor scale to write, this is the static fp8_tensor quantizer, which divides.
template <Family F, DType D>
struct SaturateFlat : FlatKernel<SaturateFlat<F, D>, F, Kind::SaturateFlat, D> {
  static __device__ __forceinline__ void run(FlatParams params) {
    params.skip(blockIdx.y);
    const FlatShare share(params);
    prefetch_and_wait<1>(&share.at<Float<D>>(params.in, 0), 0, [](int) { return true; });
    const float given = *params.static_scale;
    Floats<FlatShare::kDepth> scaled([&](int i) -> float { return share.at<Float<D>>(params.in, i); });
    if (params.tensor_scale) {
      const Divider divide(checked_scale(given));
      publish_tensor_scale(params, checked_scale(given));
      for (float& value : scaled.values) value = divide.saturating(value);
    } else {
      for (float& value : scaled.values) value = Multiplier{given}(value);
    }
    const uint32_t bytes = scaled.to_fp8(params.out.dtype).words[0];
    share.store<uint8_t>(params.out, [&](int i) { return bytes >> 8 * i; });
  }
};

template <Family F, DType D>
struct DequantizeFlat : FlatKernel<DequantizeFlat<F, D>, F, Kind::DequantizeFlat, D> {
  static constexpr int kDepth = FlatShare::kDepth;

  static __device__ __forceinline__ void run(FlatParams params) {
    params.skip(blockIdx.y);
    const FlatShare share(params);
    const bool is_fp4 = params.in.dtype == DType::E2M1;
    const int row_shift = min(params.row_shift, 31), col_shift = min(params.col_shift, 31);
    release_next_kernel();
    wait_for_previous_kernel();

    uint32_t bytes[kDepth];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) bytes[i] = share.at<uint8_t>(params.in, i, 0, is_fp4);
    const float tensor_scale = params.tensor_scale ? *params.tensor_scale : 1;
    Floats<kDepth> scales([](int) { return 1; });
    if (params.scale.data && params.scale.dtype == DType::F32) {
      scales = Floats<kDepth>([&](int i) { return share.at<float>(params.scale, i, row_shift, col_shift); });
    } else if (params.scale.data) {
      uint32_t codes[kDepth];
#pragma unroll
      for (int i = 0; i < kDepth; ++i) codes[i] = share.at<uint8_t>(params.scale, i, row_shift, col_shift);
      scales = Floats<kDepth>([&](int i) { return decode_scale(codes[i], params.scale.dtype); });
    }
    const auto nibble = [&](int i) { return (bytes[i] >> (share.col(i) & 1) * 4 & 15) << 4 * i; };
    const Floats<kDepth> decoded =
        is_fp4 ? decode_e2m1(Chunk<uint8_t, 2>{static_cast<uint16_t>(nibble(0) | nibble(1) | nibble(2) | nibble(3))})
               : decode_bytes(Chunk<uint8_t, 4>{bytes[0] | bytes[1] << 8 | bytes[2] << 16 | bytes[3] << 24},
                              params.in.dtype);
    share.store<Float<D>>(params.out, [&](int i) { return decoded.values[i] * scales.values[i] * tensor_scale; });
  }
};

}  // namespace hilt::cast
