// A GEMM's description goes in, and a kernel with its options comes out.
#pragma once

#include <span>

#include "runtime/gemm_model.hpp"
#include "runtime/registry.hpp"

namespace hilt::gemm {

struct Plan {
  Kernel<Op> kernel;
  Options options;
};

// The plan with the least estimated time, among the newest family that can run the problem.
Plan best_plan(const Problem& problem, std::span<const Kernel<Op>> kernels, int multiprocessors);

// The forced kernel if there is one, else the best plan, remembered from call to call.
Plan select_plan(const Problem& problem, const Device& device);

}  // namespace hilt::gemm
