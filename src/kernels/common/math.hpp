#pragma once

#include <cstdint>

namespace hilt {

template <class A, class B>
constexpr auto ceil_div(A value, B divisor) {
  return (value + divisor - 1) / divisor;
}

template <class A, class B>
constexpr auto round_up(A value, B multiple) {
  return ceil_div(value, multiple) * multiple;
}

// Whether every row of a matrix starts on a multiple of `bytes`.
inline bool rows_aligned(const void* data, int64_t row_bytes, int bytes) {
  return (reinterpret_cast<uintptr_t>(data) | static_cast<uintptr_t>(row_bytes)) % bytes == 0;
}

}  // namespace hilt
