#include <cstring>
#include <stdexcept>
#include <string>

#include "hilt/batch_norm.hpp"
#include "hilt/sparse_conv.hpp"
#include "torch/bridge.hpp"

namespace hilt::binding {
namespace {

using Optional = std::optional<Tensor>;

void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

Tensor integers(const Call& call, std::initializer_list<int64_t> shape) {
  return call.empty({shape.begin(), shape.size()}, aoti_torch_dtype_int32());
}

Tensor like(const Call& call, const Tensor& model, int64_t rows, int64_t cols) {
  const int64_t shape[] = {rows, cols};
  return call.empty(shape, model.torch_dtype());
}

template <class T = int32_t>
T* data_of(const Tensor& tensor) {
  return static_cast<T*>(tensor.data());
}

Vector dense_integers(Call& call, const Tensor& tensor, size_t dims, const char* name) {
  const Vector all = call.vector(tensor, name);
  if (all.dtype != DType::I32 || tensor.shape().size() != dims || all.stride != 1 || all.data != tensor.data()) {
    throw std::invalid_argument(std::string(name) + " must be contiguous int32, with " + std::to_string(dims) +
                                " dimensions");
  }
  return all;
}

Matrix rows_of(Call& call, const Tensor& tensor, const char* name) {
  require(tensor.shape().size() == 2, "features and their gradients must have two dimensions");
  return call.matrix(tensor, name);
}

Voxels voxels_of(Call& call, const Tensor& indices) {
  dense_integers(call, indices, 2, "indices");
  return {data_of(indices), indices.shape()[0], static_cast<int>(indices.shape()[1]) - 1};
}

// Lists of integers do not cross the stable ABI, so a Search arrives as a tensor in host memory.
Search search_of(const Tensor& fields) {
  Search search;
  require(fields.gpu() < 0 && fields.dtype() == DType::I32 && fields.shape().size() == 1 && fields.strides()[0] == 1 &&
              fields.shape()[0] * sizeof(int32_t) == sizeof(search),
          "search must be the fields of a hilt::Search, on the CPU");
  std::memcpy(&search, fields.data(), sizeof(search));
  return search;
}

MapFault* fault_of(Call& call, const Tensor& fault) {
  require(4 * dense_integers(call, fault, 1, "fault").size == sizeof(MapFault), "fault must be a hilt::MapFault");
  return data_of<MapFault>(fault);
}

MapFault* fault_of(Call& call, const Optional& fault) { return fault ? fault_of(call, *fault) : nullptr; }

NeighbourTable table_of(Call& call, const Tensor& order, const Tensor& entries, int64_t taps,
                        const Optional& fault = {}) {
  const int64_t rows = dense_integers(call, order, 1, "order").size;
  const NeighbourTable table{data_of(order), data_of(entries), rows, static_cast<int>(taps), fault_of(call, fault)};
  require(taps > 0 && dense_integers(call, entries, 1, "entries").size == table.size() &&
              reinterpret_cast<uintptr_t>(table.entries) % 16 == 0,
          "the table was built for other voxels or another kernel");
  return table;
}

// [outputs, taps, inputs], or with the taps spread over several dimensions.
Filter filter_of(Call& call, const Tensor& weight) {
  const Shape shape = weight.shape();
  require(shape.size() >= 3, "weight must have at least three dimensions");
  int64_t taps = 1;
  for (int64_t extent : shape.subspan(1, shape.size() - 2)) taps *= extent;
  if (shape.size() == 3 && weight.gpu() == call.context().device) {
    const Shape strides = weight.strides();
    return {weight.data(), weight.dtype(), shape[0], taps, shape[2], strides[0], strides[1], strides[2]};
  }
  const Vector all = call.vector(weight, "weight");
  const int64_t tap_stride = shape.back() * all.stride;
  return {all.data, all.dtype, shape[0], taps, shape.back(), taps * tap_stride, tap_stride, all.stride};
}

std::tuple<Tensor, Tensor, Tensor> find_neighbours(const Tensor& queries, const Tensor& targets, const Tensor& fields,
                                                   int64_t taps, const Optional& fault) {
  Call call(queries);
  const Voxels from = voxels_of(call, queries);
  NeighbourTable table{nullptr, nullptr, from.count, static_cast<int>(taps), fault_of(call, fault)};
  Tensor order = integers(call, {table.rows}), entries = integers(call, {table.size()});
  Tensor status = integers(call, {2});
  table.order = data_of(order);
  table.entries = data_of(entries);
  hilt::find_neighbours(call.context(), from, voxels_of(call, targets), search_of(fields), table,
                        data_of<VoxelStatus>(status));
  return {std::move(order), std::move(entries), std::move(status)};
}

std::tuple<Tensor, Tensor> find_representatives(const Tensor& indices, const Tensor& fields, const Optional& fault) {
  Call call(indices);
  const Voxels voxels = voxels_of(call, indices);
  Tensor rows = integers(call, {voxels.count}), status = integers(call, {2});
  hilt::find_representatives(call.context(), voxels, search_of(fields), data_of(rows), data_of<VoxelStatus>(status),
                             fault_of(call, fault));
  return {std::move(rows), std::move(status)};
}

std::tuple<Tensor, Tensor> count_reached(const Tensor& indices, const Tensor& fields) {
  Call call(indices);
  const Voxels voxels = voxels_of(call, indices);
  const Search search = search_of(fields);
  Tensor scratch = integers(call, {reached_scratch_bytes(voxels, search) / 4}), count = integers(call, {1});
  hilt::count_reached(call.context(), voxels, search, scratch.data(), data_of(count));
  return {std::move(scratch), std::move(count)};
}

Tensor list_reached(const Tensor& indices, const Tensor& fields, const Tensor& scratch, int64_t count) {
  Call call(indices);
  const Voxels voxels = voxels_of(call, indices);
  const Search search = search_of(fields);
  require(4 * dense_integers(call, scratch, 1, "scratch").size == reached_scratch_bytes(voxels, search),
          "scratch must come from count_reached");
  Tensor out = integers(call, {count, voxels.dims + 1});
  hilt::list_reached(call.context(), voxels, search, scratch.data(), {data_of(out), count, voxels.dims});
  return out;
}

Tensor list_reached_padded(const Tensor& indices, const Tensor& fields, int64_t capacity, const Tensor& fault) {
  Call call(indices);
  const Voxels voxels = voxels_of(call, indices);
  Tensor out = integers(call, {capacity, voxels.dims + 1});
  hilt::list_reached_padded(call.context(), voxels, search_of(fields), {data_of(out), capacity, voxels.dims},
                            fault_of(call, fault));
  return out;
}

Tensor list_pairs(const Tensor& order, const Tensor& entries, int64_t taps) {
  Call call(order);
  const NeighbourTable table = table_of(call, order, entries, taps);
  Tensor pairs = integers(call, {taps, table.rows + 1, 2});
  hilt::list_pairs(call.context(), table, {data_of<PairLists::Pair>(pairs), table.rows, table.taps});
  return pairs;
}

Tensor convolve(const Tensor& features, const Tensor& weight, const Tensor& order, const Tensor& entries, bool mirrored,
                bool tf32, const Optional& bias, const Optional& mean, const Optional& variance, const Optional& gain,
                const Optional& offset, double epsilon, int64_t activation, double negative_slope,
                const Optional& residual, const Optional& fault) {
  Call call(features);
  Filter filter = filter_of(call, weight);
  if (mirrored) {
    filter.data = static_cast<char*>(filter.data) + (filter.taps - 1) * filter.tap_stride * size_of(filter.dtype);
    filter.tap_stride = -filter.tap_stride;
  }
  const NeighbourTable table = table_of(call, order, entries, filter.taps, fault);
  const auto part = [&](const Optional& values) {
    return call.vector(values, "a bias or a statistic").value_or(Vector{});
  };
  ChannelOps ops{part(bias), part(mean), part(variance), part(gain), part(offset), epsilon};
  if (residual) ops.residual = rows_of(call, *residual, "residual");
  ops.activation = static_cast<Activation>(activation);
  ops.negative_slope = negative_slope;
  Tensor out = like(call, features, table.rows, filter.outputs);
  sparse_conv(call.context(), rows_of(call, features, "features"), filter, table, ops, call.matrix(out, "out"), tf32);
  return out;
}

Tensor filter_gradient(const Tensor& features, const Tensor& grad, const Tensor& pairs, int64_t groups, int32_t dtype,
                       bool tf32) {
  Call call(features);
  dense_integers(call, pairs, 3, "pairs");
  require(pairs.shape()[0] > 0 && pairs.shape()[2] == 2 && groups > 0,
          "pairs must come from list_pairs, and groups be positive");
  const PairLists lists{data_of<PairLists::Pair>(pairs), pairs.shape()[1] - 1, static_cast<int>(pairs.shape()[0])};
  const Matrix inputs = rows_of(call, features, "features"), outputs = rows_of(call, grad, "grad");
  const int64_t shape[] = {outputs.cols, lists.taps * (inputs.cols / groups)};
  Tensor out = call.empty(shape, dtype);
  sparse_conv_filter_gradient(call.context(), inputs, outputs, lists, groups, call.matrix(out, "out"), tf32);
  return out;
}

std::tuple<Tensor, Tensor> pool(const Tensor& features, const Tensor& order, const Tensor& entries, int64_t taps,
                                bool average, const Optional& fault, bool recorded) {
  Call call(features);
  const Matrix source = rows_of(call, features, "features");
  const NeighbourTable table = table_of(call, order, entries, taps, fault);
  Tensor out = like(call, features, table.rows, source.cols),
         record = integers(call, {recorded ? table.rows : 0, average ? 1 : source.cols});
  sparse_pool(call.context(), average ? Pooling::Average : Pooling::Max, source, table,
              recorded ? data_of(record) : nullptr, call.matrix(out, "out"));
  return {std::move(out), std::move(record)};
}

Tensor pool_gradient(const Tensor& grad, const Tensor& record, const Tensor& order, const Tensor& entries, int64_t taps,
                     bool average) {
  Call call(grad);
  const Matrix source = rows_of(call, grad, "grad");
  const NeighbourTable table = table_of(call, order, entries, taps);
  require(dense_integers(call, record, 2, "record").size == source.rows * (average ? 1 : source.cols),
          "record must come from the same pooling");
  Tensor out = like(call, grad, table.rows, source.cols);
  sparse_pool_gradient(call.context(), average ? Pooling::Average : Pooling::Max, source, table, data_of(record),
                       call.matrix(out, "out"));
  return out;
}

std::tuple<Tensor, Tensor> global_pool(const Tensor& features, const Tensor& samples, int64_t batch_size,
                                       bool average) {
  Call call(features);
  const Matrix source = rows_of(call, features, "features");
  Tensor out = like(call, features, batch_size, source.cols), counts = integers(call, {batch_size, 1});
  sparse_global_pool(call.context(), average ? Pooling::Average : Pooling::Max, source, call.vector(samples, "samples"),
                     call.matrix(out, "out"), data_of(counts));
  return {std::move(out), std::move(counts)};
}

Tensor floats(const Call& call, int64_t rows, int64_t cols) {
  const int64_t shape[] = {rows, cols};
  return call.empty(shape, aoti_torch_dtype_float32());
}

std::tuple<Tensor, Tensor> normalize(const Tensor& x, const Tensor& mean, const Tensor& variance, const Tensor& gain,
                                     const Tensor& offset, double epsilon, bool relu, double momentum,
                                     const Tensor& batches) {
  Call call(x);
  const Matrix rows = rows_of(call, x, "x");
  const Vector count = call.vector(batches, "num_batches_tracked");
  require(count.dtype == DType::I64 && count.size == 1, "num_batches_tracked must be one int64");
  const BatchNorm norm{call.vector(mean, "running_mean"),
                       call.vector(variance, "running_var"),
                       call.vector(gain, "the norm's weight"),
                       call.vector(offset, "the norm's bias"),
                       static_cast<int64_t*>(count.data),
                       epsilon,
                       momentum};
  Tensor out = like(call, x, rows.rows, rows.cols), statistics = floats(call, rows.cols, 4);
  batch_norm(call.context(), rows, norm, relu, data_of<ChannelStatistics>(statistics), call.matrix(out, "out"));
  return {std::move(out), std::move(statistics)};
}

std::tuple<Tensor, Tensor> normalize_gradient(const Tensor& x, const Tensor& grad, const Tensor& statistics,
                                              bool relu) {
  Call call(x);
  const Matrix rows = rows_of(call, x, "x");
  const Vector saved = call.vector(statistics, "statistics");
  require(saved.dtype == DType::F32 && saved.size == 4 * rows.cols && saved.stride == 1 &&
              reinterpret_cast<uintptr_t>(saved.data) % 16 == 0,
          "statistics must come from the same normalization");
  Tensor out = like(call, x, rows.rows, rows.cols), parameters = floats(call, 2, rows.cols);
  batch_norm_gradient(call.context(), rows, rows_of(call, grad, "grad"), relu,
                      static_cast<ChannelStatistics*>(saved.data), data_of<float>(parameters), call.matrix(out, "out"));
  return {std::move(out), std::move(parameters)};
}

const bool registered[] = {implement<normalize>("sparse_batch_norm"),
                           implement<normalize_gradient>("sparse_batch_norm_gradient"),
                           implement<find_neighbours>("find_neighbours"),
                           implement<find_representatives>("find_representatives"),
                           implement<count_reached>("count_reached"),
                           implement<list_reached>("list_reached"),
                           implement<list_reached_padded>("list_reached_padded"),
                           implement<list_pairs>("list_pairs"),
                           implement<convolve>("sparse_conv"),
                           implement<filter_gradient>("sparse_conv_filter_gradient"),
                           implement<pool>("sparse_pool"),
                           implement<global_pool>("sparse_global_pool"),
                           implement<pool_gradient>("sparse_pool_gradient")};

}  // namespace
}  // namespace hilt::binding
