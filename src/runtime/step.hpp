#pragma once

#include "kernels/common/step.hpp"
#include "runtime/error.hpp"
#include "runtime/registry.hpp"

namespace hilt {

template <class Args>
void run_step(const Context& context, const Args& args, DType dtype = DType::I32) {
  const Device& device = device_of(context);
  for (const auto& kernel : kernels_of<StepOp<Args>>(device)) {
    if (kernel.traits() == dtype) return kernel.launch(args, device, context);
  }
  fail("this build of hilt has no ", Args::kName, " kernel for ", dtype);
}

template <class T>
T* take(const Context& context, int64_t count) {
  return static_cast<T*>(context.workspace.take(count * sizeof(T)));
}

}  // namespace hilt
