#include "hilt/add.hpp"

#include <algorithm>
#include <vector>

#include "kernels/add/op.hpp"
#include "kernels/common/math.hpp"
#include "runtime/registry.hpp"

namespace hilt {
namespace {

// A dense tensor at least this long is worth a second launch for the elements after its last vector.
constexpr int64_t kLongRow = 1 << 23;

struct Dim {
  int64_t size, a_stride, b_stride;
};

// The fewest dimensions that walk both addends in the output's order, the fastest first.
std::vector<Dim> merged_dims(std::span<const int64_t> shape, const Addend& a, const Addend& b) {
  std::vector<Dim> dims;
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] == 1) continue;
    if (!dims.empty() && a.strides[i] == dims.back().size * dims.back().a_stride &&
        b.strides[i] == dims.back().size * dims.back().b_stride) {
      dims.back().size *= shape[i];
    } else {
      dims.push_back({shape[i], a.strides[i], b.strides[i]});
    }
  }
  if (dims.empty()) dims.push_back({1, 0, 0});
  return dims;
}

struct Adder {
  const Context& context;
  DType dtype;
  AddImpl impl;

  bool has_vectors(const sum::Operand& x) const {
    const auto aligned = [&](int64_t stride) {
      return rows_aligned(x.data, stride * size_of(dtype), sum::kVectorBytes);
    };
    return x.col_stride != 1 || std::ranges::all_of(x.row_strides, aligned);
  }

  void run(std::span<const Dim> dims, const char* a, const char* b, char* out) const {
    const auto [size, a_stride, b_stride] = dims.back();
    const int bytes = size_of(dtype);
    if (dims.size() > 1 + sum::kRowDims) {
      const std::span inner = dims.first(dims.size() - 1);
      int64_t out_stride = 1;
      for (const Dim& dim : inner) out_stride *= dim.size;
      for (int64_t i = 0; i < size; ++i) {
        run(inner, a + i * a_stride * bytes, b + i * b_stride * bytes, out + i * out_stride * bytes);
      }
    } else if (const int64_t body = size - size % (sum::kVectorBytes / bytes);
               dims.size() == 1 && body >= kLongRow && body < size) {
      launch(std::array{Dim{body, a_stride, b_stride}}, a, b, out);
      launch(std::array{Dim{size - body, a_stride, b_stride}}, a + body * a_stride * bytes, b + body * b_stride * bytes,
             out + body * bytes);
    } else {
      launch(dims, a, b, out);
    }
  }

  void launch(std::span<const Dim> dims, const void* a, const void* b, void* out) const {
    sum::Op::Args args{{a, dims[0].a_stride, {}}, {b, dims[0].b_stride, {}}, out, dims[0].size, {1, 1, 1, 1}};
    for (size_t i = 1; i < dims.size(); ++i) {
      args.row_sizes[i - 1] = dims[i].size;
      args.a.row_strides[i - 1] = dims[i].a_stride;
      args.b.row_strides[i - 1] = dims[i].b_stride;
    }
    const bool vectors =
        has_vectors(args.a) && has_vectors(args.b) && rows_aligned(out, args.cols * size_of(dtype), sum::kVectorBytes);
    run_kernel<sum::Op>(context, {impl, dtype, vectors}, args);
  }
};

}  // namespace

void add(const Context& context, std::span<const int64_t> shape, DType dtype, const Addend& a, const Addend& b,
         void* out, AddImpl impl) {
  require(is_float(dtype) || dtype == DType::F64, "dtype is ", dtype, ", but must be fp16, bf16, fp32 or fp64");
  require(impl == AddImpl::Cute || impl == AddImpl::Cutlass, "impl is ", static_cast<int>(impl),
          ", which is not a hilt::AddImpl");
  require(a.strides.size() == shape.size() && b.strides.size() == shape.size(), "a and b have ", a.strides.size(),
          " and ", b.strides.size(), " strides, but need ", shape.size());
  if (std::ranges::count(shape, 0)) return;
  Adder{context, dtype, impl}.run(merged_dims(shape, a, b), static_cast<const char*>(a.data),
                                  static_cast<const char*>(b.data), static_cast<char*>(out));
}

}  // namespace hilt
