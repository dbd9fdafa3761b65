// Collects the copies and the work on indices that precede a sparse product, for one launch.
#pragma once

#include "kernels/sparse/op.hpp"

namespace hilt::sparse {

constexpr Filter as_filter(const Matrix& m) {
  return {m.data, m.dtype, m.rows, 1, m.cols, m.row_stride, 0, m.col_stride};
}
constexpr Matrix as_matrix(const Filter& f) {
  return {f.data, f.dtype, f.outputs, f.inputs, f.output_stride, f.input_stride};
}

// Whether the tensor-core kernels can take it as it lies.
bool is_readable(const Filter& filter);

// Dense rows in the workspace, padded to whole runs.
Matrix scratch_matrix(const Context& context, DType dtype, int64_t rows, int64_t cols);

// What its methods return holds nothing before `launch`.
class Preparation {
 public:
  Preparation(const Context& context, DType dtype) : context(context), dtype_(dtype) {}

  // A copy in the workspace, of the preparation's type. The indices gather outputs and inputs.
  Filter pack(const Filter& filter, const Index& outputs = {}, const Index& inputs = {});

  // The operand or a copy, with its inputs padded by zeros to whole runs.
  Filter readable(Filter filter);
  Matrix readable(const Matrix& matrix) { return as_matrix(readable(as_filter(matrix))); }

  void add(const IndexJob& job) { args_.indices = job, pending_ = true; }
  void add(const GroupJob& job) { args_.group = job, pending_ |= job.count > 0; }

  void launch();

  const Context& context;

 private:
  DType dtype_;
  PrepareArgs args_{};
  int packs_ = 0;
  bool pending_ = false;
};

}  // namespace hilt::sparse
