// What hilt hands to the Blackwell kernels, against CUTLASS's own layouts and checks. No kernel is compiled or run.
#include <gtest/gtest.h>

#include "kernels/cast/swizzle.cuh"
#include "kernels/gemm/collective.cuh"
#include "runtime/gemm_collective.hpp"

namespace hilt::gemm {
namespace {

template <Family F, DType D, Blocks B, int Side, int Depth>
using Instance = CollectiveGemm<F, Config<D, D, B, Side, Side, Depth, false>>;

// Each format, on each family, with both of sm100's tiles among them.
using Instances = testing::Types<Instance<Family::Sm100, DType::E4M3, Blocks::None, 256, 128>,
                                 Instance<Family::Sm100, DType::E4M3, Blocks::Mx, 128, 128>,
                                 Instance<Family::Sm100, DType::E2M1, Blocks::Mx, 128, 256>,
                                 Instance<Family::Sm100, DType::E2M1, Blocks::Nv, 256, 256>,
                                 Instance<Family::Sm120, DType::E4M3, Blocks::None, 128, 128>,
                                 Instance<Family::Sm120, DType::E4M3, Blocks::Mx, 128, 128>,
                                 Instance<Family::Sm120, DType::E2M1, Blocks::Mx, 128, 128>,
                                 Instance<Family::Sm120, DType::E2M1, Blocks::Nv, 128, 128>>;

alignas(256) uint8_t memory[5][256];

template <class Gemm>
class Collective : public testing::Test {
 protected:
  static Op::Args args_for(int m, int n, int k, DType out = DType::BF16, Activation activation = Activation::None) {
    const int64_t bytes = round_up(row_bytes(Gemm::kTraits.a, k), 16);
    Op::Args args{};
    args.a = {memory[0], bytes + 16, 0, {memory[1], 0, 0, 0}};
    args.b = {memory[2], bytes + 48, 0, {memory[3], 0, 0, 0}};
    std::tie(args.m, args.n, args.k) = std::tuple(m, n, k);
    args.epilogue.out = memory[4];
    args.epilogue.out_stride = round_up(n, 8) + 8;
    args.epilogue.out_dtype = out;
    args.epilogue.activation = activation;
    return args;
  }

  static auto describe(const Op::Args& args) { return Gemm::arguments(args, {nullptr, 0, 148}); }

