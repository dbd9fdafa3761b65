#include "runtime/targets.hpp"

#include "runtime/error.hpp"

namespace hilt {

std::vector<int> targets_for(int major, int minor) {
  if (major < 8) {
    fail("This GPU has compute capability ", major, ".", minor, ", and hilt's kernels need 8.0 (Ampere) or newer. ",
         "Choose another GPU with CUDA_VISIBLE_DEVICES=<index>, or move the tensors to the CPU with .cpu().");
  }
  // Machine code runs on later minor versions of its own major version, except that Jetson's 8.7 stands apart.
  if (major == 8 && minor == 7) return {87};
  if (major == 8 && minor >= 9) return {89, 80};
  if (major == 8) return {80};
  if (major <= 12) return {10 * major};
  return {120};  // Its PTX serves newer GPUs.
}

Family newest_family(int major) { return major <= 12 ? Family::Sm120 : kNewestPortable; }

void require_driver(int driver_version, int toolkit_version) {
  // Any driver of the toolkit's major version will do, except that the packs' compression came with CUDA 12.4.
  constexpr int kOldest = 12040;
  const int needed = std::max(kOldest, toolkit_version / 1000 * 1000);
  if (driver_version >= needed) return;
  const auto dotted = [](int version) { return concat(version / 1000, ".", version % 1000 / 10); };
  fail(
      driver_version ? "The NVIDIA driver supports CUDA up to " + dotted(driver_version) : "No NVIDIA driver is loaded",
      ", and this build of hilt needs CUDA ", dotted(needed), ". Install driver ", needed == kOldest ? 550 : 580,
      " or newer (nvidia-smi shows the present one)",
      driver_version >= kOldest ? ", or take the CUDA 12 build: conda install hilt \"libhilt=*=cuda12*\"" : ".");
}

Family parse_family_cap(std::string_view text) {
  if (text.empty()) return Family::Sm120;
  for (Family family : {Family::Sm80, Family::Sm89, Family::Sm90, Family::Sm100, Family::Sm120}) {
    if (text == concat("sm", static_cast<int>(family))) return family;
  }
  fail("HILT_FAMILY is '", text, "', but must be sm80, sm89, sm90, sm100 or sm120. To lift the cap: unset HILT_FAMILY");
}

Family parse_newest_trusted(std::string_view text) {
  if (text.empty()) return Family::Sm90;
  if (text == "sm90") return kNewestPortable;
  if (text == "none") return Family::Sm120;
  fail("HILT_PROVE is '", text, "', but must be sm90 or none. To prove only Blackwell's kernels: unset HILT_PROVE");
}

}  // namespace hilt
