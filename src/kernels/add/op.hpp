// out = a + b, seen as rows that up to four dimensions index.
#pragma once

#include <array>

#include "hilt/add.hpp"

namespace hilt::sum {

constexpr int kRowDims = 4;
constexpr int kVectorBytes = 16;

using PerRowDim = std::array<int64_t, kRowDims>;  // The fastest dimension first.

struct Operand {
  const void* data;
  int64_t col_stride;
  PerRowDim row_strides;
};

struct Op {
  static constexpr const char* kName = "add";

  struct Traits {
    AddImpl impl;
    DType dtype;
    bool vectors;  // Needs every row to be whole, aligned vectors, or a single broadcast value.

    bool operator==(const Traits&) const = default;
  };

  struct Args {
    Operand a, b;
    void* out;
    int64_t cols;
    PerRowDim row_sizes;
  };
};

}  // namespace hilt::sum
