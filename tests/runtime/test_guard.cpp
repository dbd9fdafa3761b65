// Which kernel a product gets on a simulated Blackwell GPU, when its native kernels are right and when they are not.
#include <gmock/gmock.h>

#include <bit>

#include "runtime/exact_values.hpp"
#include "runtime/gemm_swizzled.hpp"
#include "runtime/private_stream.hpp"
#include "runtime/registry.hpp"
#include "simulated_gpu.hpp"

namespace hilt::gemm {
namespace {

using testing::HasSubstr;

constexpr DType kE4M3 = DType::E4M3;
constexpr Op::Traits kNativeFp8{Schedule::Collective, kE4M3, kE4M3, Blocks::None, 16, 16, 32, false};
constexpr Op::Traits kNativeMx{Schedule::Collective, kE4M3, kE4M3, Blocks::Mx, 16, 16, 32, false};
constexpr Op::Traits kPortableFp8{Schedule::Mma, kE4M3, kE4M3, Blocks::None, 16, 16, 32, false};
constexpr Op::Traits kPortableMx{Schedule::Mma, DType::BF16, kE4M3, Blocks::Mx, 16, 16, 32, false};

using Launch = cudaError_t (*)(const Op::Traits&, Op::Args);

cudaError_t correct(const Op::Traits& kernel, Op::Args args) {
  simulated::multiply(kernel, args);
  return cudaSuccess;
}

Launch native_launch;
int native_launches;

template <const Op::Traits& Kernel>
cudaError_t launch(const void* args, const Queue&) {
  const bool native = Kernel.schedule == Schedule::Collective;
  native_launches += native;
  return (native ? native_launch : correct)(Kernel, *static_cast<const Op::Args*>(args));
}

const Row kRows[] = {{"native", Op::kName, Family::Sm100, &kNativeFp8, launch<kNativeFp8>},
                     {"native_mx", Op::kName, Family::Sm100, &kNativeMx, launch<kNativeMx>},
                     {"portable", Op::kName, Family::Sm80, &kPortableFp8, launch<kPortableFp8>},
                     {"portable_mx", Op::kName, Family::Sm80, &kPortableMx, launch<kPortableMx>}};

class Guard : public testing::Test {
 protected:
  struct Result {
    std::vector<uint16_t> bits;
    std::string kernel, message;
  };

  static int gpu_with(Launch native) {
    native_launch = native;
    native_launches = 0;
    return simulated::add_gpu({&kRows[0], &kRows[1], &kRows[2], &kRows[3]});
  }

  static Result product(int gpu, Format format, int m = 150, int n = 136, int k = 272, bool capture = false) {
    PrivateStream stream(gpu);
    std::minstd_rand random;
    const auto draw = [&](DType dtype, int64_t rows, int64_t cols) -> Matrix {
      const float choices[] = {0.5, 1, 2};
      return {stream.upload(draw_exact(choices, dtype, rows * cols, random)), dtype, rows, cols, cols};
    };
    const FormatTraits traits = traits_of(format);
    const QuantizedMatrix a{format, k, draw(kE4M3, m, k), draw(traits.scale, m, traits.scale_cols(k))};
    const QuantizedMatrix b{format, k, draw(kE4M3, n, k), draw(traits.scale, n, traits.scale_cols(k))};
    std::vector<uint16_t> bits(m * n);
    simulated::capture_mode = cudaStreamCaptureModeGlobal;
    simulated::capturing = capture;
    testing::internal::CaptureStderr();
    scaled_gemm(stream.context(), a, b, {}, {bits.data(), DType::BF16, m, n, n});
    simulated::capturing = false;
    EXPECT_EQ(simulated::capture_mode, cudaStreamCaptureModeGlobal);
    return {bits, last_launched(), testing::internal::GetCapturedStderr()};
  }

  static std::vector<uint16_t> portable_product(Format format) {
    return product(simulated::add_gpu({&kRows[2], &kRows[3]}), format).bits;
  }

