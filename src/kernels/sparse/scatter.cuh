// Adds rows to those that an index names. A team of lanes takes each source row, and a lane kRun of its columns.
//
// Where rows repeat, teams follow the sorted index. Each warp adds up its part of every run of equal rows, and the
// first team of a run adds the later warps' parts. A run that leaves the block is followed by all of its teams
// together.
#pragma once

#include "kernels/sparse/teams.cuh"

namespace hilt::sparse {

template <DType D>
struct Scatter : Step<Scatter<D>, ScatterArgs, D> {
  using S = Sum<D>;
  using Item = sparse_map::Sort::Item;
  static constexpr int kThreads = RowTeams::kThreads, kMinBlocks = D == DType::F64 ? 2 : 4;
  static constexpr int kWarps = kThreads / 32;
  static constexpr int kMostSortedLanes = 8;  // Narrow teams spread a long run over more multiprocessors.

  struct Params : ScatterArgs {
    RowTeams teams;
  };

  template <class Body>
  static __device__ __forceinline__ void with_type(DType dtype, Body body) {
    if constexpr (D == DType::F64) {
      body(double{});
    } else {
      with_float_type(dtype, body);
    }
  }

  static __device__ __forceinline__ void finish(const Params& params, const Columns& columns, int64_t row,
                                                const Run<S>& sums, Run<S> old) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) old.values[i] = S(params.alpha) * sums.values[i] + S(params.beta) * old.values[i];
    with_type(params.out.dtype, [&]<class T>(T) { columns.store<T>(params.out, row, old); });
  }

  static __device__ __forceinline__ Run<S> load(const Columns& columns, const Matrix& matrix, int64_t row) {
    Run<S> run;
    with_type(matrix.dtype, [&]<class T>(T) { run = columns.load<T>(matrix, row).template as<S>(); });
    return run;
  }

  static __device__ __forceinline__ Item item_at(const Params& params, int64_t place) {
    return place >= 0 && place < params.source.rows ? params.sorted[place] : Item{~0u, 0};
  }

  // The sum of every `step`-th row from `place`, as far as they have this key, with Batch in flight.
  template <int Batch>
  static __device__ __forceinline__ Run<S> follow(const Params& params, const Columns& columns, int64_t place, int step,
                                                  uint32_t key) {
    Run<S> sums{};
    with_type(params.source.dtype, [&]<class T>(T) {
      Item items[Batch];
#pragma unroll
      for (Item& item : items) item = item_at(params, place), place += step;
      while (items[0].key == key) {
        Run<T> rows[Batch] = {};
#pragma unroll
        for (int i = 0; i < Batch; ++i) {
          if (items[i].key == key) rows[i] = columns.load<T>(params.source, items[i].row);
          items[i] = item_at(params, place), place += step;
        }
#pragma unroll
        for (const Run<T>& row : rows) sums += row.template as<S>();
      }
    });
    return sums;
  }

  // Adds to each team's sums those of the warp's later teams with its key.
  static __device__ __forceinline__ void add_along_warp(Run<S>& sums, uint32_t key, int lanes) {
    for (int distance = lanes; distance < 32; distance *= 2) {
      const bool same = __shfl_down_sync(kAllLanes, key, distance) == key && lane_index() + distance < 32;
      if (!__any_sync(kAllLanes, same)) return;
#pragma unroll
      for (S& sum : sums.values) {
        const S later = __shfl_down_sync(kAllLanes, sum, distance);
        if (same) sum += later;
      }
    }
  }

  static __device__ __forceinline__ void sum_runs(const Params& params, const Columns& columns, int64_t place) {
    // What each warp's first team has, in the block and then past it.
    __shared__ Run<S> parts[2 * kWarps][kMostSortedLanes];
    __shared__ uint32_t keys[2 * kWarps];
    const int lanes = params.teams.lanes(), teams = kThreads >> params.teams.lane_bits, warp = threadIdx.x / 32;
    const int64_t first = place & -teams;
    const Item own = item_at(params, place);
    const uint32_t previous = item_at(params, place - 1).key, next = item_at(params, place + teams).key;
    const uint32_t inherited = item_at(params, first - 1).key, last = item_at(params, first + teams - 1).key;
    if (inherited == last && last != ~0u) return;
    const auto post = [&](int slot, Run<S>& sums, uint32_t key) {
      add_along_warp(sums, key, lanes);
      if (lane_index() < lanes) parts[slot][lane_index()] = sums;
      if (lane_index() == 0) keys[slot] = key;
    };
    const bool goes_on = next == last && last < params.out.rows && columns.any();
    Run<S> sums{}, old{};
    if (__any_sync(kAllLanes, goes_on)) {
      Run<S> further{};
      if (goes_on) {
        further = columns.adjacent ? follow<4>(params, columns, place + teams, teams, last)
                                   : follow<2>(params, columns, place + teams, teams, last);
      }
      post(kWarps + warp, further, next);
    } else if (lane_index() == 0) {
      keys[kWarps + warp] = ~0u;
    }
    const bool wanted = own.key < params.out.rows && own.key != inherited && columns.any();
    const bool leads = wanted && own.key != previous;
    if (wanted) sums = load(columns, params.source, own.row);
    if (leads && params.beta != 0) old = load(columns, params.out, own.key);
    post(warp, sums, own.key);
    __syncthreads();
    if (!leads) return;
    for (int i = warp + 1; i < 2 * kWarps && keys[i] == own.key; ++i) sums += parts[i][lane_index() & lanes - 1];
    finish(params, columns, own.key, sums, old);
  }

  static __device__ __forceinline__ void run(const Params& params) {
    const auto [place, columns] = params.teams.of_thread();
    if (params.sorted) return sum_runs(params, columns, place);
    if (place >= params.source.rows || !columns.any()) return;
    const int64_t row = checked_row(params.index, place);
    const Run<S> sums = load(columns, params.source, place);
    if (row >= 0) finish(params, columns, row, sums, params.beta != 0 ? load(columns, params.out, row) : Run<S>{});
  }

  static cudaError_t launch(const ScatterArgs& args, const Queue& queue) {
    const RowTeams teams({args.source, args.out}, args.sorted ? kMostSortedLanes : 32);
    return launch_kernel<Scatter>({teams.blocks(args.source.rows), kThreads}, Params{args, teams}, queue);
  }
};

}  // namespace hilt::sparse
