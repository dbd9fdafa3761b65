// Pooling over whole samples, in three launches. The first finds the span of rows in which each sample lies. In the
// second, a block pools the sample's rows within one part of that span. The third joins the parts in a fixed order.
#pragma once

#include "kernels/sparse/teams.cuh"

namespace hilt::sparse {

template <DType D>
struct GlobalPool : Step<GlobalPool<D>, GlobalPoolArgs, D, RowTeams::kThreads> {
  using T = Element<D>;
  using S = Sum<D>;
  using Phase = GlobalPoolArgs::Phase;
  static constexpr int kThreads = RowTeams::kThreads, kBatch = 4;

  struct Params : GlobalPoolArgs {
    RowTeams teams;
  };

  struct Pooled {
    Run<S> run;
    int count;

    __device__ __forceinline__ void join(const Run<S>& other, int rows, Pooling pooling) {
      if (rows == 0) return;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        S& value = run.values[i];
        const bool stays = count > 0 && (value != value || other.values[i] <= value);
        value = pooling == Pooling::Average ? value + other.values[i] : stays ? value : other.values[i];
      }
      count += rows;
    }
  };

  static __device__ __forceinline__ int sample_of(const Params& params, int64_t row) {
    const Vector& samples = params.samples;
    return row >= 0 && row < samples.size ? static_cast<const int32_t*>(samples.data)[row * samples.stride] : -1;
  }

  static __device__ __forceinline__ void find_spans(const Params& params, int64_t row) {
    const int sample = sample_of(params, row), before = sample_of(params, row - 1), after = sample_of(params, row + 1);
    if (sample < 0 || sample >= params.out.rows) return;
    if (sample != before) atomicMax(&params.spans[sample].rows_from_first, int(params.samples.size - row));
    if (sample != after) atomicMax(&params.spans[sample].end, int(row + 1));
  }

  // The teams divide rows from `first` to `end`. read(row, run) gives a row's weight, and the first team gets the
  // result.
  template <class Read>
  static __device__ __forceinline__ Pooled pool(const Params& params, int first, int end, Pooled* shared, Read read) {
    const int teams = kThreads >> params.teams.lane_bits;
    Pooled pooled{};
    for (int row = first + (threadIdx.x >> params.teams.lane_bits); row < end; row += kBatch * teams) {
      Run<S> runs[kBatch] = {};
      int weights[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) weights[i] = row + i * teams < end ? read(row + i * teams, runs[i]) : 0;
#pragma unroll
      for (int i = 0; i < kBatch; ++i) pooled.join(runs[i], weights[i], params.pooling);
    }
    for (int half = kThreads / 2; half >= params.teams.lanes(); half /= 2) {
      if (threadIdx.x / half == 1) shared[threadIdx.x] = pooled;
      __syncthreads();
      if (threadIdx.x < half)
        pooled.join(shared[threadIdx.x + half].run, shared[threadIdx.x + half].count, params.pooling);
    }
    return pooled;
  }

  static __device__ __forceinline__ void run(const Params& params) {
    __shared__ Pooled shared[kThreads];
    if (params.phase == Phase::Span) return find_spans(params, grid_thread());
    const Columns columns = params.teams.of_thread().columns;
    const int unit = blockIdx.x / params.teams.strips, parts = params.parts;
    const bool writes = threadIdx.x < params.teams.lanes() && columns.any();
    if (params.phase == Phase::Parts) {
      const GlobalPoolArgs::Span span = params.spans[unit / parts];
      const int start = params.samples.size - span.rows_from_first, length = ceil_div(max(span.end - start, 0), parts);
      const int first = start + unit % parts * length;
      const Pooled pooled = pool(params, first, min(first + length, span.end), shared, [&](int row, Run<S>& run) {
        if (sample_of(params, row) != unit / parts || !columns.any()) return 0;
        run = columns.load<T>(params.source, row).template as<S>();
        return 1;
      });
      if (writes) columns.store<S>(params.partials, unit, pooled.run);
      if (writes && columns.first == 0) params.part_counts[unit] = pooled.count;
      return;
    }
    Pooled pooled = pool(params, unit * parts, (unit + 1) * parts, shared, [&](int part, Run<S>& run) {
      if (columns.any()) run = columns.load<S>(params.partials, part);
      return params.part_counts[part];
    });
#pragma unroll
    for (S& value : pooled.run.values) value /= params.pooling == Pooling::Average ? max(pooled.count, 1) : 1;
    if (writes) columns.store<T>(params.out, unit, pooled.run);
    if (writes && columns.first == 0) params.counts[unit] = pooled.count;
  }

  static cudaError_t launch(const GlobalPoolArgs& args, const Queue& queue) {
    const RowTeams teams({args.source, args.partials, args.out}, 8);
    const int64_t blocks = args.phase == Phase::Span
                               ? ceil_div(args.source.rows, kThreads)
                               : args.out.rows * teams.strips * (args.phase == Phase::Parts ? args.parts : 1);
    return blocks ? launch_kernel<GlobalPool>({blocks, kThreads}, Params{args, teams}, queue) : cudaSuccess;
  }
};

}  // namespace hilt::sparse
