// Copies matrices with any strides into dense rows that start on multiples of 16 bytes, and pads them with zeros.
#pragma once

#include "hilt/tensor.hpp"

namespace hilt::cast {

struct RepackOp {
  static constexpr const char* kName = "repack";
  using Traits = int;  // Bytes in an element.

  struct Copy {
    Matrix in, out;
    int batch = 1;  // At most 65535.
    int64_t in_batch_stride = 0, out_batch_stride = 0;
  };

  // Both operands of a product share a launch. Either may be empty.
  struct Args {
    Copy first, second = {};
  };
};

}  // namespace hilt::cast
