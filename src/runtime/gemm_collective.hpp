// What the kernels from CUTLASS's collective builders can take, and when one is worth choosing.
#pragma once

#include "kernels/pack.hpp"
#include "runtime/gemm_model.hpp"

namespace hilt::gemm {

// Of M, N and K in one launch. Tiles along M or N may be the grid's second dimension, which ends at 65,535, and CUTLASS
// indexes scales with 32 bits.
constexpr int kMaxCollectiveExtent = 1 << 22;

// Whether TMA can store this output as 16-bit elements.
bool is_tma_output(const Matrix& out);

// For a problem whose types are the kernel's.
bool collective_can_run(const Op::Traits& kernel, const Problem& problem);

// False for a collective kernel that should run this problem only when it is forced.
bool is_worth_choosing(const Op::Traits& kernel, Family family, const Problem& problem);

Estimate estimate_collective(const Op::Traits& kernel, const Problem& problem, int multiprocessors);

}  // namespace hilt::gemm
