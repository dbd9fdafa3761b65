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

// `whole` is the product of 16-bit tokens and the weight as it is stored. Tokens are `a_in_scratch` if they are copied
// or decoded first.
Route route_of(const Problem& whole, bool a_in_scratch, bool can_decode_ahead, const Device& device);

}  // namespace hilt::gemm
