// What precedes a product: packing awkward operands, and reading a user's indices. The jobs are independent and often
// shorter than a launch, so they share one, and each gets a range of its blocks.
#pragma once

#include "kernels/sparse/grouping.cuh"

namespace hilt::sparse {

template <DType D>
struct Prepare : Step<Prepare<D>, PrepareArgs, D, Grouping::kThreads> {
  using T = Element<D>;
  static constexpr int kThreads = Grouping::kThreads, kMinBlocks = 4;

  struct Params {
    PrepareArgs args;
    int64_t ends[2 + PrepareArgs::kMaxPacks];  // Of each job's blocks.
  };

  // A thread writes one run. Adjacent threads follow whichever dimension is dense in the source.
  static __device__ __forceinline__ void pack(const PackJob& job, int64_t i) {
    const Filter& source = job.source;
    const uint32_t runs = ceil_div(source.inputs, kRun);
    const int64_t row_runs = source.taps * runs;
    if (i >= source.outputs * row_runs) return;
    const bool down = source.output_stride == 1;
    const int64_t period = down ? source.outputs : row_runs, slow = i / period, fast = i - slow * period;
    const int64_t row = down ? fast : slow, place = down ? slow : fast, tap = source.taps > 1 ? place / runs : 0;
    const int64_t from = checked_row(job.output_index, row), first = (place - tap * runs) * kRun;
    const bool indexed = job.input_index.values.data;
    Run<T> run;
    with_element_type(source.dtype, [&]<class Source>(Source) {
      const Source* values =
          static_cast<const Source*>(source.data) + from * source.output_stride + tap * source.tap_stride;
      if constexpr (std::is_same_v<Source, T>) {
        const bool adjacent = !indexed && source.input_stride == 1 && first + kRun <= source.inputs;
        if (adjacent && from >= 0 && reinterpret_cast<uintptr_t>(values) % 16 == 0) {
          run = *reinterpret_cast<const Run<T>*>(values + first);
          return;
        }
      }
      int cols[kRun];
#pragma unroll
      for (int j = 0; j < kRun; ++j) cols[j] = min(first + j, source.inputs - 1);
      look_up(job.input_index, cols);
      Source read[kRun];
#pragma unroll
      for (int j = 0; j < kRun; ++j)
        read[j] = (from | cols[j]) < 0 ? Source(NAN) : values[cols[j] * source.input_stride];
#pragma unroll
      for (int j = 0; j < kRun; ++j) run.values[j] = T(first + j < source.inputs ? static_cast<Sum<D>>(read[j]) : 0);
    });
    static_cast<Run<T>*>(job.out)[row * row_runs + place] = run;
  }

  static __device__ __forceinline__ void read_indices(const IndexJob& job, int64_t i) {
    const bool listed = i < job.count;
    const int32_t neighbour = listed ? checked_row(job.neighbours, i) : -1,
                  row = listed ? checked_row(job.rows, i) : -1;
    if (job.pairs.entries) {
      if (i == 0) job.pairs.count(0) = job.count;
      if (listed) job.pairs.list(0)[i] = {row, neighbour};
    } else if (i < job.table.stride()) {
      job.table.neighbours(0)[i] = neighbour;
      if (lane_index() == 0) job.table.granule_masks(0)[i / 32] = 1;
      if (listed) job.table.order[i] = neighbour < 0 ? -1 : row;
      if (neighbour >= 0 || row < 0) return;
#pragma unroll 1
      for (int64_t col = 0; col < job.out.cols; ++col) store_at(job.out, row, col, NAN);
    }
  }

  static __device__ __forceinline__ void run(const Params& params) {
    __shared__ __align__(16) uint32_t shared[Grouping::kSharedWords];
    if (blockIdx.x < params.ends[0]) return Grouping::run(params.args.group, blockIdx.x, shared);
    int job = 1;
    while (blockIdx.x >= params.ends[job]) ++job;
    const int64_t i = grid_thread() - params.ends[job - 1] * kThreads;
    if (job == 1) return read_indices(params.args.indices, i);
    pack(params.args.packs[job - 2], i);
  }

  static cudaError_t launch(const PrepareArgs& args, const Queue& queue) {
    Params params{args, {args.group.blocks}};
    int64_t* end = params.ends;
    const auto add = [&](int64_t threads) { end[1] = end[0] + ceil_div(threads, kThreads), ++end; };
    add(args.indices.count + (args.indices.pairs.entries != nullptr));
    for (const PackJob& job : args.packs) add(job.source.outputs * job.source.taps * ceil_div(job.source.inputs, kRun));
    return *end ? launch_kernel<Prepare>({*end, kThreads}, params, queue) : cudaSuccess;
  }
};

}  // namespace hilt::sparse
