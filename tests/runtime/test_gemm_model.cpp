#include <gtest/gtest.h>

#include <cmath>

#include "runtime/gemm_model.hpp"

namespace hilt::gemm {
namespace {

constexpr DType kE4M3 = DType::E4M3;
constexpr int kH100 = 132;

Op::Traits tile(Schedule schedule, int m, int n, bool fast_accum = false) {
  return {schedule, kE4M3, kE4M3, Blocks::None, m, n, kPromotionDepth, fast_accum};
}

Problem problem(int m, int n, int k, bool fast_accum = false) {
  return {m, n, k, kE4M3, kE4M3, Blocks::None, false, fast_accum};
}

TEST(GemmModel, FastAccumulationIsOptIn) {
  const Op::Traits fast = tile(Schedule::Persistent, 128, 256, true);
  EXPECT_FALSE(can_run(fast, problem(4096, 4096, 4096)));
  EXPECT_TRUE(can_run(fast, problem(4096, 4096, 4096, true)));
}

TEST(GemmModel, OnlyThePortableKernelTakesAnEmptySum) {
  EXPECT_TRUE(can_run(tile(Schedule::Mma, 16, 32), problem(8, 8, 0)));
  EXPECT_FALSE(can_run(tile(Schedule::Split, 16, 64), problem(8, 8, 0)));
}

TEST(GemmModel, FewTokensSplitAndManyPersist) {
  const Op::Traits split = tile(Schedule::Split, 16, 64), persistent = tile(Schedule::Persistent, 128, 128);
  const Problem few = problem(16, 2048, 8192), many = problem(8192, 4096, 4096);
  EXPECT_LT(estimate(split, few, kH100).microseconds, estimate(persistent, few, kH100).microseconds);
  EXPECT_GT(estimate(split, many, kH100).microseconds, estimate(persistent, many, kH100).microseconds);
  EXPECT_GT(estimate(split, few, kH100).options.split, 1);
}

TEST(GemmModel, DecodingPlansCanLaunchAndTheirClustersRunAtOnce) {
  for (int tile_m : {8, 16, 64, 128}) {
    const Op::Traits kernel{Schedule::Split, DType::BF16, DType::E2M1, Blocks::Mx, tile_m, 64, 128, false};
    for (int m : {1, 64, 1 << 30}) {
      for (int n : {1, 2560, 5888, 1 << 30}) {
        for (int k : {1, 9728, 1 << 30}) {
          const auto [options, time] = estimate(kernel, {m, n, k, kernel.a, kernel.b, Blocks::Mx, false, false}, kH100);
          EXPECT_TRUE(std::isfinite(time) && options.width % 8 == 0 && options.width > 0 && options.width <= 64);
          const int bytes = SplitMemory(kernel, options).bytes;
          EXPECT_LE(bytes, 227 * 1024);
          if (options.split == 1) continue;
          const int64_t blocks = int64_t{options.split} * ceil_div(m, tile_m) * ceil_div(n, options.width);
          EXPECT_LE(blocks, kH100 * (227 * 1024 / bytes));
        }
      }
    }
  }
}

TEST(GemmModel, EverySplitPlanCanLaunch) {
  for (int tile_m : {16, 64, 128}) {
    for (int m : {1, 200, 1 << 30}) {
      for (int n : {1, 4096, 1 << 30}) {
        for (int k : {1, 129, 7168, 1 << 30}) {
          const Options options = estimate(tile(Schedule::Split, tile_m, 64), problem(m, n, k), kH100).options;
          EXPECT_LE(options.split, std::min(8, ceil_div(k, kPromotionDepth)));
          EXPECT_TRUE(options.stages >= 2 && options.stages <= SplitMemory::kMaxStages);
          EXPECT_LE(SplitMemory(tile(Schedule::Split, tile_m, 64), options).bytes, 227 * 1024);
        }
      }
    }
  }
}

TEST(GemmModel, EveryDensePlanCanLaunch) {
  for (auto [tile_m, tile_n] : {std::pair(16, 64), {128, 64}, {128, 128}}) {
    const Op::Traits kernel{Schedule::Split, DType::BF16, DType::BF16, Blocks::None, tile_m, tile_n, 64, false};
    for (int m : {1, 200, 1 << 30}) {
      for (int n : {1, 4096, 1 << 30}) {
        for (int k : {1, 129, 7168, 1 << 30}) {
          for (bool transposed : {false, true}) {
            Problem dense{m, n, k, DType::BF16, DType::BF16, Blocks::None, false, false};
            dense.b_transposed = transposed;
            const auto [options, time] = estimate(kernel, dense, kH100);
            EXPECT_TRUE(std::isfinite(time));
            EXPECT_LE(options.split, ceil_div(k, 64));
            EXPECT_TRUE(transposed ? options.width == tile_n : options.width % 8 == 0 && options.width <= tile_n);
            EXPECT_LE(SplitMemory(kernel, options).bytes, 227 * 1024);
          }
        }
      }
    }
  }
}

TEST(GemmModel, NoPartOfKIsEmptyAndTheirSumsFitInScratchMemory) {
  const Op::Traits kernel{Schedule::Persistent, DType::BF16, DType::BF16, Blocks::None, 128, 128, 64, false};
  for (int side : {1, 200, 2000, 1 << 30}) {
    for (int k : {1, 129, 7168, 1 << 30}) {
      const Problem dense{side, side, k, DType::BF16, DType::BF16, Blocks::None, false, false};
      for (const Options& options : {estimate(kernel, dense, kH100).options, fit(kernel, dense, {.split = 50})}) {
        const int steps = ceil_div(k, 64), parts = options.split;
        EXPECT_LT((parts - 1) * ceil_div(steps, parts), steps);
        EXPECT_TRUE(parts == 1 || 4.0 * parts * side * side <= 32 << 20);
      }
    }
  }
  EXPECT_GT(estimate(kernel, {128, 128, 1 << 20, kernel.a, kernel.b, Blocks::None, false, false}, kH100).options.split,
            8);
}

TEST(GemmModel, OperandsSwapOnlyUnderASimpleEpilogue) {
  const Op::Traits kernel{Schedule::Persistent, DType::F32, DType::F32, Blocks::None, 128, 256, 32, true};
  Problem dense{1024, 8192, 4096, DType::F32, DType::F32, Blocks::None, false, false};
  dense.b_transposed = dense.tf32 = true;
  EXPECT_FALSE(estimate(kernel, dense, kH100).options.swap || fit(kernel, dense, {.swap = 1}).swap);
  dense.swappable = true;
  EXPECT_TRUE(estimate(kernel, dense, kH100).options.swap);
}

}  // namespace
}  // namespace hilt::gemm
