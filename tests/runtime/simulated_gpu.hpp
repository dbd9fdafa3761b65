// Takes the place of the CUDA runtime, the devices and the casts, so that products of E4M3 run on the host.
#pragma once

#include "kernels/gemm/op.hpp"
#include "runtime/device.hpp"

namespace hilt::simulated {

// Adds a GPU with these kernels, newest family first, and returns its index. Kernels are told apart by their address.
int add_gpu(std::vector<const Row*> rows);

// What a correct kernel with these traits writes. `round` is applied to the sum after each product.
void multiply(const gemm::Op::Traits& kernel, const gemm::Op::Args& args, float (*round)(float) = nullptr);

inline bool capturing = false;  // As in CUDA, only a relaxed thread may then allocate or wait.
inline cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
inline int64_t bytes_allocated = 0;

}  // namespace hilt::simulated
