// Batch normalization and its gradient, each in three phases: blocks sum their rows, a warp for each channel settles
// those sums in a fixed order, and blocks apply the result. A thread keeps to one run of channels.
#pragma once

#include "kernels/sparse/elements.cuh"

namespace hilt::sparse {

template <DType D>
struct Norm : Step<Norm<D>, NormArgs, D, NormArgs::kThreads> {
  using Sums = NormArgs::Sums;
  static constexpr int kMinBlocks = 2;

  struct alignas(16) Run {
    Float<D> values[kRun];
  };

  static int64_t threads(const NormArgs& args) {
    return args.phase == NormArgs::Phase::Settle ? 32 * args.x.cols : int64_t{args.blocks} * NormArgs::kThreads;
  }

  static __device__ __forceinline__ void run(const NormArgs& args) {
    if (args.phase == NormArgs::Phase::Settle) {
      settle(args);
    } else if (args.phase == NormArgs::Phase::Sum) {
      args.gradient.data ? sum<true>(args) : sum<false>(args);
    } else {
      args.gradient.data ? apply<true>(args) : apply<false>(args);
    }
  }

  static __device__ __forceinline__ int runs_of(const NormArgs& args) { return int(args.x.cols) / kRun; }
  static __device__ __forceinline__ int first_channel(const NormArgs& args) {
    return threadIdx.x % runs_of(args) * kRun;
  }

  // Calls visit(place, x, gradient) for this thread's runs, with several loads in flight.
  template <bool Gradient, class Visit>
  static __device__ __forceinline__ void sweep(const NormArgs& args, Visit visit) {
    constexpr int kBatch = (Gradient ? 64 : 128) / sizeof(Run) / (D == DType::F32 ? 1 : 2);
    const int threads = NormArgs::kThreads / runs_of(args) * runs_of(args);
    const int64_t end = threadIdx.x < threads ? args.x.rows * runs_of(args) : 0, step = int64_t{threads} * gridDim.x;
    for (int64_t first = int64_t{blockIdx.x} * threads + threadIdx.x; first < end; first += kBatch * step) {
      Run x[kBatch], gradient[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int64_t place = first + i * step < end ? first + i * step : first;
        x[i] = static_cast<const Run*>(args.x.data)[place];
        if (Gradient) gradient[i] = static_cast<const Run*>(args.gradient.data)[place];
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * step < end) visit(first + i * step, x[i], gradient[i]);
      }
    }
  }

  static __device__ __forceinline__ float normalized(const ChannelStatistics& channel, float x) {
    return fmaf(x - channel.mean, channel.scale, channel.offset);
  }

  static __device__ __forceinline__ float through_relu(const NormArgs& args, const ChannelStatistics& channel, float x,
                                                       float gradient) {
    return args.relu && normalized(channel, x) <= 0 ? 0 : gradient;
  }

  // Forward: the sums of x and its square. A thread sums distances from its first value, which fp32 holds well whatever
  // the mean. Gradient: the sums of the gradient, and of its product with x's distance from the mean.
  template <bool Gradient>
  static __device__ __forceinline__ void sum(const NormArgs& args) {
    ChannelStatistics channels[kRun] = {};
    float first[kRun] = {}, second[kRun] = {};
    int count = 0;
#pragma unroll
    for (int i = 0; i < kRun && Gradient; ++i) channels[i] = args.statistics[first_channel(args) + i];
    sweep<Gradient>(args, [&](int64_t, const Run& x, const Run& gradient) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (!Gradient && count == 0) channels[i].mean = x.values[i];
        const float distance = float(x.values[i]) - channels[i].mean;
        const float term = Gradient ? through_relu(args, channels[i], x.values[i], gradient.values[i]) : distance;
        first[i] += term;
        second[i] += term * distance;
      }
      ++count;
    });

    auto& shared = shared_sums();
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const double origin = Gradient ? 0 : channels[i].mean;
      shared[i][threadIdx.x] = {first[i] + count * origin, second[i] + origin * (2.0 * first[i] + count * origin)};
    }
    __syncthreads();
    const int runs = runs_of(args);
    for (int i = threadIdx.x; i < args.x.cols; i += NormArgs::kThreads) {
      Sums total{};
#pragma unroll 8
      for (int thread = i % runs; thread < NormArgs::kThreads; thread += runs) {
        total = {total.first + shared[i / runs][thread].first, total.second + shared[i / runs][thread].second};
      }
      args.sums[(i % runs * kRun + i / runs) * args.blocks + blockIdx.x] = total;
    }
  }

  static __device__ __forceinline__ auto& shared_sums() {
    __shared__ Sums sums[kRun][NormArgs::kThreads + 1];
    return sums;
  }

  static __device__ __forceinline__ void settle(const NormArgs& args) {
    const int channel = grid_thread() / 32;
    if (channel >= args.x.cols) return;
    double first = 0, second = 0;
#pragma unroll 4
    for (int block = lane_index(); block < args.blocks; block += 32) {
      first += args.sums[channel * args.blocks + block].first;
      second += args.sums[channel * args.blocks + block].second;
    }
    for (int distance = 1; distance < 32; distance *= 2) {
      first += __shfl_xor_sync(kAllLanes, first, distance);
      second += __shfl_xor_sync(kAllLanes, second, distance);
    }
    if (lane_index() > 0) return;
    if (args.gradient.data) {
      args.parameter_gradients[channel] = second * args.statistics[channel].inverse_deviation;
      args.parameter_gradients[args.x.cols + channel] = first;
      return;
    }

    const BatchNorm& norm = args.norm;
    const double rows = args.x.rows, mean = first / rows, spread = second / rows - mean * mean;
    const double variance = spread < 0 ? 0 : spread, inverse = rsqrt(variance + norm.epsilon);
    args.statistics[channel] = {float(mean), float(inverse), float(inverse * load_or(norm.gain, channel, 1.0)),
                                load_or(norm.offset, channel, 0.f)};
    const auto update = [&](const Vector& running, double value) {
      const Matrix column{running.data, running.dtype, running.size, 1, running.stride};
      store_at(column, channel, 0, (1 - norm.momentum) * load_at<double>(column, channel, 0) + norm.momentum * value);
    };
    update(norm.running_mean, mean);
    update(norm.running_variance, variance * rows / (rows - 1));
    if (channel == 0) ++*norm.batches;
  }

  template <bool Gradient>
  static __device__ __forceinline__ void apply(const NormArgs& args) {
    ChannelStatistics channels[kRun];
    float slope[kRun], level[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const int channel = first_channel(args) + i;
      channels[i] = args.statistics[channel];
      if (!Gradient) continue;
      slope[i] = args.parameter_gradients[channel] * channels[i].inverse_deviation / args.x.rows;
      level[i] = args.parameter_gradients[args.x.cols + channel] / args.x.rows;
    }
    sweep<Gradient>(args, [&](int64_t place, const Run& x, const Run& gradient) {
      Run out;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const float value = x.values[i];
        if constexpr (Gradient) {
          const float passed = through_relu(args, channels[i], value, gradient.values[i]);
          out.values[i] = channels[i].scale * (passed - level[i] - (value - channels[i].mean) * slope[i]);
        } else {
          out.values[i] = max_keeping_nan(normalized(channels[i], value), args.relu ? 0.f : -INFINITY);
        }
      }
      static_cast<Run*>(args.out.data)[place] = out;
    });
  }
};

}  // namespace hilt::sparse
