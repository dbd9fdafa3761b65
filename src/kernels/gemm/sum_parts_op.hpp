// Ends a product whose K was divided among blocks that cannot reach each other: adds their sums, then finishes them.
#pragma once

#include "kernels/gemm/op.hpp"

namespace hilt::gemm {

struct SumPartsOp {
  static constexpr const char* kName = "sum_parts";
  using Traits = int;  // Always zero.

  struct Args {
    const float* parts;  // [count, m, stride], where stride is n rounded up to a multiple of 4.
    int count, m, n;
    Epilogue epilogue;  // With no scales and no gate.
  };
};

}  // namespace hilt::gemm
