// Ops that have one kernel for each element type, and need no selection. The struct of arguments names the op.
#pragma once

#include "hilt/tensor.hpp"

namespace hilt {

template <class Arguments>
struct StepOp {
  static constexpr const char* kName = Arguments::kName;
  using Traits = DType;  // I32 for a kernel that handles only indices.
  using Args = Arguments;
};

}  // namespace hilt
