// The cost model of Hopper's kernels that decode their weights.
#pragma once

#include "runtime/gemm_model.hpp"

namespace hilt::gemm {

Estimate estimate_decoding(const Op::Traits& kernel, const Problem& problem, int multiprocessors);

}  // namespace hilt::gemm
