#include "hilt/runtime.h"
#include "runtime/error.hpp"
#include "runtime/guard.hpp"
#include "runtime/pack_loader.hpp"
#include "runtime/private_stream.hpp"
#include "runtime/registry.hpp"

namespace {

thread_local std::string last_text;

template <class Question>
int answer(const char** text, Question question) {
  int status = 0;
  try {
    last_text = question();
  } catch (const std::exception& error) {
    last_text = error.what();
    status = 1;
  }
  *text = last_text.c_str();
  return status;
}

}  // namespace

const char* hilt_build_id() { return hilt::kBuildId; }

int hilt_driver_version() {
  int version = 0;
  cudaDriverGetVersion(&version);
  return version;
}

int hilt_list_kernels(int target, const char** text) {
  return answer(text, [&] {
    std::string names;
    for (hilt::Rows source : hilt::open_pack(target).sources) {
      for (const hilt::Row& row : source) names.append(row.name).append("\n");
    }
    return names;
  });
}

int hilt_resolve_gpu(int major, int minor, int driver_version, const char** text) {
  return answer(text, [&] {
    const hilt::Kernels kernels = hilt::kernels_for_gpu(major, minor, driver_version);
    return hilt::concat(kernels.target, " sm", static_cast<int>(kernels.rows.front()->family));
  });
}

int hilt_force_kernel(const char* request, const char** text) {
  return answer(text, [&] {
    hilt::force_kernel(request);
    return "";
  });
}

int hilt_prove_kernels(int index, const char** text) {
  return answer(text, [&] {
    hilt::check_cuda(cudaSetDevice(index), "select the GPU");
    const hilt::PrivateStream stream(index);
    const hilt::Device& device = hilt::device_of(stream.context());
    std::string lines;
    for (const auto& kernel : hilt::kernels_of<hilt::gemm::Op>(device)) {
      if (!hilt::gemm::needs_proof(*kernel.row)) continue;
      lines += hilt::concat(kernel.row->name, " ", hilt::gemm::objection_to(kernel, device), "\n");
    }
    return lines;
  });
}

const char* hilt_last_kernel() { return hilt::last_launched(); }
