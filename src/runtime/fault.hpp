#pragma once

#include <cstdint>

namespace hilt {

// A word of host memory that every GPU can write. A kernel sets it when it meets an index out of range.
int32_t* index_fault_flag();

}  // namespace hilt