  static Problem problem_of(const Op::Args& args) {
    const Op::Traits kernel = Gemm::kTraits;
    const Matrix out{args.epilogue.out, args.epilogue.out_dtype, args.m, args.n, args.epilogue.out_stride};
    return {args.m, args.n, args.k, kernel.a, kernel.b, kernel.blocks, args.gated(), false, is_tma_output(out)};
  }
};
TYPED_TEST_SUITE(Collective, Instances);

TYPED_TEST(Collective, TakesExactlyWhatCutlassCanImplement) {
  const Op::Traits traits = TypeParam::kTraits;
  int taken = 0;
  for (int m : {1, 33, 257}) {
    for (int n : {1, 8, 132, 2112}) {
      for (int k : {8, 16, 32, 48, 100, 2880}) {
        for (DType out : {DType::BF16, DType::F16, DType::F32}) {
          for (Activation activation : {Activation::Gelu, Activation::Swiglu}) {
            const Op::Args args = this->args_for(m, n, k, out, activation);
            const bool takes = can_run(traits, this->problem_of(args));
            taken += takes;
            ASSERT_EQ(takes, TypeParam::Kernel::can_implement(this->describe(args))) << m << " x " << n << " x " << k;
          }
        }
      }
    }
  }
  EXPECT_GT(taken, 0);
}

TYPED_TEST(Collective, NeedsNoWorkspace) {
  EXPECT_EQ(TypeParam::Kernel::get_workspace_size(this->describe(this->args_for(5000, 5000, 8192))), 0u);
}

TYPED_TEST(Collective, StridesReachTheLastElementOfEachMatrix) {
  const int m = 3 << 20, n = 2112, k = 2880;  // Past 2^32 bytes.
  const Op::Args args = this->args_for(m, n, k);
  const auto described = this->describe(args);
  const auto last = [](int rows, int cols, auto stride) {
    return cute::make_layout(cute::make_shape(rows, cols, 1), stride)(rows - 1, cols - 1, 0);
  };
  constexpr int kBits = cutlass::sizeof_bits_v<typename TypeParam::Kernel::ElementA>;
  const int64_t last_byte = row_bytes(TypeParam::kTraits.a, k) - 1;
  EXPECT_EQ(last(m, k, described.mainloop.dA) * kBits / 8, (m - 1) * args.a.stride + last_byte);
  EXPECT_EQ(last(n, k, described.mainloop.dB) * kBits / 8, (n - 1) * args.b.stride + last_byte);
  EXPECT_EQ(last(m, n, described.epilogue.dD), (m - 1) * args.epilogue.out_stride + n - 1);
  EXPECT_EQ(static_cast<const void*>(described.mainloop.ptr_A), args.a.data);
  EXPECT_EQ(static_cast<const void*>(described.mainloop.ptr_B), args.b.data);
}

template <class Gemm>
using ScaledCollective = Collective<Gemm>;
using ScaledInstances = testing::Types<Instance<Family::Sm100, DType::E4M3, Blocks::Mx, 128, 128>,
                                       Instance<Family::Sm100, DType::E2M1, Blocks::Nv, 256, 256>,
                                       Instance<Family::Sm120, DType::E2M1, Blocks::Mx, 128, 128>,
                                       Instance<Family::Sm120, DType::E2M1, Blocks::Nv, 128, 128>>;
TYPED_TEST_SUITE(ScaledCollective, ScaledInstances);

TYPED_TEST(ScaledCollective, ReadsEachScaleWhereTheSwizzleWritesIt) {
  constexpr int kLength = block_length(TypeParam::kTraits.blocks);
  const auto check = [](auto layout, int rows, int k) {
    const int blocks = ceil_div(k, kLength);
    ASSERT_EQ(cute::cosize(layout), swizzled_size(rows, blocks));
    for (int byte = 0; byte < swizzled_size(rows, blocks); ++byte) {
      const auto [row, col] = cast::unswizzled(byte / 512, byte % 512 / 4, blocks);
      const int first = (col + byte % 4) * kLength;
      ASSERT_EQ(layout(int(row), first, 0), byte);
      ASSERT_EQ(layout(int(row), first + kLength - 1, 0), byte);
    }
  };
  for (int k : {32, 128, 416, 2880}) {
    const Op::Args args = this->args_for(259, 520, k);
    const auto loop = this->describe(args).mainloop;
    check(loop.layout_SFA, args.m, k);
    check(loop.layout_SFB, args.n, k);
    EXPECT_EQ(static_cast<const void*>(loop.ptr_SFA), args.a.scales.data);
    EXPECT_EQ(static_cast<const void*>(loop.ptr_SFB), args.b.scales.data);
  }
}

TEST(CollectiveOutput, HasRowsThatStartOn16Bytes) {
  EXPECT_TRUE(is_tma_output({memory[0], DType::F16, 2, 8, 16}));
  EXPECT_FALSE(is_tma_output({memory[0], DType::F16, 2, 8, 12}));
  EXPECT_FALSE(is_tma_output({memory[0] + 2, DType::F16, 2, 8, 16}));
}

TEST(CollectiveModel, PairsBlocksOnlyWhenTheyFillTheGpu) {
  const auto time = [](int side, int m) {
    const Op::Traits kernel{Schedule::Collective, DType::E4M3, DType::E4M3, Blocks::None, side, side, 128, false};
    return estimate(kernel, {m, 4096, 4096, kernel.a, kernel.b, kernel.blocks, false, false, true}, 148).microseconds;
  };
  EXPECT_LT(time(128, 256), time(256, 256));
  EXPECT_GT(time(128, 8192), time(256, 8192));
}

}  // namespace
}  // namespace hilt::gemm
