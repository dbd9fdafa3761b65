// Chooses a kernel for a batch of plain products, and presents the operands in a layout that it reads.
#include "hilt/dense_gemm.hpp"

#include <cmath>

#include "kernels/gemm/sum_parts_op.hpp"
#include "runtime/gemm_collective.hpp"
#include "runtime/gemm_epilogue.hpp"
#include "runtime/gemm_select.hpp"
#include "runtime/tensor.hpp"

namespace hilt {
namespace {

using gemm::kAlignment;
using gemm::kMaxBatch;
using gemm::kMaxExtent;

// Both operands are rows x K.
struct Product {
  MatrixBatch a, b, out;
  Finish finish;
  int64_t residual_stride = 0;
  GemmOptions options;
};

int at_most(int64_t most, int64_t count) { return std::min(most, count); }

Matrix matrix_at(const MatrixBatch& batch, int64_t index) {
  Matrix matrix = batch.matrix;
  matrix.data = offset(matrix.data, matrix.dtype, index * batch.stride);
  return matrix;
}

int64_t padded_cols(const Matrix& matrix) { return round_up(matrix.cols, kAlignment / size_of(matrix.dtype)); }

bool has_aligned_rows(const Matrix& matrix, int64_t batch_stride) {
  return gemm::has_aligned_rows(matrix) && batch_stride >= 0 && batch_stride * size_of(matrix.dtype) % kAlignment == 0;
}

bool is_transposed(const MatrixBatch& batch) {
  return !has_aligned_rows(batch.matrix, batch.stride) && has_aligned_rows(batch.matrix.transposed(), batch.stride);
}

// An operand in a layout that the kernel reads: as it lies, or else in room that `prepare` fills.
class Source {
 public:
  enum Layout { kRows, kColumns, kCopy };

  Source(const Context& context, const MatrixBatch& from, int64_t batch, Layout layout)
      : from_(from), batch_(from), transposed_(layout == kColumns) {
    const Matrix& in = from.matrix;
    if (in.empty() || transposed_ || (layout == kRows && has_aligned_rows(in, from.stride))) return;
    copies_ = from.stride ? batch : 1;
    const int64_t stride = padded_cols(in), each = in.rows * stride;
    batch_ = {{context.workspace.take(copies_ * each * size_of(in.dtype)), in.dtype, in.rows, in.cols, stride},
              from.stride ? each : 0};
  }

  static void prepare(const Context& context, const Source& a, const Source* b = nullptr) {
    for (int64_t first = 0; first < std::max(a.copies_, b ? b->copies_ : 0); first += kMaxBatch) {
      gemm::copy_to_aligned_rows(context, {a.copy_from(first), b ? b->copy_from(first) : cast::RepackOp::Copy{}});
    }
  }

  const MatrixBatch& batch() const { return batch_; }

  gemm::Operand at(int64_t index, int64_t row) const {
    const Matrix matrix = matrix_at(batch_, index), stored = transposed_ ? matrix.transposed() : matrix;
    const int64_t size = size_of(matrix.dtype),
                  stride = size * (stored.rows == 1 ? padded_cols(stored) : stored.row_stride);
    return {static_cast<const uint8_t*>(rows_of(matrix, row, 0).data),
            stride,
            matrix.rows / 2 * stride,
            {},
            size * batch_.stride,
            transposed_};
  }

 private:
  cast::RepackOp::Copy copy_from(int64_t first) const {
    if (first >= copies_) return {};
    return {matrix_at(from_, first), matrix_at(batch_, first), at_most(kMaxBatch, copies_ - first), from_.stride,
            batch_.stride};
  }

