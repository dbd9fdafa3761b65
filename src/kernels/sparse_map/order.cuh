// Orders a table's rows by the taps that they use.
//
// A tile of rows pays for every tap that any of them uses. The key is the Gray-code rank of bits that the row's taps
// set, which keeps that waste near 1.6x on LiDAR scans, against 4x unsorted.
#pragma once

#include <cub/block/block_scan.cuh>

#include "kernels/sparse_map/cells.cuh"

namespace hilt::sparse_map {

// The lanes with this lane's lowest digit. Ballots are several times as fast as match.any.
__device__ __forceinline__ unsigned lanes_with_digit(uint32_t key) {
  unsigned peers = kAllLanes;
#pragma unroll
  for (int bit = 0; bit < Sort::kDigitBits; ++bit) {
    const unsigned set = __ballot_sync(kAllLanes, key >> bit & 1);
    peers &= key >> bit & 1 ? set : ~set;
  }
  return peers;
}

// Counts a digit for the tile that holds `place`. Every lane calls it, and `peers` are active lanes in the same tile.
__device__ __forceinline__ void count_digit(uint32_t* histogram, uint32_t place, uint32_t key, unsigned peers) {
  peers &= lanes_with_digit(key);
  if (__ffs(peers) - 1 != lane_index()) return;
  atomicAdd(histogram + place / Sort::kTileRows * Sort::kTileWords + key % Sort::kDigits / 2, __popc(peers)
                                                                                                  << key % 2 * 16);
}

// Finds the taps that may have a neighbour. Most have none, and the bitmap rules them out without probing the hash.
struct Survey : Step<Survey, SurveyArgs, DType::I32, 128> {
  static int64_t threads(const Args& args) { return args.queries.count; }

  static __device__ __forceinline__ void run(const Args& args) {
    const int64_t row = grid_thread();
    const bool active = row < args.queries.count;
    uint32_t key = 0;
    if (active) {
      key = ~gray_rank(survey(args, row));  // Rows with many taps come first, so that the last tiles are short.
      args.items[row] = {key, int32_t(row)};
    }
    if (args.histogram) count_digit(args.histogram, row, key, __ballot_sync(kAllLanes, active));
  }

  static __device__ __forceinline__ uint32_t gray_rank(uint32_t code) {
#pragma unroll
    for (int shift = 1; shift < 32; shift *= 2) code ^= code >> shift;
    return code;
  }

  // Stores the row's candidates, and returns them as the bits of a key.
  static __device__ __forceinline__ uint32_t survey(const Args& args, int64_t row) {
    const Search& search = args.search;
    const Cell from = cell_of(args.queries, row);
    const int taps = search.taps();
    uint32_t code = 0, mask = 0;
    const bool padding = from.batch == kPaddingBatch;
    if (is_cube(search) && !padding) {
      args.candidates[row] = mask = survey_cube(args, from);
#pragma unroll
      for (int tap = 0; tap < 27; ++tap) code |= mask >> tap & 1 ? args.tap_keys[tap] : 0;
      return code;
    }
    int word = 0;
    const auto store_words_before = [&](int end) {
#pragma unroll 1
      for (; word < end; ++word, mask = 0) args.candidates[word * args.queries.count + row] = mask;
    };
    const auto visit = [&](int tap, const Cell& cell) {
      if (!(__ldg(word_of(args.occupancy, cell)) >> (cell.at[3] & 31) & 1)) return;
      store_words_before(tap / 32);
      mask |= 1u << tap % 32;
      code |= args.tap_keys[taps <= Args::kTapKeys ? tap : tap * Args::kTapKeys / taps];
    };
    if (!padding) for_each_reached(search, from, visit);
    store_words_before(ceil_div(taps, 32));
    return code;
  }

  // The usual case: 3 x 3 x 3 taps, of which each line covers adjacent cells.
  static __device__ __forceinline__ bool is_cube(const Search& search) {
    return search.kernel[0] == 1 && search.kernel[1] == 3 && search.kernel[2] == 3 && search.kernel[3] == 3 &&
           search.dilation[3] == 1 && !search.to_coarse;
  }

