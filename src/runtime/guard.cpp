#include "runtime/guard.hpp"

#include <cstdio>
#include <cstdlib>

#include "runtime/error.hpp"
#include "runtime/gemm_proof.hpp"
#include "runtime/targets.hpp"

namespace hilt::gemm {

bool needs_proof(const Row& row) {
  static const Family newest_trusted = [] {
    const char* text = std::getenv("HILT_PROVE");
    return parse_newest_trusted(text ? text : "");
  }();
  return row.family > newest_trusted;
}

const std::string& objection_to(Kernel<Op> kernel, const Device& device) {
  static const std::string none;
  if (!needs_proof(*kernel.row)) return none;
  static std::mutex mutex;
  static std::map<std::pair<int, const Row*>, std::string> verdicts;
  const std::lock_guard lock(mutex);
  const auto [entry, is_new] = verdicts.try_emplace({device.index, kernel.row});
  std::string& objection = entry->second;
  if (!is_new) return objection;
  try {
    prove(kernel, device);
  } catch (const std::exception& error) {
    objection = concat(kernel.row->name, " failed its proof on GPU ", device.index, ": ", error.what(),
                       ". Set HILT_FAMILY=sm89 to use only the portable kernels");
    std::fprintf(stderr, "hilt: using a portable kernel, because %s.\n", objection.c_str());
  }
  return objection;
}

}  // namespace hilt::gemm
