// What the examples need apart from hilt: memory, inputs, and the right answer.
#pragma once

#include <cuda_runtime_api.h>

#include <cmath>
#include <cstdio>
#include <memory>
#include <random>
#include <span>
#include <stdexcept>

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

// Memory that both the host and the GPU can reach.
template <class T>
class Array {
 public:
  explicit Array(size_t size) : size_(size) {
    void* data = nullptr;
    check(cudaMallocManaged(&data, size * sizeof(T)));
    data_.reset(static_cast<T*>(data));
  }

  T* data() const { return data_.get(); }
  std::span<T> values() const { return {data(), size_}; }

 private:
  std::unique_ptr<T, cudaError_t (*)(void*)> data_{nullptr, cudaFree};
  size_t size_;
};

// Every format holds these exactly, so a right product is equal to the host's, not just close to it.
template <class T>
Array<T> small_integers(size_t size) {
  static std::minstd_rand random;
  Array<T> array(size);
  for (T& value : array.values()) value = T(static_cast<float>(random() % 9) - 4);
  return array;
}

// Throws unless out[M, N] is a[M, K] * b[N, K]^T. Then spoils out, so that the next product must write all of it.
template <class T>
void verify(const Array<T>& a, const Array<T>& b, const Array<float>& out, int m, int n, int k) {
  for (int row = 0; row < m; ++row) {
    for (int col = 0; col < n; ++col) {
      float sum = 0;
      for (int i = 0; i < k; ++i) sum += float(a.data()[row * k + i]) * float(b.data()[col * k + i]);
      if (out.data()[row * n + col] != sum) throw std::runtime_error("the product differs from the host's");
      out.data()[row * n + col] = NAN;
    }
  }
}

// Runs an example on a new stream, and gives the program's exit status: 77, which CTest calls skipped, without a GPU.
inline int run(void (*example)(cudaStream_t)) try {
  int gpus = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&gpus); status != cudaSuccess) {
    std::printf("No kernel ran, because there is no usable GPU: %s\n", cudaGetErrorString(status));
    return 77;
  }
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  example(stream);
  check(cudaStreamDestroy(stream));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
