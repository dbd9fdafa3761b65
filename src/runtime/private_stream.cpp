#include "runtime/private_stream.hpp"

#include "runtime/error.hpp"

namespace hilt {

// A blocking stream would wait for the default stream, and so join it to any capture.
PrivateStream::PrivateStream(int device) : context_{device, nullptr, *this} {
  check_cuda(cudaStreamCreateWithFlags(&context_.stream, cudaStreamNonBlocking), "create a stream");
}

// Unlike cudaFree, freeing in stream order does not wait for the rest of the device.
PrivateStream::~PrivateStream() {
  for (void* memory : memory_) cudaFreeAsync(memory, context_.stream);
  cudaStreamSynchronize(context_.stream);
  cudaStreamDestroy(context_.stream);
}

void* PrivateStream::take(size_t bytes) {
  void* memory = nullptr;
  check_cuda(cudaMallocAsync(&memory, bytes, context_.stream), "allocate memory");
  return memory_.emplace_back(memory);
}

// A copy from pageable memory has read its source when it returns.
void* PrivateStream::upload(std::span<const uint8_t> bytes) {
  void* memory = take(bytes.size());
  check_cuda(cudaMemcpyAsync(memory, bytes.data(), bytes.size(), cudaMemcpyHostToDevice, context_.stream),
             "copy to the GPU");
  return memory;
}

void PrivateStream::fill(void* memory, uint8_t byte, size_t bytes) {
  check_cuda(cudaMemsetAsync(memory, byte, bytes, context_.stream), "fill memory");
}

void PrivateStream::download(const void* memory, std::span<uint16_t> to) {
  check_cuda(cudaMemcpyAsync(to.data(), memory, to.size_bytes(), cudaMemcpyDeviceToHost, context_.stream),
             "copy from the GPU");
  check_cuda(cudaStreamSynchronize(context_.stream), "wait for the GPU");
}

}  // namespace hilt
