#include "simulated_gpu.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <deque>
#include <map>

#include "hilt/quantize.hpp"
#include "runtime/error.hpp"
#include "runtime/pack_loader.hpp"

namespace hilt {
namespace {

std::deque<Device> devices;
std::map<void*, size_t> allocations;

template <class T>
T& at(const Matrix& matrix, int64_t row, int64_t col) {
  return static_cast<T*>(matrix.data)[row * matrix.row_stride + col * matrix.col_stride];
}

float from_e4m3(uint8_t bits) { return std::bit_cast<float>((bits & 0x80u) << 24 | (bits & 0x7fu) << 20) * 0x1p120f; }
float from_e8m0(uint8_t bits) { return std::ldexp(1.0f, bits - 127); }
float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

// Both round toward zero.
uint16_t to_bf16(float value) { return std::bit_cast<uint32_t>(value) >> 16; }
uint16_t to_f16(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value * 0x1p-112f);
  return (bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff);
}

int64_t swizzled_offset(int64_t row, int64_t block, int64_t blocks) {
  return (row / 128 * ceil_div(blocks, 4) + block / 4) * 512 + row % 32 * 16 + row % 128 / 32 * 4 + block % 4;
}

std::vector<float> decode(const gemm::Operand& from, DType dtype, int rows, int k, int64_t first, bool swizzled) {
  std::vector<float> values;
  for (int row = 0; row < rows; ++row) {
    const uint8_t* line = from.data + row * from.stride;
    for (int i = 0; i < k; ++i) {
      values.push_back(dtype == DType::BF16 ? from_bf16(line[2 * i] | line[2 * i + 1] << 8) : from_e4m3(line[i]));
      if (dtype == DType::BF16 || !from.scales.data) continue;
      values.back() *= from_e8m0(from.scales.data[swizzled ? swizzled_offset(row, i / 32, ceil_div(k, 32))
                                                           : (first + row) * from.scales.row_stride + i / 32]);
    }
  }
  return values;
}

cudaError_t unless_capturing() {
  const bool forbidden = simulated::capturing && simulated::capture_mode != cudaStreamCaptureModeRelaxed;
  return forbidden ? cudaErrorStreamCaptureUnsupported : cudaSuccess;
}

}  // namespace

int simulated::add_gpu(std::vector<const Row*> rows) {
  devices.push_back({static_cast<int>(devices.size()), 4, {100, std::move(rows)}});
  return devices.back().index;
}

void simulated::multiply(const gemm::Op::Traits& kernel, const gemm::Op::Args& args, float (*round)(float)) {
  const bool swizzled = kernel.schedule == gemm::Schedule::Collective;
  const std::vector<float> a = decode(args.a, kernel.a, args.m, args.k, args.first_token, swizzled);
  const std::vector<float> b = decode(args.b, kernel.b, args.n, args.k, args.first_feature, swizzled);
  const gemm::Epilogue& end = args.epilogue;
  for (int64_t row = 0; row < args.m; ++row) {
    for (int64_t col = 0; col < args.n; ++col) {
      float sum = 0;
      for (int i = 0; i < args.k; ++i) {
        sum += a[row * args.k + i] * b[col * args.k + i];
        if (round) sum = round(sum);
      }
      if (end.scale_a) sum *= end.scale_a[(args.first_token + row) * end.scale_a_stride];
      if (end.scale_b) sum *= end.scale_b[(args.first_feature + col) * end.scale_b_stride];
      if (end.bias) sum += static_cast<const float*>(end.bias)[args.first_feature + col];
      if (end.activation == Activation::Relu) sum = std::max(sum, 0.0f);
      if (end.residual)
        sum += from_bf16(static_cast<const uint16_t*>(end.residual)[row * end.residual_row_stride + col]);
      static_cast<uint16_t*>(end.out)[row * end.out_stride + col] =
          end.out_dtype == DType::F16 ? to_f16(sum) : to_bf16(sum);
    }
  }
}

extern const char kKernelFilters[] = "HILT_KERNELS=simulated";

const Device& device_of(const Context& context) { return devices.at(context.device); }
std::string damaged_pack_message(int, const std::string& cause) { return cause; }

void quantize(const Context&, const Matrix&, const QuantizedMatrix&, const float*, ScaleRule, int64_t) {
  fail("the simulated GPU takes only quantized operands");
}

void dequantize(const Context&, const QuantizedMatrix& in, const Matrix& out, int64_t) {
  for (int64_t row = 0; row < out.rows; ++row) {
    for (int64_t col = 0; col < out.cols; ++col) {
      const float scale = from_e8m0(at<uint8_t>(in.scale, row, col / 32));
      at<uint16_t>(out, row, col) = to_bf16(from_e4m3(at<uint8_t>(in.values, row, col)) * scale);
    }
  }
}

void swizzle_scales(const Context&, const Matrix& scale, const Vector& out) {
  require(static_cast<size_t>(out.size) <= allocations.at(out.data), "the swizzled scales overflow their buffer");
  for (int64_t i = 0; i < scale.rows * scale.cols; ++i) {
    const int64_t row = i / scale.cols, block = i % scale.cols;
    static_cast<uint8_t*>(out.data)[swizzled_offset(row, block, scale.cols)] = at<uint8_t>(scale, row, block);
  }
}

}  // namespace hilt

using hilt::allocations;
using hilt::simulated::bytes_allocated;

const char* cudaGetErrorString(cudaError_t) { return "a CUDA error"; }

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, hilt::simulated::capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  *stream = reinterpret_cast<cudaStream_t>(new char);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  delete reinterpret_cast<char*>(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t) { return hilt::unless_capturing(); }

cudaError_t cudaMallocAsync(void** memory, size_t bytes, cudaStream_t) {
  if (const cudaError_t status = hilt::unless_capturing()) return status;
  *memory = std::malloc(bytes);
  bytes_allocated += allocations[*memory] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* memory, cudaStream_t) {
  bytes_allocated -= allocations.extract(memory).mapped();
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  std::memcpy(to, from, bytes);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* memory, int byte, size_t bytes, cudaStream_t) {
  std::memset(memory, byte, bytes);
  return cudaSuccess;
}
