// Opens the kernel packs that lie in the folder hilt/ beside this library. They stay open until the process ends.
#pragma once

#include <string>
#include <vector>

#include "kernels/pack.hpp"

namespace hilt {

// Throws, with the cause and its fix, if the pack is missing, damaged or from another build.
const Pack& open_pack(int target);

// The first of these targets' packs that is installed.
const Pack& open_best_pack(const std::vector<int>& targets);

// What to tell a user whose pack cannot be read.
std::string damaged_pack_message(int target, const std::string& cause);

}  // namespace hilt
