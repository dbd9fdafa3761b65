#pragma once

#include "kernels/cast/op.hpp"
#include "runtime/registry.hpp"

namespace hilt {

inline void run_cast(const Context& context, cast::Kind kind, DType dtype, const cast::Op::Args& args, int tile = 0) {
  run_kernel<cast::Op>(context, {kind, dtype, tile}, args);
}

}  // namespace hilt
