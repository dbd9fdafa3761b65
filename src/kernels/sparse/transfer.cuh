// The steps around a product: packing awkward operands, reading a user's indices, and adding up results.
#pragma once

#include "kernels/sparse/elements.cuh"

namespace hilt::sparse {

// A thread writes one run. Adjacent threads follow whichever dimension is dense in the source.
template <DType D>
struct PackRows : Step<PackRows<D>, PackArgs, D> {
  static int64_t threads(const PackArgs& args) {
    return args.source.outputs * args.source.taps * ceil_div(args.source.inputs, kRun);
  }

  static __device__ __forceinline__ void run(const PackArgs& args) {
    using T = Element<D>;
    const Filter& source = args.source;
    const int64_t runs = ceil_div(source.inputs, kRun), row_runs = source.taps * runs, i = grid_thread();
    if (i >= source.outputs * row_runs) return;
    const bool down = source.output_stride == 1;
    const int64_t row = down ? i % source.outputs : i / row_runs, place = down ? i / source.outputs : i % row_runs;
    const int64_t from = checked_row(args.output_index, row), first = place % runs * kRun;
    struct alignas(16) Run {
      T values[kRun];
    } run;
    with_element_type(source.dtype, [&]<class Source>(Source) {
      const Source* values =
          static_cast<const Source*>(source.data) + from * source.output_stride + place / runs * source.tap_stride;
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        Sum<D> value = 0;
        if (first + j < source.inputs) {
          const int64_t col = checked_row(args.input_index, first + j);
          value = from < 0 || col < 0 ? NAN : static_cast<Sum<D>>(values[col * source.input_stride]);
        }
        run.values[j] = T(value);
      }
    });
    static_cast<Run*>(args.out)[row * row_runs + place] = run;
  }
};

// `ways` lanes share four columns.
template <DType D>
struct Reduce : Step<Reduce<D>, ReduceArgs, D> {
  static int64_t threads(const ReduceArgs& args) { return args.out.rows * args.taps * (args.stride / 4) * args.ways; }

  static __device__ __forceinline__ void run(const ReduceArgs& args) {
    struct alignas(16) Quad {
      Sum<D> values[4];
    } sum{};
    const int width = 32 / args.ways, way = lane_index() / width;
    const int64_t quads = args.stride / 4, slot_quads = args.out.rows * quads;
    const int64_t index = grid_thread() / 32 * width + lane_index() % width, tap = index / slot_quads;
    const int64_t place = index - tap * slot_quads, row = place / quads, col = (place - row * quads) * 4;
    if (tap < args.taps) {
      const Share share = args.shares[tap];
      const Quad* partials = static_cast<const Quad*>(args.partials) + share.first * slot_quads + place;
#pragma unroll 4
      for (int slot = way; slot < share.count; slot += args.ways) {
        const Quad partial = partials[slot * slot_quads];
#pragma unroll
        for (int i = 0; i < 4; ++i) sum.values[i] += partial.values[i];
      }
    }
    for (int distance = width; distance < 32; distance *= 2) {
#pragma unroll
      for (auto& value : sum.values) value += __shfl_xor_sync(kAllLanes, value, distance);
    }
    if (tap >= args.taps || way != 0) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (col + i < args.cols) store_at(args.out, row, tap * args.cols + col + i, sum.values[i]);
    }
  }
};

// A warp takes each source row. Of a run of rows with the same target, the first adds them all.
template <DType D>
struct Scatter : Step<Scatter<D>, ScatterArgs, D> {
  static constexpr int kBatch = 4;  // Columns that a lane has in flight.

  static int64_t threads(const ScatterArgs& args) { return 32 * args.source.rows; }

  static __device__ __forceinline__ void run(const ScatterArgs& args) {
    using S = Sum<D>;
    const int64_t first = grid_thread() / 32;
    if (first >= args.source.rows) return;
    const int64_t row = args.sorted ? args.sorted[first] : checked_row(args.index, first);
    if (row < 0 || row >= args.out.rows || (args.sorted && first > 0 && args.sorted[first - 1] == row)) return;
    int64_t end = first + 1;
    while (args.sorted && end < args.source.rows && args.sorted[end] == row) ++end;
    for (int64_t col = lane_index(); col < args.out.cols; col += 32 * kBatch) {
      S old[kBatch] = {}, sums[kBatch] = {};
      if (args.beta != 0) add(old, args.out, row, col);
      for (int64_t i = first; i < end; ++i) add(sums, args.source, args.order ? args.order[i] : i, col);
#pragma unroll
      for (int j = 0; j < kBatch; ++j) {
        if (col + 32 * j < args.out.cols)
          store_at(args.out, row, col + 32 * j, S(args.alpha) * sums[j] + S(args.beta) * old[j]);
      }
    }
  }

  static __device__ __forceinline__ void add(Sum<D> (&to)[kBatch], const Matrix& matrix, int64_t row, int64_t col) {
    with_element_type(matrix.dtype, [&]<class T>(T) {
#pragma unroll
      for (int j = 0; j < kBatch; ++j) to[j] += Sum<D>(element<T>(matrix, row, min(col + 32 * j, matrix.cols - 1)));
    });
  }
};

struct ReadIndices : Step<ReadIndices, IndexArgs> {
  static int64_t threads(const Args& args) { return args.count + 1; }

  static __device__ __forceinline__ void run(const Args& args) {
    const int64_t i = grid_thread();
    const bool listed = i < args.count;
    const int32_t neighbour = listed ? checked_row(args.neighbours, i) : -1,
                  row = listed ? checked_row(args.rows, i) : -1;
    if (args.pairs.entries) {
      if (i == 0) args.pairs.count(0) = args.count;
      if (listed) args.pairs.list(0)[i] = {row, neighbour};
    } else if (args.keys && listed) {
      args.keys[i] = row < 0 ? args.rows.limit : row;
      args.places[i] = i;
    } else if (i < args.table.stride()) {
      args.table.neighbours(0)[i] = neighbour;
      if (lane_index() == 0) args.table.granule_masks(0)[i / 32] = 1;
      if (listed) args.table.order[i] = neighbour < 0 ? -1 : row;
      if (neighbour >= 0 || row < 0) return;
      for (int64_t col = 0; col < args.out.cols; ++col) store_at(args.out, row, col, NAN);
    }
  }
};

}  // namespace hilt::sparse
