#include "runtime/fault.hpp"

#include <atomic>

#include "hilt/runtime.h"
#include "runtime/error.hpp"

namespace hilt {
namespace {

std::atomic<int32_t*> flag{nullptr};

int32_t* allocate_flag() {
  // The first call may come during a graph's capture, which forbids this allocation by default.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  void* memory = nullptr;
  const cudaError_t status = cudaHostAlloc(&memory, sizeof(int32_t), cudaHostAllocMapped | cudaHostAllocPortable);
  cudaThreadExchangeStreamCaptureMode(&mode);
  check_cuda(status, "allocate its fault flag");
  return flag = new (memory) int32_t{0};
}

}  // namespace

int32_t* index_fault_flag() {
  static int32_t* const allocated = allocate_flag();
  return allocated;
}

}  // namespace hilt

int hilt_take_index_fault() { return hilt::flag ? std::atomic_ref(*hilt::flag.load()).exchange(0) : 0; }
