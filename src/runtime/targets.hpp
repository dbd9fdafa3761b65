// Which kernel packs can serve a GPU, and what the GPU and driver must offer.
#pragma once

#include <string_view>
#include <vector>

#include "kernels/pack.hpp"

namespace hilt {

// The targets whose packs load on this compute capability, best first. Throws for a GPU below sm_80.
std::vector<int> targets_for(int major, int minor);

// Throws if a driver that supports CUDA up to `driver_version` cannot run code built with `toolkit_version`.
void require_driver(int driver_version, int toolkit_version);

// Reads a value of HILT_FAMILY. An empty one sets no cap.
Family parse_family_cap(std::string_view text);

}  // namespace hilt
