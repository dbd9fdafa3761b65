// Which kernel packs can serve a GPU, and what the GPU and driver must offer.
#pragma once

#include <string_view>
#include <vector>

#include "kernels/pack.hpp"

namespace hilt {

// Later families need their own generation of GPU.
constexpr Family kNewestPortable = Family::Sm89;

// The targets whose packs load on this compute capability, best first. Throws for a GPU below sm_80.
std::vector<int> targets_for(int major, int minor);

// Throws if a driver that supports CUDA up to `driver_version` cannot run code built with `toolkit_version`.
void require_driver(int driver_version, int toolkit_version);

// The newest family that such a GPU may take from its pack.
Family newest_family(int major);

// Reads a value of HILT_FAMILY. An empty one sets no cap.
Family parse_family_cap(std::string_view text);

// Reads a value of HILT_PROVE, and returns the newest family that needs no proof.
Family parse_newest_trusted(std::string_view text);

}  // namespace hilt
