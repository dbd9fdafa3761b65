// Presents one operand of a product as the kernels need it: aligned, dense rows and its scales.
#pragma once

#include <algorithm>
#include <optional>

#include "kernels/cast/repack_op.hpp"
#include "kernels/gemm/op.hpp"

namespace hilt {

// Room for a matrix of x's shape in the given format, which products read without a copy.
QuantizedMatrix take_quantized(const Context& context, const Matrix& x, Format format);

}  // namespace hilt

namespace hilt::gemm {

constexpr int kAlignment = 16;
constexpr int64_t kMaxExtent = int64_t{1} << 30;  // Of one launch, which leaves 32-bit coordinates room for a tile.

void require_depth(int64_t of_a, int64_t of_b);

// An operand's scales, as those that the loop over K applies and those that wait for the epilogue.
struct Scales {
  Blocks blocks = Blocks::None;
  BlockScales inner{};
  const float* outer = nullptr;
  int64_t outer_stride = 0;
};

Scales scales_of(const QuantizedMatrix& matrix);

// Copies byte scales that are not dense along K into the workspace.
QuantizedMatrix with_dense_byte_scales(const Context& context, QuantizedMatrix matrix);

// Moves tensor or row scales into the loop, to meet the other operand's fp32 block scales.
Scales as_fp32_blocks(const Scales& scales);

// Whether kernels can take the matrix as it lies.
bool has_aligned_rows(const Matrix& matrix);

// The output's rows are padded to multiples of kAlignment bytes.
void copy_to_aligned_rows(const Context& context, const cast::RepackOp::Args& args);

// Cuts rows that take `stride` bytes each into panels of about equal size.
int64_t rows_in_panel(int64_t rows, int64_t stride, int64_t most_bytes);

// An operand as runs of rows. One that a kernel cannot read is copied or decoded, a run at a time, into one buffer.
class Panels {
 public:
  // With `gated`, a run holds some gate rows and their up rows.
  Panels(const Context& context, const Matrix& matrix, int64_t most_bytes, bool gated = false);

  // Decodes to a 16-bit dtype, applying the block scales but not the others.
  Panels(const Context& context, const QuantizedMatrix& matrix, int64_t most_bytes, bool gated = false,
         DType dtype = DType::BF16);

  DType dtype() const { return matrix_.dtype; }
  bool is_buffered() const { return buffer_; }
  int64_t rows() const { return rows_; }
  int rows_from(int64_t first) const { return std::min(rows_, matrix_.rows / halves_ - first); }

  Operand at(int64_t first);

 private:
  void allocate(int64_t most_bytes);
  void fill(int64_t first, const Matrix& target) const;

  const Context& context_;
  Matrix matrix_;
  std::optional<QuantizedMatrix> encoded_;
  int halves_ = 1;
  int64_t stride_;  // Of the buffer, in bytes.
  int64_t rows_ = kMaxExtent;
  uint8_t* buffer_ = nullptr;
  int64_t buffered_ = -1;
};

}  // namespace hilt::gemm
