// The thresholds and the estimate follow from the kernels' shapes. They are not measurements.
#include "runtime/gemm_collective.hpp"

#include <algorithm>

namespace hilt::gemm {

bool is_tma_output(const Matrix& out) {
  return size_of(out.dtype) == 2 && out.cols % 8 == 0 &&
         rows_aligned(out.data, out.rows == 1 ? 0 : 2 * out.row_stride, 16);
}

bool collective_can_run(const Op::Traits& kernel, const Problem& problem) {
  const int in_16_bytes = kernel.a == DType::E2M1 ? 32 : 16;
  return problem.tma_output && !problem.gated && problem.k > 0 && problem.k % in_16_bytes == 0 &&
         std::max<int64_t>({problem.m, problem.n, problem.k}) <= kMaxCollectiveExtent;
}

bool is_worth_choosing(const Op::Traits& kernel, Family family, const Problem& problem) {
  if (kernel.in_fp64) return !problem.tf32;
  if (kernel.schedule != Schedule::Collective) return true;
  // Few tokens only stream the weights, which the portable kernels do with more blocks and no swizzling of scales.
  return family >= Family::Sm100 && problem.m > 32 && problem.k >= 256;
}

Estimate estimate_collective(const Op::Traits& kernel, const Problem& problem, int multiprocessors) {
  const int64_t blocks = round_up(problem.m, kernel.tile_m) / 128 * ceil_div(problem.n, kernel.tile_n);
  // A lone block reads all of both operands from shared memory, which keeps it below the tensor cores' rate.
  const double rate = kernel.tile_m == 128 ? 1.2e-5 : 0.9e-5;
  return {{}, ceil_div(blocks, multiprocessors) * rate * kernel.tile_n * row_bytes(kernel.b, problem.k)};
}

}  // namespace hilt::gemm
