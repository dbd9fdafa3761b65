// Presents an operand with byte scales as block-scaled tensor cores need it.
#pragma once

#include "runtime/gemm_operand.hpp"

namespace hilt::gemm {

// An operand as runs of rows, whose scales are swizzled into one buffer a run at a time.
class SwizzledPanels {
 public:
  SwizzledPanels(const Context& context, const QuantizedMatrix& matrix, int64_t most_bytes);

  int64_t rows() const { return rows_; }
  int rows_from(int64_t first) const { return std::min(rows_, scale_.rows - first); }

  Operand at(int64_t first);

 private:
  Vector buffer_for(int64_t rows) const;

  const Context& context_;
  Panels values_;
  Matrix scale_;
  int64_t rows_;
  void* buffer_ = nullptr;
  int64_t buffered_ = -1;
};

}  // namespace hilt::gemm
