#pragma once

#include "kernels/cast/op.hpp"
#include "runtime/error.hpp"
#include "runtime/registry.hpp"

namespace hilt {

// Runs the cast kernel of this kind and type: the forced one if it is such a kernel, else the newest family's.
inline void run_cast(const Context& context, cast::Kind kind, DType dtype, const cast::Op::Args& args) {
  const Device& device = device_of(context);
  const auto forced = forced_kernel(device);
  const Kernel<cast::Op>* chosen = nullptr;
  for (const auto& kernel : kernels_of<cast::Op>(device)) {
    if (kernel.traits().kind != kind || kernel.traits().dtype != dtype) continue;
    if (!chosen || (forced && forced->name == kernel.row->name)) chosen = &kernel;
  }
  if (!chosen) fail("this build of hilt has no such cast kernel for ", dtype);
  chosen->launch(args, device, context);
}

}  // namespace hilt
