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

  constexpr bool is_column_major() const { return row_strides[0] == 1 && col_stride > 1; }
};

struct Op {
  static constexpr const char* kName = "add";

  struct Traits {
    AddImpl impl;
    DType dtype;
    bool vectors;  // Needs the rows of the output, and of each addend whose rows are dense, to be whole, aligned
                   // vectors.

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