  void TearDown() override {
    force_kernel("");
    EXPECT_EQ(simulated::bytes_allocated, 0);
  }
};

TEST_F(Guard, ACorrectKernelIsProvedOnceAndUsed) {
  for (const auto& [format, name] : {std::pair{Format::Fp8Row, "native"}, {Format::Mxfp8, "native_mx"}}) {
    const int gpu = gpu_with(correct);
    const Result result = product(gpu, format);
    EXPECT_EQ(result.kernel, name);
    EXPECT_EQ(result.message, "");
    EXPECT_EQ(result.bits, portable_product(format));
    EXPECT_GT(std::exchange(native_launches, 0), 1);
    product(gpu, format, 77);
    EXPECT_EQ(native_launches, 1);
  }
}

TEST_F(Guard, ProvesDuringCapture) {
  EXPECT_EQ(product(gpu_with(correct), Format::Fp8Row, 40, 8, 256, true).kernel, "native");
}

TEST_F(Guard, LeavesAwkwardProblemsToThePortableKernelsWithoutAProof) {
  const int gpu = gpu_with(correct);
  for (Format format : {Format::Fp8Row, Format::Mxfp8}) {
    EXPECT_THAT(product(gpu, format, 32).kernel, HasSubstr("portable"));
    EXPECT_THAT(product(gpu, format, 150, 132).kernel, HasSubstr("portable"));
    EXPECT_THAT(product(gpu, format, 150, 136, 128).kernel, HasSubstr("portable"));
  }
  EXPECT_EQ(native_launches, 0);
}

template <void (*Spoil)(Op::Args&)>
cudaError_t spoiled(const Op::Traits& kernel, Op::Args args) {
  Spoil(args);
  return correct(kernel, args);
}

const std::map<std::string, Launch> kFaults = {
    {"drops the tail of M", spoiled<[](Op::Args& args) { args.m -= args.m % 16; }>},
    {"drops the tail of K", spoiled<[](Op::Args& args) { args.k -= args.k % 64; }>},
    {"writes past N", spoiled<[](Op::Args& args) { static_cast<uint16_t*>(args.epilogue.out)[args.n] = 0; }>},
    {"ignores a stride", spoiled<[](Op::Args& args) { args.b.stride = args.k; }>},
    {"ignores the residual", spoiled<[](Op::Args& args) { args.epilogue.residual = nullptr; }>},
    {"always writes bf16", spoiled<[](Op::Args& args) { args.epilogue.out_dtype = DType::BF16; }>},
    {"stops after four rows of tiles", spoiled<[](Op::Args& args) { args.m = std::min(args.m, 64); }>},
    {"keeps 14 bits of its sums",
     [](const Op::Traits& kernel, Op::Args args) {
       simulated::multiply(kernel, args, [](float x) { return std::bit_cast<float>(std::bit_cast<int>(x) & ~0x3ff); });
       return cudaSuccess;
     }},
    {"cannot launch", [](const Op::Traits&, Op::Args) { return cudaErrorLaunchOutOfResources; }}};

TEST_F(Guard, AFaultyKernelIsReportedOnceAndNeverUsed) {
  for (Format format : {Format::Fp8Row, Format::Mxfp8}) {
    for (const auto& [fault, faulty] : kFaults) {
      SCOPED_TRACE(fault);
      const int gpu = gpu_with(faulty);
      const Result first = product(gpu, format), second = product(gpu, format, 77);
      EXPECT_THAT(first.message, testing::ContainsRegex("native.* failed its proof on GPU .*HILT_FAMILY=sm89"));
      EXPECT_EQ(first.bits, portable_product(format));
      EXPECT_EQ(second.message, "");
      EXPECT_THAT(second.kernel, HasSubstr("portable"));
    }
  }
}

TEST_F(Guard, ForcingDoesNotBypassIt) {
  const int gpu = gpu_with(kFaults.at("ignores a stride"));
  force_kernel("native");
  EXPECT_THROW(product(gpu, Format::Fp8Row), std::runtime_error);
  EXPECT_THAT(testing::internal::GetCapturedStderr(), HasSubstr("differs from the portable kernel"));
}

TEST_F(Guard, AForcedDecodingKernelTakesBlockScaledProducts) {
  force_kernel("portable_mx");
  EXPECT_EQ(product(gpu_with(correct), Format::Mxfp8).kernel, "portable_mx");
}

TEST(SwizzledPanels, ReuseOneBoundedBuffer) {
  PrivateStream stream(0);
  constexpr int kRowCount = 700, kK = 256, kBudget = 2 * 128 * kK / 32;
  std::vector<uint8_t> values(kRowCount * kK), scales;
  for (int i = 0; i < kRowCount * kK / 32; ++i) scales.push_back(i % 251);
  const QuantizedMatrix matrix{
      Format::Mxfp8, kK, {values.data(), kE4M3, kRowCount, kK, kK}, {scales.data(), DType::E8M0, kRowCount, 8, 8}};
  SwizzledPanels panels(stream.context(), matrix, kBudget);
  EXPECT_EQ(simulated::bytes_allocated, kBudget);
  EXPECT_EQ(panels.rows(), 256);
  EXPECT_EQ(panels.rows_from(512), 188);
  for (int first : {0, 512, 256}) {
    const Operand operand = panels.at(first);
    EXPECT_EQ(operand.data, &values[first * kK]);
    EXPECT_EQ(operand.scales.data[1024 + 16], scales[(first + 129) * 8]);
  }
}

}  // namespace
}  // namespace hilt::gemm
