// Products over a sparse map, and the steps around them.
//
// A row product sums, for each output row, its neighbours' features times their taps' weights. A pair product sums the
// outer products of the rows that each tap pairs, which is a weight gradient.
#pragma once

#include "hilt/batch_norm.hpp"
#include "hilt/sparse_conv.hpp"
#include "kernels/sparse_map/op.hpp"

namespace hilt::sparse {

// Tensor-core kernels read and write rows in runs of this many elements, which start on multiples of 16 bytes.
constexpr int kRun = 8;

constexpr DType sum_type(DType dtype) { return dtype == DType::F64 ? DType::F64 : DType::F32; }

enum class Method {
  Tiled,       // Gathers rows to shared memory.
  Persistent,  // Likewise, with warps of their own for that. For regular layers with many taps.
  Direct,      // Gathers rows straight to registers. For narrow layers.
  Scalar       // Without tensor cores, for narrow groups and fp64. Takes any strides.
};

constexpr int kPersistentChannels = 32, kMaxPersistentOutputs = 1024;  // Its channels come in multiples of the first.

struct Tile {
  Method method;
  DType dtype;
  int m, n;
  int depth;   // Direct: the most input channels.
  int blocks;  // That fit on one multiprocessor.
};

struct RowOp {
  static constexpr const char* kName = "row_product";
  using Traits = Tile;  // Of rows x output channels.

  struct Args {
    Matrix features;
    Filter filter;         // For tensor cores, each output's taps and inputs are dense.
    NeighbourTable table;  // A negative entry in its order drops that row.
    ChannelOps ops;
    Matrix out;  // Has the features' type or their sum_type.
    double alpha = 1, beta = 0;
    bool tf32 = false;
    unsigned long long* ticket = nullptr;  // Persistent: scratch memory.
  };
};

// The slots that hold one tap's partial sums.
struct Share {
  int32_t first, count;
};

struct PairOp {
  static constexpr const char* kName = "pair_product";
  using Traits = Tile;  // Of left's x right's channels.

  struct Args {
    Matrix left, right;  // Indexed by a pair's row and by its neighbour. An index out of range makes the sum NaN.
    PairLists pairs;
    int groups;
    int slots;       // At least one for each tap.
    void* partials;  // [slots, left's channels, stride] of the sum_type.
    int64_t stride;
    Share* shares;  // Written for each tap.
    bool tf32;
    // Tiled kernels, with one slot: if it has data, out = alpha * sums + beta * out takes the place of the partials.
    Matrix out{};
    float alpha = 1, beta = 0;
  };
};

// Adds each tap's partial sums in a fixed order: out[row, tap * cols + col] = alpha * sum + beta * out[...].
struct ReduceArgs {
  static constexpr const char* kName = "sparse_reduce";
  const void* partials;
  const Share* shares;
  int64_t cols, stride;
  int taps;
  int ways;  // Lanes that divide the slots: a power of two up to 32.
  Matrix out;
  double alpha, beta;
};

// A user's index into `limit` rows. Null data stands for 0, 1, 2 and so on.
struct Index {
  Vector values;
  int64_t limit = INT64_MAX;
  int32_t* fault = nullptr;  // If there is one, a value out of range sets it.
};

// Copies to dense rows, [outputs, taps * padded inputs], with zeros as padding.
struct PackJob {
  Filter source{};
  Index output_index, input_index;
  void* out;
};

// Turns two indices into a table or a pair list with one tap.
struct IndexJob {
  Index neighbours, rows;
  int64_t count = 0;
  NeighbourTable table{};
  Matrix out{};  // With a table: receives NaN in the rows whose neighbour is out of range.
  PairLists pairs{};
};

// Lists the rows that an index names, with their places. A row out of range is listed as the index's limit.
struct GroupJob {
  static constexpr int kMostBins = 256;
  enum class Way {
    Compare,  // Sorts at most a Sort::kTileRows of entries, by comparing every pair. A block places 32.
    Count,    // Sorts by counting. A block places the entries of 2^bin_bits rows.
    List      // Leaves them in order. A block takes a Sort::kTileRows of entries.
  };

  Index index;
  int count = 0;
  sparse_map::Sort::Item* items = nullptr;
  Way way = Way::List;
  int blocks = 0, bin_bits = 0;
  int passes = 0;
  uint32_t* histograms = nullptr;  // Receives what that many passes of a sort start from.
};

// Any of the jobs may be empty.
struct PrepareArgs {
  static constexpr const char* kName = "sparse_prepare";
  static constexpr int kMaxPacks = 3;
  GroupJob group;
  IndexJob indices;
  PackJob packs[kMaxPacks];
};

// One side of a product: the matrix has the extents of what is gathered, rows x depth.
struct Factor {
  Matrix matrix;
  Index rows, depth;
};

// out[out_index[i], j] = alpha * dot(the first factor's row i, the second's row j) + beta * out[out_index[i], j].
struct GatheredArgs {
  static constexpr const char* kName = "sparse_gathered";
  static constexpr int kSide = 32;
  Factor factors[2];
  Matrix out;
  Index out_index;  // Names no row twice.
  double alpha, beta;
  GroupJob group;
};

// out[index[i]] = alpha * source[i] + beta * out[index[i]].
struct ScatterArgs {
  static constexpr const char* kName = "sparse_scatter";
  Matrix source, out;
  Index index;
  double alpha, beta;
  const sparse_map::Sort::Item* sorted = nullptr;  // If rows may repeat: a GroupJob's list, in rising order.
};

// A stable sort by the low bits of the keys. With null scratch, it only tells how much it needs.
struct SortKeysArgs {
  static constexpr const char* kName = "sparse_sort_keys";
  sparse_map::Sort::Item *items, *sorted;
  int count, bits;
  void* scratch;
  size_t* scratch_bytes;
};

struct PoolArgs {
  static constexpr const char* kName = "sparse_pool";
  Pooling pooling;
  bool gradient;
  Matrix source;
  NeighbourTable table;
  int32_t* record;
  Matrix out;
};

struct GlobalPoolArgs {
  static constexpr const char* kName = "sparse_global_pool";
  enum class Phase { Span, Parts, Join };

  // Starts as zeros, which stand for no rows.
  struct Span {
    int32_t rows_from_first, end;
  };

  Phase phase;
  Pooling pooling;
  Matrix source;
  Vector samples;
  Span* spans;
  int parts;
  Matrix partials;  // [samples * parts, channels] of the sum_type.
  int32_t* part_counts;
  Matrix out;
  int32_t* counts;
};

struct NormArgs {
  static constexpr const char* kName = "sparse_norm";
  static constexpr int kThreads = 256, kMaxCols = kThreads * kRun;
  enum class Phase { Sum, Settle, Apply };

  struct Sums {
    double first, second;
  };

  Matrix x, gradient, out;  // The gradient's data is null in the forward pass.
  BatchNorm norm;
  bool relu;
  ChannelStatistics* statistics;
  float* parameter_gradients;
  Phase phase = Phase::Sum;
  int blocks = 0;
  Sums* sums = nullptr;  // [channels, blocks].
};

}  // namespace hilt::sparse
