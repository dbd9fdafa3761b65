// Brings repeated output rows together.
#pragma once

#include <cub/device/device_radix_sort.cuh>

#include "kernels/common/step.cuh"
#include "kernels/sparse/op.hpp"

namespace hilt::sparse {

struct SortKeys : Step<SortKeys, SortKeysArgs> {
  static cudaError_t launch(const Args& args, const Queue& queue) {
    return cub::DeviceRadixSort::SortPairs(args.scratch, *args.scratch_bytes, args.keys, args.sorted, args.places,
                                           args.order, args.count, 0, args.bits, queue.stream);
  }
};

}  // namespace hilt::sparse
