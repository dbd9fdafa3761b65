#include <gtest/gtest.h>

#include <set>

#include "runtime/exact_values.hpp"

namespace hilt {
namespace {

TEST(ExactValues, HaveEachTypesBits) {
  const std::pair<DType, uint32_t> minus_three[] = {
      {DType::I8, 0xfd},    {DType::E2M1, 0xd},    {DType::E4M3, 0xc4},     {DType::E5M2, 0xc2},
      {DType::F16, 0xc200}, {DType::BF16, 0xc040}, {DType::F32, 0xc0400000}};
  for (const auto& [dtype, bits] : minus_three) {
    EXPECT_EQ(exact_bits(-3, dtype), bits) << name_of(dtype);
    EXPECT_EQ(exact_bits(0, dtype), 0u) << name_of(dtype);
  }
  EXPECT_EQ(exact_bits(0.5, DType::E8M0), 126u);
}

TEST(ExactValues, FillBothNibblesWithEveryChoice) {
  std::minstd_rand random;
  const float choices[] = {1, 6};
  const std::vector<uint8_t> bytes = draw_exact(choices, DType::E2M1, 100, random);
  EXPECT_EQ(std::set(bytes.begin(), bytes.end()), (std::set<uint8_t>{0x22, 0x27, 0x72, 0x77}));
}

}  // namespace
}  // namespace hilt
