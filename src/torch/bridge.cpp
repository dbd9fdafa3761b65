#include "torch/bridge.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <stdexcept>
#include <string>

namespace hilt {
extern const char kBuildId[];
}

extern "C" HILT_API const char* hilt_binding_build_id() { return hilt::kBuildId; }

namespace hilt::binding {
namespace {

void check(AOTITorchError status, const char* action) {
  if (status != AOTI_TORCH_SUCCESS) throw std::runtime_error(std::string("PyTorch could not ") + action);
}

template <class T>
T query(AOTITorchError (*getter)(AtenTensorHandle, T*), const Tensor& tensor) {
  T value{};
  check(getter(tensor.get(), &value), "describe a tensor");
  return value;
}

// Looked up at run time, so that this library also loads under a PyTorch built without CUDA.
CUstream_st* current_stream(int device) {
  static const auto get_stream = [] {
    void* library = dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_NOLOAD);
    void* function = library ? dlsym(library, "aoti_torch_get_current_cuda_stream") : nullptr;
    if (!function) throw std::runtime_error("hilt's kernels need a build of PyTorch for NVIDIA GPUs");
    return reinterpret_cast<AOTITorchError (*)(int32_t, void**)>(function);
  }();
  void* stream = nullptr;
  check(get_stream(device, &stream), "name the current stream");
  return static_cast<CUstream_st*>(stream);
}

auto& implementations() {
  static std::vector<std::pair<const char*, detail::Boxed>> list;
  return list;
}

struct Run {
  int64_t size = 1, stride = 1;
};

// The first `count` dimensions as one, if a single stride steps through them.
std::optional<Run> merge(Shape shape, Shape strides, size_t count) {
  if (std::ranges::count(shape.first(count), 0)) return Run{0, 1};
  Run run;
  for (size_t i = count; i-- > 0;) {
    if (shape[i] == 1) continue;
    if (run.size == 1) run.stride = strides[i];
    if (strides[i] != run.size * run.stride) return std::nullopt;
    run.size *= shape[i];
  }
  return run;
}

int64_t product(Shape sizes) {
  int64_t result = 1;
  for (int64_t size : sizes) result *= size;
  return result;
}

std::optional<DType> known_dtype(int32_t code) {
  static const std::pair<int32_t, DType> known[] = {{aoti_torch_dtype_bfloat16(), DType::BF16},
                                                    {aoti_torch_dtype_float32(), DType::F32},
                                                    {aoti_torch_dtype_float8_e4m3fn(), DType::E4M3},
                                                    {aoti_torch_dtype_float16(), DType::F16},
                                                    {aoti_torch_dtype_float8_e5m2(), DType::E5M2},
                                                    {aoti_torch_dtype_uint8(), DType::U8},
                                                    {aoti_torch_dtype_int8(), DType::I8},
                                                    {aoti_torch_dtype_int32(), DType::I32},
                                                    {aoti_torch_dtype_int64(), DType::I64},
                                                    {aoti_torch_dtype_float64(), DType::F64}};
  for (const auto& [torch_code, dtype] : known) {
    if (code == torch_code) return dtype;
  }
  return std::nullopt;
}

}  // namespace

void* Tensor::data() const { return query(aoti_torch_get_data_ptr, *this); }
int32_t Tensor::torch_dtype() const { return query(aoti_torch_get_dtype, *this); }

Shape Tensor::shape() const {
  if (!shape_) shape_.emplace(query(aoti_torch_get_sizes, *this), query(aoti_torch_get_dim, *this));
  return *shape_;
}

Shape Tensor::strides() const { return {query(aoti_torch_get_strides, *this), shape().size()}; }

int Tensor::gpu() const {
  if (query(aoti_torch_get_device_type, *this) != aoti_torch_device_type_cuda()) return -1;
  return query(aoti_torch_get_device_index, *this);
}

DType Tensor::dtype() const {
  if (const auto known = known_dtype(torch_dtype())) return *known;
  throw std::invalid_argument("a tensor has a dtype that hilt does not support");
}

DType Tensor::dtype_or(DType bytes) const {
  const int32_t code = torch_dtype();
  const bool plain = known_dtype(code).value_or(DType::U8) == DType::U8 && aoti_torch_dtype_element_size(code) == 1;
  return plain ? bytes : dtype();
}

Call::Call(const Tensor& on) : context_{on.gpu(), nullptr, *this} {
  if (context_.device < 0) throw std::invalid_argument("the first tensor must be on a GPU, like the others");
  int32_t current = 0;
  check(aoti_torch_get_current_device_index(&current), "name the current GPU");
  if (current != context_.device) {
    DeviceGuardHandle guard = nullptr;
    check(aoti_torch_create_device_guard(context_.device, &guard), "select the GPU");
    guard_.reset(guard);
  }
  context_.stream = current_stream(context_.device);
}

void Call::require_here(const Tensor& tensor, const char* name) const {
  if (tensor.gpu() == context_.device) return;
  throw std::invalid_argument(std::string(name) + " must be on cuda:" + std::to_string(context_.device));
}

