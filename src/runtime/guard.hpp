// A GEMM kernel whose family has never run on hardware must match the portable ones before this process uses it.
#pragma once

#include <string>

#include "runtime/gemm_select.hpp"

namespace hilt::gemm {

bool needs_proof(const Row& row);

// Why the kernel cannot be trusted on this device, or nothing if it can. The first call for a kernel that needs a proof
// runs it, waits for it, and reports a failure on stderr.
const std::string& objection_to(Kernel<Op> kernel, const Device& device);

}  // namespace hilt::gemm
