// out[M, N] = activation(a[M, K] * b[N, K]^T * scale_a * scale_b + bias) + residual.
//
// Both operands have 8 bits, or both are floats of one dtype ("dense"), or a has 16 bits and b is decoded to match.
#pragma once

#include "hilt/gemm.hpp"
#include "kernels/common/math.hpp"

namespace hilt::gemm {

// FP8 tensor cores sum this many products along K before the sum moves to an fp32 register.
constexpr int kPromotionDepth = 128;

constexpr int kMaxBatch = 65535;  // Of one launch, as for a grid's second dimension.

enum class Schedule {
  Collective,  // Built by CUTLASS. Byte scales are on both sides, swizzled, and count rows from the panel.
  Mma,         // One block for each tile, on mma.sync.
  Split,       // Weights are wgmma's first operand, and a cluster may divide K. For few tokens and decoded weights.
  Persistent   // One block for each multiprocessor, looping over tiles.
};

// Scales that change along K, and so cannot wait for the epilogue. With 8-bit operands both sides have them.
enum class Blocks {
  None,
  Fp32,      // One for each 128 elements of a row.
  Fp32Tile,  // The same, where each aligned run of 64 rows of b shares them.
  Mx,        // E8M0, for each 32.
  Nv         // E4M3, for each 16.
};

constexpr int block_length(Blocks blocks) { return blocks == Blocks::Mx ? 32 : blocks == Blocks::Nv ? 16 : 128; }
constexpr bool has_byte_scales(Blocks blocks) { return blocks == Blocks::Mx || blocks == Blocks::Nv; }
constexpr int64_t row_bytes(DType dtype, int64_t k) {
  return dtype == DType::E2M1 ? ceil_div(k, 2) : k * size_of(dtype);
}

// Of 32 bits, that hold one row's scales for `depth` elements. Byte scales may start anywhere in their first word.
constexpr int scale_words(Blocks blocks, int depth) {
  if (blocks == Blocks::None) return 0;
  const int count = ceil_div(depth, block_length(blocks));
  return has_byte_scales(blocks) ? ceil_div(count, 4) + 1 : count;
}

// Whether a Persistent tile of this width can store half of its columns, as SwiGLU needs.
constexpr bool can_gate(int tile_n) { return tile_n % 128 == 0; }

// Strides count bytes, and byte scales are dense along K. Row r has the scales of line r >> row_shift.
struct BlockScales {
  const uint8_t* data;
  int64_t row_stride, block_stride;
  int row_shift;
};

// Dense rows that start on multiples of 16 bytes. Strides count bytes.
struct Operand {
  const uint8_t* data;
  int64_t stride;
  int64_t up_offset;  // From a gate row of b to its up row.
  BlockScales scales;
  int64_t batch_stride = 0;
  bool transposed = false;  // Memory holds K rows of M, or of N, elements.
};

// An integer for int32 output, and otherwise a float.
union Coefficient {
  float real = 1;
  int32_t integer;
};

// A null scale is one, a null bias or residual is zero, and a stride of zero repeats one value.
struct Epilogue {
  const float* scale_a;
  const float* scale_b;
  const void* bias;
  const void* residual;
  void* out;
  int64_t scale_a_stride, scale_b_stride, bias_stride, residual_row_stride, residual_col_stride, out_stride;
  DType bias_dtype, residual_dtype, out_dtype;
  Activation activation;
  bool in_pairs;  // Two neighbouring elements of out, and of the residual, can always be moved together.
  Coefficient alpha = {}, beta = {};  // Multiply the sums and the residual.
  int64_t residual_batch_stride = 0, out_batch_stride = 0;
};

// Choices that need no separate kernel.
struct Options {
  int split = 1;      // Blocks that divide K: at most 8 for Split, and otherwise 1 unless the kernel leaves_parts.
  int width = 0;      // Split: rows of b that a tile really covers, a multiple of 8, so that tiles fill the GPU evenly.
  int stages = 4;     // Split: depth of the pipeline.
  int prefetch = 0;   // Split: most 128-byte lines of each row of b that go to L2 while the previous kernel ends.
  int lead = 0;       // Split: steps before its last load at which a block lets the next kernel start.
  int cluster_m = 1;  // Persistent: blocks that share their tile of b, 1 or 2.
  int cluster_n = 1;  // Persistent: blocks that share their tile of a, 1 or 2.
  int swap = 0;       // Persistent, dense: a and b, and m and n, have changed places, so tiles are stored transposed.
  int group = 8;      // Tiles along M that are finished before moving on, to stay in L2.
};

struct Op {
  static constexpr const char* kName = "gemm";

  struct Traits {
    Schedule schedule;
    DType a, b;
    Blocks blocks;
    int tile_m, tile_n;
    int depth;             // Elements of K in one step of the pipeline.
    bool fast_accum;       // Trades accuracy for speed. With fp32 operands, this is TF32.
    bool in_fp64 = false;  // fp32 operands are widened for the fp64 tensor cores.