Matrix Call::matrix(const Tensor& tensor, const char* name, DType dtype) {
  require_here(tensor, name);
  const Shape shape = tensor.shape(), strides = tensor.strides();
  if (shape.empty()) return {tensor.data(), dtype, 1, 1, 1};
  const size_t leading = shape.size() - 1;
  const int64_t cols = shape.back();
  if (const auto rows = merge(shape, strides, leading)) {
    return {tensor.data(), dtype, rows->size, cols, rows->stride, cols > 1 ? strides.back() : 1};
  }
  return {dense_copy(tensor, shape), dtype, product(shape.first(leading)), cols, cols};
}

Vector Call::vector(const Tensor& tensor, const char* name, DType dtype) {
  require_here(tensor, name);
  const Shape shape = tensor.shape();
  if (const auto run = merge(shape, tensor.strides(), shape.size())) {
    return {tensor.data(), dtype, run->size, run->stride};
  }
  return {dense_copy(tensor, shape), dtype, product(shape)};
}

std::optional<Vector> Call::vector(const std::optional<Tensor>& tensor, const char* name) {
  if (!tensor) return std::nullopt;
  return vector(*tensor, name);
}

MatrixBatch Call::batch(const Tensor& tensor, Shape shape, const char* name) {
  require_here(tensor, name);
  const std::vector<int64_t> strides = strides_as(tensor, shape, name);
  const size_t leading = shape.size() - 2;
  const int64_t rows = shape[leading], cols = shape.back();
  if (const auto run = merge(shape, strides, leading)) {
    const int64_t stride = run->size > 1 ? run->stride : 0;
    return {{tensor.data(), tensor.dtype(), rows, cols, strides[leading], cols == 1 ? 1 : strides.back()}, stride};
  }
  return {{dense_copy(tensor, shape), tensor.dtype(), rows, cols, cols}, rows * cols};
}

Tensor Call::empty(Shape shape, int32_t torch_dtype) const {
  thread_local std::vector<int64_t> strides;
  strides.assign(shape.size(), 1);
  for (size_t i = shape.size(); i-- > 1;) strides[i - 1] = strides[i] * std::max<int64_t>(shape[i], 1);
  AtenTensorHandle handle = nullptr;
  check(aoti_torch_empty_strided(shape.size(), shape.data(), strides.data(), torch_dtype, aoti_torch_device_type_cuda(),
                                 context_.device, &handle),
        "allocate a tensor: CUDA out of memory");
  return Tensor(handle);
}

void* Call::take(size_t bytes) {
  const int64_t shape[] = {static_cast<int64_t>(bytes)};
  return temporaries_.emplace_back(empty(shape, aoti_torch_dtype_uint8())).data();
}

void* Call::dense_copy(const Tensor& tensor, Shape shape) {
  const Tensor& copy = temporaries_.emplace_back(empty(shape, tensor.torch_dtype()));
  check(aoti_torch_copy_(copy.get(), tensor.get(), 0), "copy a tensor");
  return copy.data();
}

std::vector<int64_t> broadcast(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  std::vector<int64_t> shape;
  shape.reserve(a.size() + 2);  // A product appends its matrices' sizes.
  shape.assign(a.begin(), a.end());
  for (size_t own = 0, at = a.size() - b.size(); own < b.size(); ++own, ++at) {
    if (shape[at] == 1) shape[at] = b[own];
  }
  return shape;
}

std::vector<int64_t> strides_as(const Tensor& tensor, Shape shape, const char* name) {
  const Shape own = tensor.shape(), strides = tensor.strides();
  if (own.size() > shape.size()) throw std::invalid_argument(std::string(name) + " has too many dimensions");
  std::vector<int64_t> result(shape.size());
  for (size_t i = 0, at = shape.size() - own.size(); i < own.size(); ++i, ++at) {
    if (own[i] == 1) continue;
    if (own[i] != shape[at]) throw std::invalid_argument(std::string(name) + " has a shape that does not broadcast");
    result[at] = strides[i];
  }
  return result;
}

std::vector<int64_t> with_last(Shape shape, int64_t size) {
  if (shape.empty()) throw std::invalid_argument("a tensor has no dimensions, but needs at least one");
  std::vector<int64_t> result(shape.begin(), shape.end());
  result.back() = size;
  return result;
}

bool detail::implement(const char* name, Boxed boxed) {
  implementations().emplace_back(name, boxed);
  return true;
}

// The loader calls this once, after checking that the libraries are from one build.
extern "C" HILT_API int hilt_register_ops() {
  TorchLibraryHandle library = nullptr;
  int status = aoti_torch_library_init_impl("hilt", "CUDA", "libhilt_torch.so", 0, &library);
  for (const auto& [name, boxed] : implementations()) {
    if (status == AOTI_TORCH_SUCCESS) status = aoti_torch_library_impl(library, name, boxed);
  }
  return status;
}

}  // namespace hilt::binding
