#include <gtest/gtest.h>

#include "runtime/targets.hpp"

namespace hilt {
namespace {

template <class Body>
std::string message_of(Body body) {
  try {
    body();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
  return "";
}

TEST(Targets, EveryComputeCapabilityHasOne) {
  const int cases[][3] = {{8, 0, 80},   {8, 6, 80},   {8, 7, 87},   {8, 9, 89},   {9, 0, 90},  {10, 0, 100},
                          {10, 3, 100}, {11, 0, 110}, {12, 0, 120}, {12, 1, 120}, {13, 0, 120}};
  for (const auto& [major, minor, target] : cases) EXPECT_EQ(targets_for(major, minor).front(), target);
}

TEST(Targets, AdaCanUseAmperesPack) { EXPECT_EQ(targets_for(8, 9), (std::vector{89, 80})); }

TEST(Targets, TuringIsRefused) {
  EXPECT_NE(message_of([] { targets_for(7, 5); }).find("compute capability 7.5"), std::string::npos);
}

TEST(Driver, MustMatchTheMajorVersionAndReadCompressedCode) {
  EXPECT_EQ(message_of([] { require_driver(12040, 12090); }), "");
  EXPECT_EQ(message_of([] { require_driver(13000, 13020); }), "");
  EXPECT_NE(message_of([] { require_driver(12020, 12090); }).find("driver 550"), std::string::npos);
  EXPECT_NE(message_of([] { require_driver(12080, 13000); }).find("libhilt=*=cuda12*"), std::string::npos);
  EXPECT_NE(message_of([] { require_driver(0, 13000); }).find("No NVIDIA driver"), std::string::npos);
}

TEST(Targets, GpusAfterBlackwellGetOnlyPortableFamilies) {
  EXPECT_EQ(newest_family(12), Family::Sm120);
  EXPECT_EQ(newest_family(13), Family::Sm89);
}

TEST(Trust, EndsAtTheNewestFamilyThatHasRun) {
  EXPECT_EQ(parse_newest_trusted(""), Family::Sm90);
  EXPECT_EQ(parse_newest_trusted("sm90"), Family::Sm89);
  EXPECT_EQ(parse_newest_trusted("none"), Family::Sm120);
  EXPECT_THROW(parse_newest_trusted("sm80"), std::runtime_error);
}

TEST(FamilyCap, IsANameOrNothing) {
  EXPECT_EQ(parse_family_cap("sm89"), Family::Sm89);
  EXPECT_EQ(parse_family_cap(""), Family::Sm120);
  EXPECT_THROW(parse_family_cap("hopper"), std::runtime_error);
}

}  // namespace
}  // namespace hilt
