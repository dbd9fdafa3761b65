// Random small numbers in every element type, whose products fp32 sums exactly in any order.
#pragma once

#include <random>
#include <span>
#include <vector>

#include "hilt/tensor.hpp"

namespace hilt {

// The bits of a value that the type holds exactly, as zero or a normal number. For E2M1 that is one nibble.
uint32_t exact_bits(float value, DType dtype);

// The bytes of `count` elements that are drawn from `choices`.
std::vector<uint8_t> draw_exact(std::span<const float> choices, DType dtype, int64_t count, std::minstd_rand& random);

}  // namespace hilt
