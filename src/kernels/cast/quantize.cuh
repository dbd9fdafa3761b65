// Floats to FP8, with one scale for each row or one for the whole matrix.
//
// QuantizeRows keeps a row in registers between finding its maximum and encoding it; only the part of a row past
// 32768 elements is read twice. QuantizeTensor follows an Amax launch, or takes a static scale.
#pragma once

#include <bit>
#include <cfloat>

#include "kernels/cast/chunk.cuh"
#include "kernels/common/fp8.cuh"

namespace hilt::cast {

// Divides many values by one scale, rounding as IEEE division does, without its slow path for zeros and denormals.
// An infinite value, or a scale that is not finite, gives NaN, so that saturation cannot hide it.
class Divider {
 public:
  __device__ explicit Divider(float scale) {
    shift_ = isfinite(scale) ? __uint_as_float(0x7f800000 - (__float_as_uint(scale) & 0x7f800000)) : NAN;
    divisor_ = scale * shift_;
    reciprocal_ = __frcp_rn(divisor_);
  }

  __device__ __forceinline__ float operator()(float value) const {
    constexpr float kSaturated = 1 << 20;
    const float dividend = fmaf(value, 0.f, fminf(fmaxf(value * shift_, -kSaturated), kSaturated));
    const float estimate = dividend * reciprocal_;
    return fmaf(-fmaf(estimate, divisor_, -dividend), reciprocal_, estimate);
  }

 private:
  float shift_;  // The power of two that brings the scale into [2, 4).
  float divisor_;
  float reciprocal_;
};

__device__ __forceinline__ float dynamic_scale(float amax, DType dtype) {
  const float largest = dtype == DType::E4M3 ? Fp8<DType::E4M3>::kMax : Fp8<DType::E5M2>::kMax;
  return max_keeping_nan(amax / largest, FLT_MIN);
}

template <class T>
__device__ __forceinline__ void encode(const Chunk<T>& chunk, const Divider& divide, const Matrix& out, int64_t row,
                                       int64_t col) {
  float values[kChunk];
#pragma unroll
  for (int i = 0; i < kChunk; ++i) values[i] = divide(static_cast<float>(chunk[i]));
  Chunk<uint8_t> bytes;
  with_fp8_type(out.dtype, [&](auto fp8) {
    bytes.words[0] = {fp8.encode(values[0], values[1]) | fp8.encode(values[2], values[3]) << 16,
                      fp8.encode(values[4], values[5]) | fp8.encode(values[6], values[7]) << 16};
  });
  bytes.store(out, row, col);
}

template <Family F, DType D>
struct QuantizeRows : Kernel<F, Kind::QuantizeRows, D> {
  static constexpr int kMaxThreads = 1024;
  static constexpr int kHeld = 4;
  using Values = Chunk<Float<D>>;

  struct Params : Op::Args {
    int width_log2;  // Of the number of threads that share a row.
  };

  static __device__ __forceinline__ void run(const Params& params) {
    const Matrix& in = params.in;
    const int width = 1 << params.width_log2, step = width * kChunk;
    const int64_t row = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) >> params.width_log2;
    const int64_t first = row < in.rows ? (threadIdx.x & (width - 1)) * kChunk : in.cols;
    release_next_kernel();
    wait_for_previous_kernel();

    Values held[kHeld];
#pragma unroll
    for (int i = 0; i < kHeld; ++i) held[i] = Values::load(in, row, first + i * step);
    float largest = 0;
#pragma unroll
    for (const Values& chunk : held) largest = max_keeping_nan(largest, chunk.amax());
#pragma unroll 1
    for (int64_t col = first + kHeld * step; col < in.cols; col += step) {
      largest = max_keeping_nan(largest, Values::load(in, row, col).amax());
    }

    const float scale = dynamic_scale(group_max(largest, width), params.out.dtype);
    if (row < in.rows && first == 0) params.scale[row * params.scale_stride] = scale;
    const Divider divide(scale);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (first + i * step < in.cols) encode(held[i], divide, params.out, row, first + i * step);
    }
#pragma unroll 1
    for (int64_t col = first + kHeld * step; col < in.cols; col += step) {
      encode(Values::load(in, row, col), divide, params.out, row, col);
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    // With few rows the time is one row's latency, so more threads share each.
    const int per_thread = args.in.rows > queue.multiprocessors ? kHeld : 2;
    const auto wanted = std::clamp<int64_t>(ceil_div(args.in.cols, kChunk * per_thread), 1, kMaxThreads);
    const int width_log2 = std::bit_width(static_cast<unsigned>(wanted - 1));
    const int threads = std::max(1 << width_log2, 128);
    const Grid grid{ceil_div(args.in.rows << width_log2, threads), threads};
    return launch_kernel<QuantizeRows>(grid, Params{args, width_log2}, queue);
  }
};

template <Family F, DType D>
struct QuantizeTensor : Kernel<F, Kind::QuantizeTensor, D> {
  static constexpr int kMaxThreads = Sweep::kThreads;

  static __device__ __forceinline__ float find_scale(const Op::Args& args) {
    if (args.static_scale) return *args.static_scale >= 0 ? fmaxf(*args.static_scale, FLT_MIN) : NAN;
    float largest = 0;
    for (int i = threadIdx.x; i < args.maxima_count; i += kMaxThreads) {
      largest = max_keeping_nan(largest, args.maxima[i]);
    }
    return dynamic_scale(group_max(largest, kMaxThreads), args.out.dtype);
  }

  static __device__ __forceinline__ void run(const Op::Args& args) {
    release_next_kernel();
    wait_for_previous_kernel();
    const float scale = find_scale(args);
    if (blockIdx.x == 0 && threadIdx.x == 0) *args.scale = scale;
    const Divider divide(scale);
    // Backwards, because Amax leaves the end of the matrix in L2.
    for (int64_t batch = Sweep::batches(args.in) - 1 - blockIdx.x; batch >= 0; batch -= gridDim.x) {
      Sweep::batch<Float<D>>(args.in, batch, [&](const auto& chunk, int64_t row, int64_t col) {
        encode(chunk, divide, args.out, row, col);
      });
    }
  }

  static cudaError_t launch(const Op::Args& args, const Queue& queue) {
    const int64_t blocks = std::clamp<int64_t>(Sweep::batches(args.in), 1, 4 * queue.multiprocessors);
    return launch_kernel<QuantizeTensor>({blocks, kMaxThreads}, args, queue);
  }
};

}  // namespace hilt::cast
