// Chooses how a gather-GEMM-scatter is computed, from its sizes alone.
#pragma once

#include "hilt/gather_gemm.hpp"
#include "runtime/device.hpp"

namespace hilt::sparse {

enum class Route {
  AtOnce,  // One kernel without tensor cores.
  Sparse,  // A row or pair product, which gathers as it multiplies.
  Dense    // Copies of the gathered rows, and a dense GEMM.
};

// A kernel that is forced brings its route with it.
Route select_route(const Device& device, DType dtype, int64_t m, int64_t n, int64_t k,
                   const GatherGemmOptions& options);

}  // namespace hilt::sparse
