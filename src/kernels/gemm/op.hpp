// out[M, N] = (a[M, K] * b[N, K]^T) * scale_a * scale_b + bias, on FP8 operands.
#pragma once

#include "hilt/tensor.hpp"
#include "kernels/common/math.hpp"

namespace hilt::gemm {

// The tensor cores sum this many products along K before the sum moves to an fp32 register.
constexpr int kPromotionDepth = 128;

enum class Schedule {
  Mma,        // One block for each tile, on mma.sync.
  Split,      // A cluster for each tile, dividing K. For few tiles.
  Persistent  // One block for each multiprocessor, looping over tiles.
};

// Dense rows that start on multiples of 16 bytes.
struct Operand {
  const uint8_t* data;
  int64_t stride;
};

// A stride of zero repeats one value. A null bias is no bias.
struct Epilogue {
  const float* scale_a;
  const float* scale_b;
  const void* bias;
  void* out;
  int64_t scale_a_stride, scale_b_stride, bias_stride, out_stride;
  DType bias_dtype, out_dtype;
};

// Choices that need no separate kernel.
struct Options {
  int split = 1;      // Split: blocks that divide K, at most 8.
  int width = 0;      // Split: features that a tile really covers, a multiple of 8, so that tiles fill the GPU evenly.
  int stages = 4;     // Split: depth of the pipeline.
  int prefetch = 0;   // Split: most steps along K whose weights go to L2 while the previous kernel ends.
  int lead = 0;       // Split: steps before its last load at which a block lets the next kernel start.
  int cluster_m = 1;  // Persistent: blocks that share their tile of b, 1 or 2.
  int cluster_n = 1;  // Persistent: blocks that share their tile of a, 1 or 2.
  int group = 8;      // Tiles along M that are finished before moving on, to stay in L2.
};

struct Op {
  static constexpr const char* kName = "gemm";

  struct Traits {
    Schedule schedule;
    DType a, b;
    int tile_m, tile_n;
    bool fast_accum;
  };

  struct Args {
    Operand a, b;
    int m, n, k;
    Epilogue epilogue;
    Options options;
  };
};

template <DType A, DType B, int TileM, int TileN, bool FastAccum>
struct Config {
  static constexpr DType kA = A, kB = B;
  static constexpr int kTileM = TileM, kTileN = TileN;
  static constexpr bool kFastAccum = FastAccum;

  static constexpr Op::Traits traits(Schedule schedule) { return {schedule, A, B, TileM, TileN, FastAccum}; }
};

// Shared memory of a Split kernel: its pipeline, the partial sums sent to it, then scales and barriers.
struct SplitMemory {
  static constexpr int kMaxStages = 32;
  int stage_bytes, inbox_offset, control_offset, bytes;

  constexpr SplitMemory(int tile_m, int tile_n, const Options& options)
      : stage_bytes((tile_m + options.width) * kPromotionDepth),
        // wgmma reads all of the last stage's tile_n rows, though only `width` of them count.
        inbox_offset(options.stages * stage_bytes + (tile_n - options.width) * kPromotionDepth),
        control_offset(inbox_offset + (options.split - 1) * ceil_div(tile_m / 8, options.split) * 8 * tile_n * 4),
        bytes(control_offset + 4 * (tile_m + 2 * tile_n) + 16 * (kMaxStages + 1)) {}
};

}  // namespace hilt::gemm
