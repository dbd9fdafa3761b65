#include "runtime/exact_values.hpp"

#include <bit>

namespace hilt {
namespace {

uint32_t narrow(float value, int exponent_bits, int mantissa_bits) {
  if (value == 0) return 0;
  const uint32_t bits = std::bit_cast<uint32_t>(value), bias = (1 << (exponent_bits - 1)) - 1;
  const uint32_t magnitude = ((bits & 0x7fffffff) - ((127 - bias) << 23)) >> (23 - mantissa_bits);
  return bits >> 31 << (exponent_bits + mantissa_bits) | magnitude;
}

}  // namespace

uint32_t exact_bits(float value, DType dtype) {
  if (dtype == DType::I8) return static_cast<uint8_t>(static_cast<int>(value));
  if (dtype == DType::E2M1) return narrow(value, 2, 1);
  if (dtype == DType::E4M3) return narrow(value, 4, 3);
  if (dtype == DType::E5M2) return narrow(value, 5, 2);
  if (dtype == DType::E8M0) return narrow(value, 8, 0);
  if (dtype == DType::F16) return narrow(value, 5, 10);
  return narrow(value, 8, dtype == DType::BF16 ? 7 : 23);
}

std::vector<uint8_t> draw_exact(std::span<const float> choices, DType dtype, int64_t count, std::minstd_rand& random) {
  std::vector<uint32_t> codes;
  for (float choice : choices) codes.push_back(exact_bits(choice, dtype));
  const auto draw = [&] { return codes[uint64_t{random()} * codes.size() >> 31]; };
  const int size = size_of(dtype);
  std::vector<uint8_t> bytes(count * size);
  for (int64_t i = 0; i < count; ++i) {
    uint32_t bits = draw();
    if (dtype == DType::E2M1) bits |= draw() << 4;
    for (int byte = 0; byte < size; ++byte) bytes[i * size + byte] = bits >> 8 * byte;
  }
  return bytes;
}

}  // namespace hilt
