#pragma once

#include <cuda_runtime_api.h>

#include <sstream>
#include <stdexcept>

#include "hilt/tensor.hpp"

namespace hilt {

inline std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << name_of(dtype); }

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

// For a bad argument.
template <class... Parts>
void require(bool condition, const Parts&... message) {
  if (!condition) [[unlikely]] {
    throw std::invalid_argument(concat(message...));
  }
}

// For anything else.
template <class... Parts>
[[noreturn]] void fail(const Parts&... message) {
  throw std::runtime_error(concat(message...));
}

inline void check_cuda(cudaError_t status, const char* action) {
  if (status != cudaSuccess) fail("hilt could not ", action, ": ", cudaGetErrorString(status));
}

}  // namespace hilt