  MatrixBatch from_, batch_;
  bool transposed_;
  int64_t copies_ = 0;
};

gemm::Epilogue epilogue_of(const Product& product, int64_t index, int64_t row, int64_t col) {
  Finish finish = product.finish;
  if (finish.residual) finish.residual = matrix_at({*finish.residual, product.residual_stride}, index);
  gemm::Epilogue epilogue = gemm::epilogue_at(row, col, {}, {}, finish, matrix_at(product.out, index));
  const auto coefficient = [&](double value) -> gemm::Coefficient {
    if (epilogue.out_dtype == DType::I32) return {.integer = static_cast<int32_t>(value)};
    return {.real = static_cast<float>(value)};
  };
  epilogue.alpha = coefficient(product.options.alpha);
  epilogue.beta = coefficient(product.options.beta);
  epilogue.residual_batch_stride = product.residual_stride;
  epilogue.out_batch_stride = product.out.stride;
  epilogue.in_pairs &= (product.residual_stride | product.out.stride) % 2 == 0;
  return epilogue;
}

// A batch that shares b is one tall product, if the other matrices follow each other without a gap.
void fold_batch(Product& product) {
  auto& [a, b, out, finish, residual_stride, options] = product;
  const auto follows = [](const Matrix& matrix, int64_t stride) {
    return matrix.rows == 1 || stride == matrix.rows * matrix.row_stride;
  };
  const auto fold = [&](Matrix& matrix, int64_t stride) {
    if (matrix.rows == 1) matrix.row_stride = stride;
    matrix.rows *= options.batch;
  };
  if (options.batch > 1) {
    if (b.stride || !follows(a.matrix, a.stride) || !follows(out.matrix, out.stride)) return;
    if (finish.residual && !follows(*finish.residual, residual_stride)) return;
    fold(a.matrix, a.stride);
    fold(out.matrix, out.stride);
    if (finish.residual) fold(*finish.residual, residual_stride);
  }
  options.batch = 1;
  a.stride = b.stride = out.stride = residual_stride = 0;
}

// Only TMA can store a transposed tile.
bool is_swappable(const Product& product) {
  const Matrix& out = product.out.matrix;
  const int size = size_of(out.dtype);
  return size == size_of(product.a.matrix.dtype) && has_aligned_rows(out, product.out.stride) &&
         out.cols * size % kAlignment == 0 && !product.finish.residual &&
         product.finish.activation != Activation::Swiglu;
}

void swap_operands(gemm::Op::Args& args) {
  std::swap(args.a, args.b);
  std::swap(args.m, args.n);
  std::swap(args.first_token, args.first_feature);
}

// The kernel takes the parts of K for a batch, and a second one adds up their fp32 outputs.
void launch_in_parts(const Context& context, const Device& device, Kernel<gemm::Op> kernel, gemm::Op::Args args) {
  const int64_t stride = round_up(args.n, 4), count = args.options.split;
  auto* parts = static_cast<float*>(context.workspace.take(count * args.m * stride * sizeof(float)));
  const gemm::SumPartsOp::Args sum{parts, args.options.split, args.m, args.n, args.epilogue};
  args.epilogue = gemm::epilogue_at(0, 0, {}, {}, {}, {parts, DType::F32, args.m, args.n, stride});
  args.epilogue.out_batch_stride = args.m * stride;
  args.batch = count;
  args.part_steps = ceil_div(ceil_div(args.k, kernel.traits().depth), count);
  kernel.launch(args, device, context);
  run_kernel<gemm::SumPartsOp>(context, 0, sum);
}

void multiply(const Context& context, Product product) {
  if (product.out.matrix.empty() || product.options.batch == 0) return;
  fold_batch(product);
  const Matrix& out = product.out.matrix;
  const DType dtype = product.a.matrix.dtype;
  const int64_t batch = product.options.batch;
  const int k = product.a.matrix.cols;
  const bool gated = product.finish.activation == Activation::Swiglu;
  // A launch counts its tiles in 32 bits.
  const int64_t layers = std::clamp<int64_t>(kMaxExtent / ceil_div(out.rows, 16) / ceil_div(out.cols, 8), 1, kMaxBatch);
  const Device& device = device_of(context);
  const gemm::Problem problem{
      .m = at_most(kMaxExtent, out.rows),
      .n = int64_t{at_most(kMaxExtent, out.cols)} << gated,
      .k = k,
      .a = dtype,
      .b = dtype,
      .blocks = gemm::Blocks::None,
      .gated = gated,
      .fast_accum = false,
      .tma_output = gemm::is_tma_output(out),
      .batch = at_most(layers, batch),
      .a_transposed = is_transposed(product.a),
      .b_transposed = !gated && is_transposed(product.b),
      .tf32 = product.options.tf32 && dtype == DType::F32,
      .swappable = is_swappable(product),
      .keeps_k_whole = kernels_of<gemm::SumPartsOp>(device).empty()};  // As a filtered build may.
  const auto [kernel, options] = gemm::select_plan(problem, device);
  const auto layout = [](bool by_columns) { return by_columns ? Source::kColumns : Source::kRows; };
  const bool reads[] = {kernel.traits().reads_transposed_a(), kernel.traits().reads_transposed_b()};
  const Source a(context, product.a, batch, layout(problem.a_transposed && reads[options.swap]));
  const Source b(context, product.b, batch, layout(problem.b_transposed && reads[!options.swap]));
  Source::prepare(context, a, &b);
  for (int64_t index = 0; index < batch; index += layers) {
    for (int64_t col = 0; col < out.cols; col += kMaxExtent) {
      for (int64_t row = 0; row < out.rows; row += kMaxExtent) {
        gemm::Op::Args args{a.at(index, row),
                            b.at(index, col),
                            at_most(kMaxExtent, out.rows - row),
                            at_most(kMaxExtent, out.cols - col),
                            k,
                            row,
                            col,
                            out.cols,
                            epilogue_of(product, index, row, col),
                            options,
                            at_most(layers, batch - index)};
        if (options.swap) swap_operands(args);
        if (kernel.traits().leaves_parts() && options.split > 1) {
          launch_in_parts(context, device, kernel, args);
        } else {
          kernel.launch(args, device, context);
        }
      }
    }
  }
}

void require_result(DType dtype, DType operands, const char* name) {
  if (operands != DType::I8) return require_float(dtype, name);
  require(dtype == DType::I32, name, " is ", dtype, ", but must be int32 for int8 operands");
}

}  // namespace

void dense_gemm(const Context& context, const MatrixBatch& a, const MatrixBatch& b, const std::optional<MatrixBatch>& c,
                const MatrixBatch& out, const GemmOptions& options) {
  const DType dtype = a.matrix.dtype;
  const int64_t m = a.matrix.rows, n = b.matrix.cols;
  require(is_float(dtype) || dtype == DType::I8, "a is ", dtype, ", but must be bf16, fp16, fp32 or int8");
  require(b.matrix.dtype == dtype, "b is ", b.matrix.dtype, ", but must be ", dtype, ", like a");
  gemm::require_depth(a.matrix.cols, b.matrix.rows);
  require_result(out.matrix.dtype, dtype, "out");
  require_output(out.matrix, m, n);
  require(options.batch >= 0, "batch is ", options.batch, ", but must not be negative");
  const bool stacked = out.stride >= (m - 1) * out.matrix.row_stride + n;
  const bool interleaved = out.stride >= n && out.matrix.row_stride >= (options.batch - 1) * out.stride + n;
  require(options.batch < 2 || out.matrix.empty() || stacked || interleaved, "out's matrices must not overlap");
  for (double value : {options.alpha, options.beta}) {
    require(dtype != DType::I8 || (value == std::trunc(value) && value >= INT32_MIN && value <= INT32_MAX),
            "alpha or beta is ", value, ", but must be an integer that fits in 32 bits, for int8 operands");
  }
  require(c || options.beta == 0, "beta is ", options.beta, ", but there is no c");
  Product product{a, {b.matrix.transposed(), b.stride}, out, {}, 0, options};
  if (c) {
    require_result(c->matrix.dtype, dtype, "c");
    require(c->matrix.rows == m && c->matrix.cols == n, "c must have the output's shape");
  }
  if (options.beta != 0 && options.batch > 0 && !out.matrix.empty()) {
    // Tiles may overlap, and the second would then read what the first wrote.
    MatrixBatch addend = *c;
    if (c->matrix.data == out.matrix.data) {
      const Source copy(context, *c, options.batch, Source::kCopy);
      Source::prepare(context, copy);
      addend = copy.batch();
    }
    const Matrix& matrix = addend.matrix;
    if (dtype != DType::I8 && options.beta == 1 && matrix.row_stride == 0 && addend.stride == 0) {
      product.finish.bias = {matrix.data, matrix.dtype, n, matrix.col_stride};  // Which waits in shared memory.
    } else {
      product.finish.residual = matrix;
      product.residual_stride = addend.stride;
    }
  }
  multiply(context, product);
}

void dense_linear(const Context& context, const Matrix& x, const Matrix& weight, const Finish& finish,
                  const Matrix& out, bool tf32) {
  require_float(x.dtype, "x");
  require(weight.dtype == x.dtype, "weight is ", weight.dtype, ", but must be ", x.dtype, ", like x");
  gemm::require_depth(x.cols, weight.cols);
  gemm::require_finish(x.rows, weight.rows, finish, out);
  multiply(context, {{x}, {weight}, {out}, finish, 0, {.beta = 1, .tf32 = tf32}});
}

}  // namespace hilt
