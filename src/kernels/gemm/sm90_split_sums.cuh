// The end of a Split kernel's tile: the blocks of a cluster add up their sums, and each finishes its share.
//
// A thread holds two rows of weights for every token. Its four sums for eight tokens are a patch. Each block sends
// every patch to the block that owns it, which adds them in a fixed order.
#pragma once

#include <cute/arch/copy_sm75.hpp>
#include <numeric>

#include "kernels/gemm/sm90_split_strips.cuh"

#include "kernels/gemm/epilogue.cuh"

namespace hilt::gemm {

// Rank r owns `each` patches from r * each on. Its inbox holds, for each other rank in order and each of those patches,
// every consumer thread's four sums.
template <int TileM, int TileN, bool Integers, bool HasStrips>
class SplitSums {
  static constexpr int kPatches = TileM / 8, kThreads = 2 * TileN;
  using Sums = float[TileM / 2];

 public:
  __device__ SplitSums(int rank, int split, void* inbox)
      : rank_(rank),
        split_(split),
        each_(ceil_div(kPatches, split)),
        inbox_(static_cast<float4*>(inbox) + threadIdx.x) {}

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
        sums[4 * j] = add_sums<Integers>(sums[4 * j], patch.x);
        sums[4 * j + 1] = add_sums<Integers>(sums[4 * j + 1], patch.y);
        sums[4 * j + 2] = add_sums<Integers>(sums[4 * j + 2], patch.z);
        sums[4 * j + 3] = add_sums<Integers>(sums[4 * j + 3], patch.w);
      }
    }
  }

  // Rows before `first_own_row` belong to the tile above, and the tile has `cols` output columns.
  __device__ __forceinline__ void finish(Sums& sums, const Tile<1>& tile, int first_own_row, int cols,
                                         const Factors<TileM, TileN>& factors, Strips& strips) const {
    const Epilogue& epilogue = tile.args.epilogue;
    const int col = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
    const bool in_strips = HasStrips && strips.map;  // They are stored whole, and the tile above writes the same bits.
    const Share share{tile,
                      factors,
                      {factors.columns[col], factors.columns[col + 8]},
                      in_strips ? 0 : max(first_own_row - tile.first_row, 8 * rank_ * each_),
                      min(min(TileM, tile.args.m - tile.first_row), 8 * (rank_ + 1) * each_),
                      cols};
    if constexpr (Integers) {
      if (epilogue.out_dtype == DType::I32) return finish_in_general<true>(sums, share, strips);
      convert_integers(sums);
    }
    const bool plain = !in_strips && epilogue.in_pairs && epilogue.activation == Activation::None && !epilogue.residual;
    if (plain && epilogue.out_dtype == DType::BF16) {
      finish_plainly<__nv_bfloat16>(sums, share);
    } else if (plain && epilogue.out_dtype == DType::F16) {
      finish_plainly<__half>(sums, share);
    } else {
      finish_in_general(sums, share, strips);
    }
  }

 private:
  // This block finishes the tile's rows from `first` to before `last`.
  struct Share {
    const Tile<1>& tile;
    const Factors<TileM, TileN>& factors;
    float2 columns[2];
    int first, last, cols;

    __device__ __forceinline__ float scaled(float sum, int token, int i) const {
      return gemm::finish(sum, factors.rows[token + threadIdx.x % 4 * 2 + Place::down(i)], columns[i / 2 % 2]);
    }
  };

  // Turns each 8 x 8 matrix so that a lane holds two neighbouring features of one token.
  template <class T>
  static __device__ __forceinline__ void finish_plainly(const Sums& sums, const Share& share) {
    const Epilogue& epilogue = share.tile.args.epilogue;
    const int row = threadIdx.x % 32 / 4, col = threadIdx.x / 32 * 16 + threadIdx.x % 4 * 2;
    T* out = out_at<T>(epilogue, Place{share.tile.batch, share.tile.first_row + row, share.tile.first_col + col});
#pragma unroll
    for (int i = 0; i < TileM / 2; i += 2) {
      const int token = Place::down(i), across = i / 2 % 2 * 8;
      uint32_t pair;
      cute::SM75_U32x1_MOVM_T::copy(make_pair<T>(share.scaled(sums[i], 0, i), share.scaled(sums[i + 1], 0, i + 1)),
                                    pair);
      if (token + row >= share.first && token + row < share.last && col + across < share.cols) {
        *reinterpret_cast<uint32_t*>(out + across) = pair;
      }
      if (across) out += 8 * epilogue.out_stride;
    }
  }

  template <bool ToIntegers = false>
  static __device__ __forceinline__ void finish_in_general(const Sums& sums, const Share& share, Strips& strips) {
    constexpr int kTokens = HasStrips ? Strips::kTokens : std::gcd(TileM, 32);
    const Tile<1>& tile = share.tile;
    const Op::Args& args = tile.args;
    const int col = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
#pragma unroll 1
    for (int token = share.first / kTokens * kTokens; token < share.last; token += kTokens) {
      float values[kTokens / 2];
      take_run(values, sums, token / kTokens);
#pragma unroll
      for (int i = 0; i < kTokens / 2 && !ToIntegers; ++i) values[i] = share.scaled(values[i], token, i);
      if (!ToIntegers && args.gated()) {
#pragma unroll
        for (int i = 0; i < kTokens / 2; ++i) values[i] = swiglu(values[i], __shfl_down_sync(~0u, values[i], 4));
      }
      const int row = token + threadIdx.x % 4 * 2;
      const Place place{.batch = tile.batch,
                        .row = tile.first_row + row,
                        .col = tile.first_col + outputs_of(args, col),
                        .first_down = share.first - row,
                        .downs = max(0, share.last - share.first),
                        .second_across = outputs_of(args, 8),
                        .acrosses = tile.is_up(col) ? 0 : share.cols - outputs_of(args, col)};
      if constexpr (ToIntegers) {
        complete_integers(values, args.epilogue, place, false);
      } else {
        activate_and_add(values, args.epilogue, place);
        if constexpr (HasStrips) {
          if (strips.map) {
            strips.store(values, tile, token);
            continue;
          }
        }
        store<1>(values, args.epilogue, place);
      }
    }
  }

  struct Place {
    int batch, row, col, first_down, downs, second_across, acrosses;
    static __device__ int down(int i) { return i / 4 * 8 + i % 2; }
    __device__ int across(int i) const { return i / 2 % 2 * second_across; }
    __device__ bool has(int i) const {
      return static_cast<unsigned>(down(i) - first_down) < downs && across(i) < acrosses;
    }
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
