// The steps that build sparse maps.
#pragma once

#include "hilt/sparse_map.hpp"
#include "hilt/voxelize.h"

namespace hilt::sparse_map {

// An open-addressed table from cells to 32-bit ids. A slot holds a key in its high half and an id in its low half.
struct Hash {
  unsigned long long* slots;
  uint32_t size;
  uint32_t weights[1 + kMaxSparseDims];  // A key is the sum of the batch index and the coordinates, times these.
  bool exact;                            // Whether equal keys mean equal cells.
};

// One bit for each cell, in a hashed place. A clear bit proves that the cell is empty; a set one is rarely wrong.
struct Occupancy {
  static constexpr int kPatchWords = 8;  // 8 x 32 adjacent cells share one sector of memory.

  uint32_t* words;
  uint32_t patches;
};

// Rows are sorted within segments, by one digit of their key in each pass.
struct Sort {
  static constexpr int kDigitBits = 9, kDigits = 1 << kDigitBits, kKeyBits = 3 * kDigitBits;
  static constexpr int kTileRows = 2048, kMaxSegmentTiles = 128;
  static constexpr int kTileWords = kDigits / 2;  // Of a histogram, which counts each tile's digits in 16 bits.

  struct alignas(8) Item {
    uint32_t key;
    int32_t row;
  };
};

// Where a fault is written: for later kernels, and for the host. Both are null unless the capacity is fixed.
struct FaultTargets {
  MapFault *device = nullptr, *host = nullptr;
};

// Empties a hash table, and zeroes the status and a range of words.
struct ClearArgs {
  static constexpr const char* kName = "map_clear";
  Hash hash;
  VoxelStatus* status = nullptr;
  uint32_t* words = nullptr;
  int64_t word_count = 0;  // A multiple of four.
};

struct InsertArgs {
  static constexpr const char* kName = "map_insert";
  Voxels voxels;
  Search search;
  Hash hash;
  VoxelStatus* status;
  FaultTargets faults;
  Occupancy occupancy{};
};

struct RepresentArgs {
  static constexpr const char* kName = "map_represent";
  Voxels voxels;
  Hash hash;
  int32_t* representatives;
};

struct ReachArgs {
  static constexpr const char* kName = "map_reach";
  static constexpr int kBlockClaims = 256;
  enum class Phase { Claim, Count, List };

  struct alignas(8) Stake {
    uint32_t claim, slot;
  };

  constexpr int64_t claims() const { return voxels.count * choices; }
  constexpr int64_t blocks() const { return (claims() + kBlockClaims - 1) / kBlockClaims; }

  Phase phase;
  Voxels voxels;
  Search search;
  int32_t periods[kMaxSparseDims]{}, runs[kMaxSparseDims]{};  // Taps that reach cells lie a period apart, one to a run.
  uint32_t choices = 1;                                       // The most cells that one voxel can reach.
  Hash hash{};
  Stake* stakes = nullptr;          // [claims], written by Claim.
  uint32_t* winners = nullptr;      // A bit for each claim of each block, written by Count.
  int32_t* block_counts = nullptr;  // Written by Count. List reads their running sum.
  Voxels out{};
  const int32_t* count = nullptr;  // At a fixed capacity: of the cells reached, after which List pads `out`.
  FaultTargets faults{};
};

// Replaces each segment by its exclusive running sum.
struct ScanArgs {
  static constexpr const char* kName = "map_scan";
  int32_t* values;
  int64_t length;
  int segments;
  int32_t* totals;
  int64_t totals_stride;
};

struct SurveyArgs {
  static constexpr const char* kName = "map_survey";
  static constexpr int kTapKeys = 125;
  Voxels queries;
  Search search;
  Occupancy occupancy{};
  uint32_t* candidates = nullptr;  // [words, rows]: the taps that may have a neighbour.
  Sort::Item* items = nullptr;
  uint32_t* histogram = nullptr;  // Of the lowest digit, unless the rows are not to be sorted.
  uint32_t tap_keys[kTapKeys]{};  // The bits of the key that each tap sets, or each run of taps if there are more.
};

struct SortArgs {
  static constexpr const char* kName = "map_sort";
  const Sort::Item* in;
  Sort::Item* out;
  int64_t rows;
  int segment_tiles, shift;
  const uint32_t* histogram;
  uint32_t* next_histogram;  // Null in the last pass.
};

struct LookUpArgs {
  static constexpr const char* kName = "map_look_up";
  Voxels queries, targets;
  Search search;
  Hash hash;
  const uint32_t* candidates;
  const Sort::Item* items;
  NeighbourTable table;
};

struct PairArgs {
  static constexpr const char* kName = "map_pairs";
  enum class Phase { Invert, Count, List };

  Phase phase;
  NeighbourTable table;
  int32_t* positions;   // The inverse of the table's order.
  uint32_t* row_masks;  // [words, rows].
  int32_t* starts;      // [taps, runs of 32 rows]. Written by Count. List reads their running sums.
  PairLists pairs;
};

struct NumberArgs {
  static constexpr const char* kName = "map_number_voxels";
  enum class Phase { Claim, Count, Number };

  Phase phase;
  HiltCloud cloud;
  Hash hash;
  int64_t max_voxels;
  int64_t* numbers;
  uint32_t* winners;  // A bit for each point that is the first in its cell, written by Count.
  int32_t* counts;    // Of each word of those. Number reads their running sum.
};

struct FillArgs {
  static constexpr const char* kName = "map_fill_voxels";
  HiltCloud cloud;
  const Sort::Item* sorted;  // Each point with its voxel, in rising order.
  int64_t voxels, max_points;
  float* contents;
  int32_t *coordinates, *counts;
};

}  // namespace hilt::sparse_map
