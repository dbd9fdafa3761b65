// Times ops as C++ calls them: `timing M N K`, for M rows of K features and N features out. The inputs are zeros.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <hilt/add.hpp>
#include <hilt/block.hpp>
#include <hilt/dense_gemm.hpp>
#include <hilt/quantize.hpp>
#include <hilt/random.hpp>
#include <hilt/training.hpp>
#include <hilt/workspace.hpp>
#include <string>
#include <vector>

#include "support.hpp"

using hilt::Context, hilt::DType, hilt::Format, hilt::Matrix, hilt::QuantizedMatrix;
using Clock = std::chrono::steady_clock;
using Op = std::function<void(const Context&)>;

int64_t m = 16, n = 4096, k = 4096;

// GPU memory that lasts as long as the program.
void* zeros(size_t bytes) {
  void* data = nullptr;
  check(cudaMalloc(&data, bytes));
  check(cudaMemset(data, 0, bytes));
  check(cudaDeviceSynchronize());
  return data;
}

Matrix matrix(DType dtype, int64_t rows, int64_t cols) {
  return {zeros(rows * cols * size_of(dtype)), dtype, rows, cols, cols};
}

QuantizedMatrix quantized(Format format, int64_t rows, int64_t cols) {
  const hilt::FormatTraits traits = traits_of(format);
  return {format, cols, matrix(traits.element, rows, traits.row_bytes(cols)),
          matrix(traits.scale, traits.scale_rows(rows), traits.scale_cols(cols))};
}

std::vector<std::pair<std::string, Op>> every_op() {
  const Matrix x = matrix(DType::BF16, m, k), y = matrix(DType::BF16, m, k), out = matrix(DType::BF16, m, n);
  const Matrix weight = matrix(DType::BF16, n, k), weight_grad = matrix(DType::BF16, n, k);
  const Matrix uniform = matrix(DType::F32, m, n);
  const QuantizedMatrix rows = quantized(Format::Fp8Row, m, k);
  const QuantizedMatrix columns = quantized(Format::Fp8Row, k, hilt::padded_length(m));
  const hilt::Vector keys{zeros(8 * m), DType::I64, m}, factor{weight.data, DType::BF16, k};
  auto* const single = static_cast<float*>(zeros(4));
  const auto add = [=](const Context& context) {
    const int64_t shape[] = {m, k}, strides[] = {k, 1};
    hilt::add(context, shape, x.dtype, {x.data, strides}, {x.data, strides}, y.data);
  };
  std::vector<std::pair<std::string, Op>> ops{
      {"cudaMemsetAsync, for scale", [=](auto& context) { check(cudaMemsetAsync(single, 0, 4, context.stream)); }},
      {"add", add},
      {"keyed_uniform", [=](auto& context) { keyed_uniform(context, keys, uniform); }},
      {"amax", [=](auto& context) { amax(context, x, single); }},
      {"saturated_cast", [=](auto& context) { saturated_cast(context, x, single, rows.values); }},
      {"quantize_rows_and_columns", [=](auto& context) { quantize_rows_and_columns(context, x, rows, columns); }},
      {"rms_norm", [=](auto& context) { rms_norm(context, x, factor, 1e-5f, y); }},
      {"dense_linear", [=](auto& context) { dense_linear(context, x, weight, {}, out); }},
      {"training_forward", [=](auto& context) { training_forward(context, x, weight, {}, out, columns); }},
      {"training_backward",
       [=](auto& context) { training_backward(context, out, {{weight, y}}, {{columns, weight_grad}}); }}};
  for (auto format = Format{}; traits_of(format).name; format = Format{static_cast<int>(format) + 1}) {
    const QuantizedMatrix q = quantized(format, m, k), w = quantized(format, n, k);
    const auto input = format <= Format::Fp8Row       ? std::optional(Format::Fp8Row)
                       : format <= Format::Fp8Block2d ? std::optional(Format::Fp8Block)
                                                      : std::nullopt;
    const hilt::GatedMlp mlp{w, quantized(format, n, k), quantized(format, k, n), input};
    const std::string name = traits_of(format).name;
    ops.emplace_back("quantize " + name, [=](auto& context) { quantize(context, x, q); });
    ops.emplace_back("dequantize " + name, [=](auto& context) { dequantize(context, q, y); });
    ops.emplace_back("scaled_gemm " + name, [=](auto& context) { scaled_gemm(context, q, w, {}, out); });
    ops.emplace_back("linear " + name, [=](auto& context) { linear(context, x, input, w, {}, out); });
    ops.emplace_back("gated_mlp " + name, [=](auto& context) { gated_mlp(context, x, mlp, {}, y); });
  }
  return ops;
}

// Median microseconds for each of `count` calls in a row: until the last returns, and until the GPU has finished.
std::pair<double, double> time_calls(cudaStream_t stream, int count, const std::function<void()>& call) {
  std::vector<double> host, whole;
  for (int round = 0; round < 7; ++round) {
    const auto start = Clock::now();
    const auto each = [&] { return std::chrono::duration<double, std::micro>(Clock::now() - start).count() / count; };
    for (int i = 0; i < count; ++i) call();
    host.push_back(each());
    check(cudaStreamSynchronize(stream));
    whole.push_back(each());
  }
  std::ranges::sort(host);
  std::ranges::sort(whole);
  return {host[3], whole[3]};
}

void time_ops(cudaStream_t stream) {
  const auto ops = every_op();
  hilt::StreamWorkspace pooled(stream);
  for (const auto& [name, op] : ops) op(pooled.context());
  hilt::BufferWorkspace buffer(stream, zeros(pooled.peak_bytes()), pooled.peak_bytes());
  std::printf("%-28s %8s %8s %16s %16s\n", "microseconds a call", "host", "in all", "StreamWorkspace", "after a wait");
  for (const auto& [name, op] : ops) {
    const auto [host, whole] = time_calls(stream, 20, [&] { op(buffer.context()); });
    const auto with_pool = [&] { op(pooled.context()); };
    const double in_a_row = time_calls(stream, 20, with_pool).first, alone = time_calls(stream, 1, with_pool).first;
    std::printf("%-28s %8.1f %8.1f %16.1f %16.1f\n", name.c_str(), host, whole, in_a_row, alone);
  }
}

int main(int count, char** words) {
  if (count == 4) m = std::atoll(words[1]), n = std::atoll(words[2]), k = std::atoll(words[3]);
  if ((count != 1 && count != 4) || std::min({m, n, k}) < 1 || std::max({m, n, k}) > 1 << 20) {
    std::fprintf(stderr, "usage: timing [M N K], each from 1 to 1048576\n");
    return 2;
  }
  return run(time_ops);
}
