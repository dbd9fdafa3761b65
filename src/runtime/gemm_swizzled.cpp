#include "runtime/gemm_swizzled.hpp"

#include "hilt/quantize.hpp"
#include "runtime/gemm_collective.hpp"
#include "runtime/tensor.hpp"

namespace hilt::gemm {

// A run of scales is at most an eighth of its values, so one that comes with a copy of them fits in the last ninth.
SwizzledPanels::SwizzledPanels(const Context& context, const QuantizedMatrix& matrix, int64_t most_bytes)
    : context_(context), values_(context, matrix.values, most_bytes / 9 * 8), scale_(matrix.scale) {
  const int64_t tiles = std::max<int64_t>(most_bytes / swizzled_size(128, scale_.cols), 1);
  rows_ = std::min<int64_t>(values_.is_buffered() ? values_.rows() : 128 * tiles, kMaxCollectiveExtent);
  buffer_ = context.workspace.take(buffer_for(rows_from(0)).size);
}

Vector SwizzledPanels::buffer_for(int64_t rows) const {
  return {buffer_, scale_.dtype, swizzled_size(rows, scale_.cols)};
}

Operand SwizzledPanels::at(int64_t first) {
  Operand operand = values_.at(first);
  const int count = rows_from(first);
  if (first != buffered_) swizzle_scales(context_, rows_of(scale_, first, count), buffer_for(count));
  buffered_ = first;
  operand.scales.data = static_cast<const uint8_t*>(buffer_);
  return operand;
}

}  // namespace hilt::gemm
