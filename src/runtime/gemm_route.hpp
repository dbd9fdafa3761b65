// Decides whether a quantized weight is decoded in registers or ahead of a dense kernel, and shares out the scratch.
#pragma once

#include "runtime/device.hpp"
#include "runtime/gemm_model.hpp"

namespace hilt::gemm {

constexpr int64_t kScratchBytes = 28 << 20;

struct Route {
  bool decodes_ahead = false;
  int64_t a_bytes = kScratchBytes, b_bytes = kScratchBytes / 2;  // The most that a panel of each operand may take.
};

struct Decodable {
  Problem whole;      // As one launch that decodes in registers would see it.
  bool a_in_scratch;  // That launch needs its tokens copied or decoded first.
  bool can_decode_ahead;

  auto operator<=>(const Decodable&) const = default;
};

Route route_of(const Decodable& product, const Device& device);

}  // namespace hilt::gemm
