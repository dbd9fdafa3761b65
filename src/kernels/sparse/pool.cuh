// Pooling and its gradient. A team of lanes takes each row of the table.
//
// A maximum is the first of its equals, or NaN if any value is. A row without neighbours gives zero.
#pragma once

#include "kernels/sparse/teams.cuh"

namespace hilt::sparse {

template <DType D>
struct Pool : Step<Pool<D>, PoolArgs, D, RowTeams::kThreads> {
  using T = Element<D>;
  using S = Sum<D>;
  static constexpr int kMinBlocks = D == DType::F64 ? 2 : 4, kBatch = sizeof(T) == 2 ? 3 : 2;

  struct Params : PoolArgs {
    Matrix winners;  // The record of maxima.
    RowTeams teams;
  };

  // The last bits of an fp32 quotient do not reach a 16-bit result.
  static __device__ __forceinline__ S divided(S value, S count) {
    if constexpr (sizeof(T) == 2) return __fdividef(value, count);
    return value / count;
  }

  static __device__ __forceinline__ void run(const Params& params) {
    const RowTeams::Share share = params.teams.of_thread();
    const Columns& columns = share.columns;
    if (share.row >= params.table.rows || !columns.any()) return;
    const int row = params.table.order[share.row];
    if (row < 0 || row >= params.out.rows) return;
    const auto for_each = [&](auto visit) {
      for_each_neighbour<kBatch>(
          params.table, share.row, params.source.rows,
          [&](int neighbour) { return columns.load<T>(params.source, neighbour); },
          [&](int, int neighbour, const Run<T>& run) { visit(neighbour, run.template as<S>()); });
    };
    Run<S> result{};
    S(&results)[kRun] = result.values;
    if (params.pooling == Pooling::Max && params.gradient) {
      for_each([&](int neighbour, const Run<S>& run) {
        const Run<int32_t> winners = columns.load<int32_t>(params.winners, neighbour);
#pragma unroll
        for (int i = 0; i < kRun; ++i) results[i] += winners.values[i] == row ? run.values[i] : 0;
      });
    } else if (params.pooling == Pooling::Max) {
      Run<int32_t> winners{-1, -1, -1, -1, -1, -1, -1, -1};
      for_each([&](int neighbour, const Run<S>& run) {
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          const bool wins = winners.values[i] < 0 || (results[i] == results[i] && !(run.values[i] <= results[i]));
          if (wins) results[i] = run.values[i], winners.values[i] = neighbour;
        }
      });
      if (params.record) columns.store<int32_t>(params.winners, row, winners);
    } else if (params.gradient) {
      for_each([&](int neighbour, const Run<S>& run) {
        const S count = params.record[neighbour];
#pragma unroll
        for (int i = 0; i < kRun; ++i) results[i] += divided(run.values[i], count);
      });
    } else {
      int count = 0;
      for_each([&](int, const Run<S>& run) { result += run, ++count; });
      if (params.record && columns.first == 0) params.record[row] = count;
#pragma unroll
      for (S& value : results) value = divided(value, max(count, 1));
    }
    if (is_spoilt(params.table)) {
#pragma unroll
      for (S& value : results) value = NAN;
    }
    columns.store<T>(params.out, row, result);
  }

  static cudaError_t launch(const PoolArgs& args, const Queue& queue) {
    if (args.out.empty()) return cudaSuccess;
    const Matrix winners{args.record, DType::I32, 0, args.out.cols, args.out.cols};
    const RowTeams teams({args.source, args.out, winners}, 32);
    return launch_kernel<Pool>({teams.blocks(args.table.rows), RowTeams::kThreads}, Params{args, winners, teams},
                               queue);
  }
};

}  // namespace hilt::sparse