  // Takes three taps from each load, with all nine in flight.
  static __device__ __forceinline__ uint32_t survey_cube(const Args& args, const Cell& from) {
    const Search& search = args.search;
    Cell to = from;
    uint32_t inside = 0, mask = 0;
#pragma unroll
    for (int tap = 2; tap >= 0; --tap) inside = 2 * inside + reach<3>(search, from, tap, to);
    if (!reach<0>(search, from, 0, to)) return 0;
    const int shift = to.at[3] & 31;
#pragma unroll
    for (int line = 0; line < 9; ++line) {
      const bool present = reach<1>(search, from, line / 3, to) & reach<2>(search, from, line % 3, to);
      Cell last = to;
      last.at[3] += 2;
      const uint32_t low = __ldg(word_of(args.occupancy, to)),
                     high = shift < 30 ? 0 : __ldg(word_of(args.occupancy, last));
      mask |= (__funnelshift_r(low, high, shift) & (present ? inside : 0)) << 3 * line;
    }
    return mask;
  }
};

// One stable pass of a radix sort. The kernel before it has counted its digits, so a pass is a single launch, which
// matters because launches are most of a sort's time at these sizes. A thread stands for one digit and four rows.
struct SortPass : Step<SortPass, SortArgs, DType::I32, Sort::kDigits> {
  static constexpr int kWarps = kMaxThreads / 32, kItems = Sort::kTileRows / kMaxThreads, kMinBlocks = 2;

  static int64_t threads(const Args& args) { return ceil_div(args.rows, Sort::kTileRows) * kMaxThreads; }

  // The place of this tile's first row with this thread's digit.
  static __device__ __forceinline__ int start_of_digit(const Args& args) {
    constexpr int kColumns = Sort::kTileWords / 4, kParts = kMaxThreads / kColumns;
    static_assert(Sort::kMaxSegmentTiles / kParts * Sort::kTileRows < 1 << 16);
    __shared__ uint4 parts[2][kMaxThreads];
    const int tile = blockIdx.x, first_tile = tile - tile % args.segment_tiles;
    const int end_tile = min(first_tile + args.segment_tiles, int(gridDim.x));
    const auto add = [](uint4& to, uint4 more) { to = {to.x + more.x, to.y + more.y, to.z + more.z, to.w + more.w}; };
    uint4 all{}, before{};
#pragma unroll
    for (int i = 0; i < Sort::kMaxSegmentTiles; i += kParts) {
      const int other = first_tile + i + threadIdx.x / kColumns;
      const uint4* from = reinterpret_cast<const uint4*>(args.histogram) + other * kColumns + threadIdx.x % kColumns;
      const uint4 counts = other < end_tile ? __ldg(from) : uint4{};
      add(all, counts);
      if (other < tile) add(before, counts);
    }
    parts[0][threadIdx.x] = all;
    parts[1][threadIdx.x] = before;
    __syncthreads();
    int total = 0, earlier = 0, lower;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      total += reinterpret_cast<const uint16_t*>(parts[0])[part * Sort::kDigits + threadIdx.x];
      earlier += reinterpret_cast<const uint16_t*>(parts[1])[part * Sort::kDigits + threadIdx.x];
    }
    cub::BlockScan<int, kMaxThreads, cub::BLOCK_SCAN_WARP_SCANS>().ExclusiveSum(total, lower);
    return first_tile * Sort::kTileRows + lower + earlier;
  }

  static __device__ __forceinline__ void run(const Args& args) {
    __shared__ uint16_t by_warp[kWarps][Sort::kDigits];  // Counts, and then their running sums over the warps.
    __shared__ int starts[Sort::kDigits];
    const int warp = threadIdx.x / 32, rows = args.rows;
    const int first = blockIdx.x * Sort::kTileRows + warp * 32 * kItems + lane_index();
    Sort::Item items[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) items[i] = args.in[min(first + 32 * i, rows - 1)];
    for (auto& counts : by_warp) counts[threadIdx.x] = 0;
    starts[threadIdx.x] = start_of_digit(args);

    int ranks[kItems];
    unsigned peers[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const int digit = (items[i].key >> args.shift) % Sort::kDigits;
      peers[i] = lanes_with_digit(digit) & __ballot_sync(kAllLanes, first + 32 * i < rows);
      ranks[i] = by_warp[warp][digit] + __popc(peers[i] & lanes_below());
      __syncwarp();
      if (__ffs(peers[i]) - 1 == lane_index()) by_warp[warp][digit] += __popc(peers[i]);
      __syncwarp();
    }
    __syncthreads();
    int taken = 0;
    for (auto& counts : by_warp) {
      const int count = counts[threadIdx.x];
      counts[threadIdx.x] = taken;
      taken += count;
    }
    __syncthreads();

#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const uint32_t key = items[i].key >> args.shift, digit = key % Sort::kDigits;
      const uint32_t place = starts[digit] + by_warp[warp][digit] + ranks[i];
      if (first + 32 * i < rows) args.out[place] = items[i];
      if (!args.next_histogram) continue;
      // Peers get adjacent places, so the parity of their tiles tells those apart.
      const bool odd = place / Sort::kTileRows % 2;
      const unsigned odd_lanes = __ballot_sync(kAllLanes, odd);
      count_digit(args.next_histogram, place, key >> Sort::kDigitBits, peers[i] & (odd ? odd_lanes : ~odd_lanes));
    }
  }
};

}  // namespace hilt::sparse_map
