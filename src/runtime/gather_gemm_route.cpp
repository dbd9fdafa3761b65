#include "runtime/gather_gemm_route.hpp"

#include <algorithm>
#include <optional>

#include "kernels/common/math.hpp"
#include "kernels/common/step.hpp"
#include "kernels/gemm/op.hpp"
#include "runtime/sparse_select.hpp"

namespace hilt::sparse {
namespace {

template <class Op>
bool names_one_of(const Forced& forced, const Device& device) {
  return std::ranges::any_of(kernels_of<Op>(device), [&](auto each) { return forced.name == each.row->name; });
}

std::optional<Route> forced_route(const Device& device, DType dtype) {
  const auto forced = forced_kernel(device);
  if (!forced) return {};
  if (names_one_of<RowOp>(*forced, device) || names_one_of<PairOp>(*forced, device)) return Route::Sparse;
  for (const auto kernel : kernels_of<gemm::Op>(device)) {
    if (forced->name == kernel.row->name) return kernel.traits().b == dtype ? Route::Dense : Route::Sparse;
  }
  if (names_one_of<StepOp<GatheredArgs>>(*forced, device)) return Route::AtOnce;
  return {};
}

// A filtered build may lack them.
bool has_dense_kernels(const Device& device, DType dtype) {
  return std::ranges::any_of(kernels_of<gemm::Op>(device), [&](auto each) { return each.traits().b == dtype; });
}

}  // namespace

// The thresholds are from an H100.
Route select_route(const Device& device, DType dtype, int64_t m, int64_t n, int64_t k,
                   const GatherGemmOptions& options) {
  const int64_t tiles = ceil_div(m, GatheredArgs::kSide) * ceil_div(n, GatheredArgs::kSide);
  const bool must_split_depth = options.transpose_a && k > 1024 && 4 * tiles < device.multiprocessors;
  if (dtype == DType::F64 || k == 0) return must_split_depth ? Route::Sparse : Route::AtOnce;
  if (const auto forced = forced_route(device, dtype)) return *forced;

  // Sizes that are not whole runs cost the other routes a copy.
  const bool ragged = (n | (options.transpose_a ? m : k)) % kRun;
  const int64_t work = (ragged ? 800 : dtype == DType::F32 ? 420 : 210) * device.multiprocessors;
  if (k <= 416 && tiles <= work / (k + 40)) return Route::AtOnce;

  // A dense GEMM is faster than the sparse products, and needs no packed b, but its rows must be copied first.
  bool pays;
  if (options.transpose_a) {
    pays = (dtype != DType::F32 || options.tf32) && m * n >= 1 << 22 && k > 1024;
  } else if (dtype == DType::F32) {
    pays = options.tf32 ? n * k >= 1 << 16 : m <= 128 && n * k >= 1 << 17;
  } else {
    pays = (m <= 2048 && n * k >= 1 << 17) || (k >= 1400 && n >= 768);
  }
  return pays && has_dense_kernels(device, dtype) ? Route::Dense : Route::Sparse;
}

}  // namespace hilt::sparse
