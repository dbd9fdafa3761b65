// Where an op runs. Ops only enqueue work: they never wait for the GPU.
//
// They throw std::invalid_argument for bad arguments and std::runtime_error for anything else.
#pragma once

#include <cstddef>

struct CUstream_st;

namespace hilt {

class Workspace {
 public:
  // Device memory, aligned to 256 bytes, that stays valid for the work which the op puts on its stream.
  virtual void* take(size_t bytes) = 0;

 protected:
  ~Workspace() = default;
};

struct Context {
  int device;  // Must be the calling thread's current device.
  CUstream_st* stream;
  Workspace& workspace;
};

}  // namespace hilt
