#pragma once

#include <variant>

#include "hilt/tensor.hpp"

namespace hilt::random {

struct Op {
  static constexpr const char* kName = "keyed_uniform";
  using Traits = std::monostate;

  struct Args {
    Vector keys;
    Matrix out;
  };
};

}  // namespace hilt::random
