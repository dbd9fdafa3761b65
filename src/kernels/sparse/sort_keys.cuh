// Brings repeated output rows together.
#pragma once

#include <cub/device/device_radix_sort.cuh>

#include "kernels/common/step.cuh"
#include "kernels/sparse/op.hpp"

namespace hilt::sparse {

struct SortKeys : Step<SortKeys, SortKeysArgs> {
  static cudaError_t launch(const Args& args, const Queue& queue) {
    return cub::DeviceRadixSort::SortKeys(args.scratch, *args.scratch_bytes, reinterpret_cast<uint64_t*>(args.items),
                                          reinterpret_cast<uint64_t*>(args.sorted), args.count, 0, args.bits,
                                          queue.stream);
  }
};

}  // namespace hilt::sparse
