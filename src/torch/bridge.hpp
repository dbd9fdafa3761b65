// From PyTorch's stable C interface to hilt's views and context. Schemas, fake tensors and gradients live in Python.
#pragma once

#include <torch/csrc/inductor/aoti_torch/c/shim.h>

#include <array>
#include <bit>
#include <memory>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "hilt/context.hpp"
#include "hilt/dense_gemm.hpp"

namespace hilt::binding {

using Shape = std::span<const int64_t>;

// Owns one reference to a tensor.
class Tensor {
 public:
  explicit Tensor(AtenTensorHandle handle) : handle_(handle) {}

  AtenTensorHandle get() const { return handle_.get(); }
  AtenTensorHandle release() { return handle_.release(); }

  void* data() const;
  Shape shape() const;
  Shape strides() const;
  int32_t torch_dtype() const;
  DType dtype() const;
  // For e8m0 and FP4, which the stable ABI does not name: uint8, and any such type of one byte, stands for `bytes`.
  DType dtype_or(DType bytes) const;
  int gpu() const;  // -1 for a tensor that is not on one.

 private:
  struct Delete {
    void operator()(AtenTensorHandle handle) const { aoti_torch_delete_tensor_object(handle); }
  };
  std::unique_ptr<AtenTensorOpaque, Delete> handle_;
  mutable std::optional<Shape> shape_;
};

// One call of an op: makes a tensor's GPU current, and keeps the call's temporaries until its work is enqueued.
class Call final : Workspace {
 public:
  explicit Call(const Tensor& on);

  const Context& context() const { return context_; }

  // The tensor's last dimension is the columns. If the others do not merge into one stride, this views a copy.
  Matrix matrix(const Tensor& tensor, const char* name) { return matrix(tensor, name, tensor.dtype()); }
  Matrix matrix(const Tensor& tensor, const char* name, DType dtype);
  // All of the tensor's elements, in order.
  Vector vector(const Tensor& tensor, const char* name) { return vector(tensor, name, tensor.dtype()); }
  Vector vector(const Tensor& tensor, const char* name, DType dtype);
  std::optional<Vector> vector(const std::optional<Tensor>& tensor, const char* name);

  // The tensor broadcast to this shape, as matrices one stride apart. If they are not, this views a copy.
  MatrixBatch batch(const Tensor& tensor, Shape shape, const char* name);

  Tensor empty(Shape shape, int32_t torch_dtype) const;
  void* take(size_t bytes) override;

 private:
  struct Restore {
    void operator()(DeviceGuardHandle guard) const { aoti_torch_delete_device_guard(guard); }
  };
  void require_here(const Tensor& tensor, const char* name) const;
  void* dense_copy(const Tensor& tensor, Shape shape);

  Context context_;
  std::unique_ptr<DeviceGuardOpaque, Restore> guard_;
  std::vector<Tensor> temporaries_;
};

// The shape to which both broadcast, if they do. strides_as finds out.
std::vector<int64_t> broadcast(Shape a, Shape b);

// The strides that the tensor has when it is broadcast to this shape.
std::vector<int64_t> strides_as(const Tensor& tensor, Shape shape, const char* name);

// `shape` with another last dimension.
std::vector<int64_t> with_last(Shape shape, int64_t size);

namespace detail {

template <class T>
T unbox(StableIValue value) {
  if constexpr (std::is_same_v<T, Tensor>) {
    return Tensor(reinterpret_cast<AtenTensorHandle>(value));
  } else if constexpr (std::is_same_v<T, std::optional<Tensor>>) {
    const std::unique_ptr<StableIValue> inner(reinterpret_cast<StableIValue*>(value));
    return inner ? T(unbox<Tensor>(*inner)) : std::nullopt;
  } else if constexpr (std::is_same_v<T, bool>) {
    return value & 0xff;
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(value);
  } else {
    return static_cast<T>(value);
  }
}

inline void box(StableIValue* stack, Tensor result) { *stack = reinterpret_cast<StableIValue>(result.release()); }

template <class... Results>
void box(StableIValue* stack, std::tuple<Results...> results) {
  std::apply([&](auto&... each) { (box(stack++, std::move(each)), ...); }, results);
}

template <class Result, class... Args>
void call_boxed(Result (*function)(Args...), StableIValue* stack) {
  [&]<size_t... I>(std::index_sequence<I...>) {
    const auto call = [&] { return function(unbox<std::remove_cvref_t<Args>>(stack[I])...); };
    if constexpr (std::is_void_v<Result>) {
      call();
    } else {
      box(stack, call());
    }
  }(std::index_sequence_for<Args...>{});
}

using Boxed = void (*)(StableIValue*, uint64_t, uint64_t);
bool implement(const char* name, Boxed boxed);

}  // namespace detail

// Registers Function as the CUDA kernel of torch.ops.hilt.<name>. A ScalarType argument arrives as an int32_t.
template <auto Function>
bool implement(const char* name) {
  return detail::implement(name, [](StableIValue* stack, uint64_t, uint64_t) { detail::call_boxed(Function, stack); });
}

}  // namespace hilt::binding
