#pragma once

#include <tuple>
#include <utility>

#include "kernels/common/math.hpp"
#include "kernels/common/step.hpp"
#include "runtime/error.hpp"
#include "runtime/registry.hpp"

namespace hilt {

template <class Args>
void run_step(const Context& context, const Args& args, DType dtype = DType::I32) {
  run_kernel<StepOp<Args>>(context, dtype, args);
}

template <class T>
T* take(const Context& context, int64_t count) {
  return static_cast<T*>(context.workspace.take(count * sizeof(T)));
}

// Consecutive arrays in one allocation, since each allocation costs as much host time as a launch.
template <class... T>
std::tuple<T*...> take_arrays(const Context& context, std::conditional_t<true, int64_t, T>... counts) {
  char* next = take<char>(context, (round_up(counts * sizeof(T), 256) + ...));
  return {reinterpret_cast<T*>(std::exchange(next, next + round_up(counts * sizeof(T), 256)))...};
}

}  // namespace hilt
