#pragma once

#include "kernels/common/step.hpp"
#include "runtime/error.hpp"
#include "runtime/registry.hpp"

namespace hilt {

template <class Args>
void run_step(const Context& context, const Args& args, DType dtype = DType::I32) {
  run_kernel<StepOp<Args>>(context, dtype, args);
}

template <class T>
T* take(const Context& context, int64_t count) {
  return static_cast<T*>(context.workspace.take(count * sizeof(T)));
}

}  // namespace hilt