    constexpr bool is_dense() const { return is_float(b); }
    constexpr bool decodes() const { return is_float(a) && !is_dense(); }
    constexpr bool takes_batches() const { return is_dense() || a == DType::I8; }
    // On Hopper a transposed tile lies in shared memory as square panels, whose side is the depth. wgmma reads them
    // only in 16 bits, so TF32 must pass through registers, as only its tall operand can.
    constexpr bool reads_transposed_a() const {
      return schedule == Schedule::Split ? size_of(b) == 2 && tile_m % depth == 0
                                         : is_dense() && schedule == Schedule::Persistent;
    }
    constexpr bool reads_transposed_b() const {
      return size_of(b) == 2 || (is_dense() && schedule != Schedule::Persistent);
    }
    // Such a kernel divides K without a cluster. Each part's sums go to memory, for SumPartsOp.
    constexpr bool leaves_parts() const { return is_dense() && schedule != Schedule::Split; }
    constexpr bool can_swap() const { return is_dense() && schedule == Schedule::Persistent; }
    // Such a Split kernel stays on its multiprocessor for many tiles, and does not divide K.
    constexpr bool loops() const { return decodes() && tile_m >= 128; }
    // Such a Split kernel multiplies on mma.sync, and its warps divide each step along K.
    constexpr bool slices() const { return decodes() && tile_m <= (b == DType::E2M1 ? 32 : 16); }
    // Elements of K whose scales a Split kernel copies at once. Each row of a copy takes a cycle of shared memory.
    constexpr int scale_depth() const {
      return !decodes() ? depth : block_length(blocks) * (has_byte_scales(blocks) ? 16 : 4);
    }
  };

  // One launch may cover a panel of the whole product. Rows count from the panel in a, b, out and the residual, and
  // from the whole operand in everything else.
  struct Args {
    Operand a, b;
    int m, n, k;  // n counts output columns: under SwiGLU each has two rows of b.
    int64_t first_token, first_feature;
    int64_t up_features;  // From a gate row to its up row.
    Epilogue epilogue;
    Options options;
    int batch = 1;       // At most kMaxBatch.
    int part_steps = 0;  // If not zero, the batch shares its operands, and each member takes this many steps along K.

    constexpr bool gated() const { return epilogue.activation == Activation::Swiglu; }
  };
};

template <DType A, DType B, Blocks Scales, int TileM, int TileN, int Depth, bool FastAccum>
struct Config {
  static constexpr DType kA = A, kB = B;
  static constexpr Blocks kBlocks = Scales;
  static constexpr int kTileM = TileM, kTileN = TileN, kDepth = Depth;
  static constexpr bool kFastAccum = FastAccum, kDense = is_float(B), kDecodes = is_float(A) && !kDense;
  static constexpr bool kIntegers = A == DType::I8;
  static constexpr int kRowBytesA = row_bytes(A, Depth), kRowBytesB = row_bytes(B, Depth);

  static constexpr Op::Traits traits(Schedule schedule, bool in_fp64 = false) {
    return {schedule, A, B, Scales, TileM, TileN, Depth, FastAccum, in_fp64};
  }
};

// Shared memory of a Split kernel: its pipeline's operands and scales, the partial sums sent to it or the strips of
// output that it stores, then the rest.
struct SplitMemory {
  static constexpr int kMaxStages = 32, kStripTokens = 64, kStrips = 2;
  int token_bytes, stage_bytes, scale_bytes, scales_offset, inbox_offset, control_offset, bytes;

  constexpr SplitMemory(const Op::Traits& tile, const Options& options)
      : token_bytes(tile.tile_m * row_bytes(tile.a, tile.depth)),
        stage_bytes(token_bytes + round_up(options.width * row_bytes(tile.b, tile.depth), 1024)),
        scale_bytes(4 * scale_words(tile.blocks, tile.scale_depth()) *
                    (tile.tile_n + (tile.decodes() ? 0 : tile.tile_m))),
        // All of the last stage's tile_n rows are read, though only `width` of them count.
        scales_offset(options.stages * stage_bytes + (tile.tile_n - options.width) * row_bytes(tile.b, tile.depth)),
        inbox_offset(round_up(scales_offset + options.stages * scale_bytes, tile.loops() ? 1024 : 16)),
        control_offset(inbox_offset + tile.tile_n * (tile.loops() ? kStrips * kStripTokens * 2
                                                                  : (options.split - 1) *
                                                                        ceil_div(tile.tile_m / 8, options.split) * 32)),
        bytes(control_offset + 4 * (tile.tile_m + 2 * tile.tile_n) + 16 * (kMaxStages + 2)) {}
};

}  // namespace hilt::gemm
