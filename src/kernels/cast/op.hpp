// Kernels that pass over one matrix, reducing, converting or copying it.
#pragma once

#include "hilt/tensor.hpp"

namespace hilt::cast {

enum class Kind { Amax, QuantizeRows, QuantizeTensor, Dequantize, Repack };

// One block of an amax launch covers at least this many elements.
constexpr int64_t kAmaxBlockElements = 8192;

struct Op {
  static constexpr const char* kName = "cast";

  struct Traits {
    Kind kind;
    DType dtype;  // Of the float side. Repack moves bytes of either FP8 type, and says E4M3.
  };

  struct Args {
    Matrix in;
    Matrix out{};
    float* scale = nullptr;  // Written by the quantizers and read by Dequantize.
    int64_t scale_stride = 0;
    float* maxima = nullptr;  // Amax writes one for each block, and QuantizeTensor reads them.
    int maxima_count = 0;
    const float* static_scale = nullptr;  // Takes the place of the maxima.
  };
};

}  // namespace hilt::cast
