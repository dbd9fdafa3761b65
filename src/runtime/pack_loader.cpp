#include "runtime/pack_loader.hpp"

#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <fstream>

#include "runtime/error.hpp"

namespace hilt {
namespace {

std::string library_folder() {
  Dl_info info{};
  dladdr(kBuildId, &info);
  const std::string path = info.dli_fname;
  return path.substr(0, path.rfind('/') + 1);
}

std::string pack_path(int target) { return concat(library_folder(), "hilt/libhilt_sm", target, ".so"); }

bool is_installed(int target) { return access(pack_path(target).c_str(), F_OK) == 0; }

std::string fix(int target, const char* conda_option) {
  return concat("Run: conda install ", conda_option, "hilt-kernels-sm", target,
                " (or, for a pip build: pip install --force-reinstall --no-deps -C cmake.define.HILT_TARGETS=", target,
                " <hilt's source>)");
}

// dlopen kills the process with SIGBUS on a library that was cut short.
bool is_whole(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  Elf64_Ehdr header{};
  if (!file.read(reinterpret_cast<char*>(&header), sizeof(header))) return false;
  const auto size = static_cast<uint64_t>(file.seekg(0, std::ios::end).tellg());
  if (size < header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr)) return false;
  file.seekg(header.e_phoff);
  for (int i = 0; i < header.e_phnum; ++i) {
    Elf64_Phdr segment{};
    if (!file.read(reinterpret_cast<char*>(&segment), sizeof(segment))) return false;
    if (size < segment.p_offset + segment.p_filesz) return false;
  }
  return true;
}

}  // namespace

std::string damaged_pack_message(int target, const std::string& cause) {
  return concat(pack_path(target), " is damaged: ", cause, ". ", fix(target, "--force-reinstall "));
}

const Pack& open_pack(int target) {
  const std::string path = pack_path(target);
  if (!is_installed(target)) {
    fail("hilt's kernels for sm_", target, " are not installed: there is no ", path, ". ", fix(target, ""));
  }
  if (!is_whole(path)) fail(damaged_pack_message(target, "it is not a whole, readable library"));
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, "hilt_kernel_pack") : nullptr;
  if (!entry) fail(damaged_pack_message(target, dlerror()));
  const Pack& pack = *reinterpret_cast<const Pack* (*)()>(entry)();
  if (std::strcmp(pack.build_id, kBuildId) != 0) {
    fail(path, " is from build ", pack.build_id, ", but the runtime is from build ", kBuildId, ". ",
         fix(target, "--force-reinstall libhilt "));
  }
  if (pack.target != target) fail(damaged_pack_message(target, concat("it holds kernels for sm_", pack.target)));
  return pack;
}

const Pack& open_best_pack(const std::vector<int>& targets) {
  for (int target : targets) {
    if (is_installed(target)) return open_pack(target);
  }
  return open_pack(targets.front());
}

}  // namespace hilt
