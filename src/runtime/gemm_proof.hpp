// Compares a GEMM kernel with the portable ones, bit for bit, on products that have one right answer.
#pragma once

#include "runtime/gemm_select.hpp"

namespace hilt::gemm {

// Throws if the kernel differs or cannot run. Uses a private stream, and may be called during graph capture.
void prove(Kernel<Op> kernel, const Device& device);

}  // namespace hilt::gemm
