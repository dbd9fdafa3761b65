// Products over a sparse map, and the steps around them.
//
// A row product sums, for each output row, its neighbours' features times their taps' weights. A pair product sums the
// outer products of the rows that each tap pairs, which is a weight gradient.
#pragma once

#include "hilt/batch_norm.hpp"
#include "hilt/sparse_conv.hpp"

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
  };
};

// Adds each tap's partial sums in a fixed order, into out[row, tap * cols + col].
struct ReduceArgs {
  static constexpr const char* kName = "sparse_reduce";
  const void* partials;
  const Share* shares;
  int64_t cols, stride;
  int taps;
  int ways;  // Lanes that divide the slots: a power of two up to 32.
  Matrix out;
};

// A user's index into `limit` rows. Null data stands for 0, 1, 2 and so on.
struct Index {
  Vector values;
  int64_t limit = INT64_MAX;
  int32_t* fault = nullptr;
};

// Copies to dense rows of `out`'s type, [outputs, taps * padded inputs], with zeros as padding.
struct PackArgs {
  static constexpr const char* kName = "sparse_pack";
  Filter source;
  Index output_index, input_index;
  void* out;
};

// out[index[i]] = alpha * source[i] + beta * out[index[i]].
struct ScatterArgs {
  static constexpr const char* kName = "sparse_scatter";
  Matrix source, out;
  Index index;
  double alpha, beta;
  const uint32_t* sorted = nullptr;  // If rows may repeat: the index in rising order, and where each entry came from.
  const int32_t* order = nullptr;
};

// Turns two indices into a table or a pair list with one tap, or the second into keys for sorting.
struct IndexArgs {
  static constexpr const char* kName = "sparse_indices";
  Index neighbours, rows;
  int64_t count;
  NeighbourTable table{};
  Matrix out{};  // With a table: receives NaN in the rows whose neighbour is out of range.
  PairLists pairs{};
  uint32_t* keys = nullptr;
  int32_t* places = nullptr;
};

// A stable sort of keys and their places. With null scratch, it only tells how much it needs.
struct SortKeysArgs {
  static constexpr const char* kName = "sparse_sort_keys";
  uint32_t *keys, *sorted;
  int32_t *places, *order;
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
