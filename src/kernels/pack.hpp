// What a kernel pack shows the runtime: rows of the catalogue, each with a launcher.
//
// An op is a struct with a kName, the Traits that tell its kernels apart and the Args of one launch. A kernel is a
// struct with an Op, a kFamily, its kTraits and a static launch function.
#pragma once

#include <cuda_runtime_api.h>

#include <span>

#include "hilt/export.hpp"

namespace hilt {

extern const char kBuildId[];

enum class Family { Sm80 = 80, Sm89 = 89, Sm90 = 90, Sm100 = 100, Sm120 = 120 };

struct Queue {
  cudaStream_t stream;
  int device;
  int multiprocessors;
};

struct Row {
  const char* name;
  const char* op;
  Family family;
  const void* traits;
  cudaError_t (*launch)(const void* args, const Queue& queue);
};

using Rows = std::span<const Row>;

struct Pack {
  const char* build_id;  // Stays first, so that any release can tell that a pack is not its own.
  int target;
  std::span<const Rows> sources;
};

template <class Kernel>
Row make_row(const char* name) {
  using Op = typename Kernel::Op;
  return {name, Op::kName, Kernel::kFamily, &Kernel::kTraits, [](const void* args, const Queue& queue) {
            return Kernel::launch(*static_cast<const typename Op::Args*>(args), queue);
          }};
}

}  // namespace hilt
