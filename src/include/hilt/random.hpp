// Random numbers that depend on a key alone, not on any generator's state.
#pragma once

#include "hilt/context.hpp"
#include "hilt/tensor.hpp"

namespace hilt {

// Fills each fp32 row of out with values in [0, 1), from Philox4x32-10 under that row's int64 key.
HILT_API void keyed_uniform(const Context& context, const Vector& keys, const Matrix& out);

}  // namespace hilt
