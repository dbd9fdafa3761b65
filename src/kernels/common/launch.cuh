// Launching a kernel struct, and overlapping its start with the end of the kernel before it.
#pragma once

#include <atomic>
#include <cstdint>

#include "kernels/common/math.hpp"
#include "kernels/pack.hpp"

namespace hilt {

// A kernel that may have been launched early calls this before it reads or writes global memory.
__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once every block has called this or ended.
__device__ __forceinline__ void release_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
  int cluster = 1;
  bool cooperative = false;  // Every block runs at once, so they may wait for each other.
  int layers = 1;            // The grid's second dimension.
};

constexpr int max_shared_bytes(Family family) {
  return (family == Family::Sm90 || family == Family::Sm100 ? 227 : 99) * 1024;
}

// The blocks that must fit on a multiprocessor, which caps a thread's registers.
template <class Kernel>
constexpr int kMinBlocksOf = 1;
template <class Kernel>
  requires(Kernel::kMinBlocks > 1)
constexpr int kMinBlocksOf<Kernel> = Kernel::kMinBlocks;

template <class Kernel, class Params>
__global__ void __launch_bounds__(Kernel::kMaxThreads, kMinBlocksOf<Kernel>)
    kernel_entry(const __grid_constant__ Params params) {
  Kernel::run(params);
}

// Runs Kernel::run(params), which declares no static shared memory if it asks for more than 48 KB of dynamic.
// Kernels of family sm90 and later are launched early, so they must call wait_for_previous_kernel.
template <class Kernel, class Params>
cudaError_t launch_kernel(const Grid& grid, const Params& params, const Queue& queue) {
  constexpr auto entry = kernel_entry<Kernel, Params>;
  if (grid.blocks > INT32_MAX) return cudaErrorInvalidConfiguration;
  if (grid.shared_bytes > 48 * 1024) {
    static std::atomic<uint64_t> devices_allowed{0};
    const uint64_t bit = uint64_t{1} << queue.device;
    if (!(devices_allowed.load(std::memory_order_acquire) & bit)) {
      const cudaError_t status =
          cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize, max_shared_bytes(Kernel::kFamily));
      if (status != cudaSuccess) return status;
      devices_allowed.fetch_or(bit, std::memory_order_release);
    }
  }
  cudaLaunchAttribute attributes[2];
  unsigned count = 0;
  if (grid.cooperative) {
    attributes[count].id = cudaLaunchAttributeCooperative;
    attributes[count++].val.cooperative = 1;
  } else if (Kernel::kFamily >= Family::Sm90) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  }
  const cudaLaunchConfig_t config{dim3(grid.blocks, grid.layers),
                                  dim3(grid.threads),
                                  static_cast<size_t>(grid.shared_bytes),
                                  queue.stream,
                                  attributes,
                                  count};
  void* arguments[] = {const_cast<Params*>(&params)};
  return cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(entry), arguments);
}

}  // namespace hilt
