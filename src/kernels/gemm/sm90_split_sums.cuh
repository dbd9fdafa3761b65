// The end of a Split kernel's tile: the blocks of a cluster add up their sums, and each finishes its share.
//
// A thread holds two rows of weights for every token. Its four sums for eight tokens are a patch. Each block sends every
// patch to the block that owns it, which adds them in a fixed order.
#pragma once

#include "kernels/gemm/sm90_pipeline.cuh"
#include "kernels/gemm/epilogue.cuh"

namespace hilt::gemm {

// Rank r owns `each` patches from r * each on. Its inbox holds, for each other rank in order and each of those patches,
// every consumer thread's four sums.
template <int TileM, int TileN>
class SplitSums {
  static constexpr int kPatches = TileM / 8, kThreads = 2 * TileN;
  using Sums = float[TileM / 2];

 public:
  __device__ SplitSums(int rank, int split, void* inbox)
      : rank_(rank), split_(split), each_(ceil_div(kPatches, split)), inbox_(static_cast<float4*>(inbox) + threadIdx.x) {}

  __device__ __forceinline__ int incoming_bytes() const {
    return max(0, min(each_, kPatches - rank_ * each_)) * (split_ - 1) * kThreads * sizeof(float4);
  }

  __device__ __forceinline__ void send(const Sums& sums, Barrier& delivered) const {
    int owner = 0, slot = 0;
#pragma unroll
    for (int j = 0; j < kPatches; ++j) {
      const int sender = rank_ - (rank_ > owner);
      if (owner != rank_) store_remote(sums + 4 * j, inbox_ + (sender * each_ + slot) * kThreads, delivered, owner);
      if (++slot == each_) {
        slot = 0;
        ++owner;
      }
    }
  }

  __device__ __forceinline__ void gather(Sums& sums) const {
#pragma unroll 1
    for (int sender = 0; sender < split_ - 1; ++sender) {
      const float4* from = inbox_ + (sender - rank_) * each_ * kThreads;
#pragma unroll
      for (int j = 0; j < kPatches; ++j) {
        const float4 patch = static_cast<unsigned>(j - rank_ * each_) < each_ ? from[j * kThreads] : float4{};
        sums[4 * j] += patch.x;
        sums[4 * j + 1] += patch.y;
        sums[4 * j + 2] += patch.z;
        sums[4 * j + 3] += patch.w;
      }
    }
  }

  // Rows before `first_own_row` belong to the tile above, and the tile has `cols` output columns.
  __device__ __forceinline__ void finish(const Sums& sums, const Tile<1>& tile, int first_own_row, int cols,
                                         const Factors<TileM, TileN>& factors) const {
    constexpr int kTokens = TileM % 32 == 0 ? 32 : 16;  // At a time, which bounds the registers in use.
    const Op::Args& args = tile.args;
    const int lane = threadIdx.x % 32, col = threadIdx.x / 32 * 16 + lane / 4;
    const float2 columns[] = {factors.columns[col], factors.columns[col + 8]};
    const int first = max(first_own_row - tile.first_row, 8 * rank_ * each_);
    const int last = min(args.m - tile.first_row, 8 * (rank_ + 1) * each_);
#pragma unroll
    for (int token = 0; token < TileM; token += kTokens) {
      if (token + kTokens <= first || token >= last) continue;
      const int row = token + lane % 4 * 2;
      float values[kTokens / 2];
#pragma unroll
      for (int i = 0; i < kTokens / 2; ++i) {
        values[i] = gemm::finish(sums[token / 2 + i], factors.rows[row + Place::down(i)], columns[i / 2 % 2]);
      }
      if (args.gated()) {
#pragma unroll
        for (int i = 0; i < kTokens / 2; ++i) values[i] = swiglu(values[i], __shfl_down_sync(~0u, values[i], 4));
      }
      activate(values, args.epilogue.activation);
      const Place place{.row = tile.first_row + row,
                        .col = tile.first_col + outputs_of(args, col),
                        .first_down = first - row,
                        .downs = max(0, last - first),
                        .second_across = outputs_of(args, 8),
                        .acrosses = tile.is_up(col) ? 0 : cols - outputs_of(args, col)};
      if (args.epilogue.residual) add_residual<1>(values, args.epilogue, place);
      store<1>(values, args.epilogue, place);
    }
  }

 private:
  struct Place {
    int row, col, first_down, downs, second_across, acrosses;
    static __device__ int down(int i) { return i / 4 * 8 + i % 2; }
    __device__ int across(int i) const { return i / 2 % 2 * second_across; }
    __device__ bool has(int i) const { return static_cast<unsigned>(down(i) - first_down) < downs && across(i) < acrosses; }
  };

  static __device__ __forceinline__ void store_remote(const float* four, float4* target, Barrier& barrier, int rank) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];" ::"r"(
            cute::set_block_rank(cute::cast_smem_ptr_to_uint(target), rank)),
        "r"(cute::set_block_rank(cute::cast_smem_ptr_to_uint(&barrier), rank)), "f"(four[0]), "f"(four[1]),
        "f"(four[2]), "f"(four[3])
        : "memory");
  }

  int rank_, split_, each_;
  float4* inbox_;
};

}  // namespace hilt::gemm
