// Single elements of any float type, indices that may be out of range, and the operations that follow a row's sum.
#pragma once

#include "kernels/common/activation.cuh"
#include "kernels/common/step.cuh"
#include "kernels/sparse/op.hpp"

namespace hilt::sparse {

template <DType D>
using Element = std::conditional_t<D == DType::F64, double, Float<D>>;
template <DType D>
using Sum = Element<sum_type(D)>;

// Adjacent elements that are read or written at once.
template <class T, int Count = kRun>
struct alignas(Count * sizeof(T) < 16 ? 8 : 16) Run {
  T values[Count];

  template <class To>
  __device__ __forceinline__ Run<To, Count> as() const {
    Run<To, Count> run;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      if constexpr (sizeof(T) == 2) {
        run.values[i] = static_cast<To>(static_cast<float>(values[i]));
      } else {
        run.values[i] = static_cast<To>(values[i]);
      }
    }
    return run;
  }

  __device__ __forceinline__ void operator+=(const Run& other) {
#pragma unroll
    for (int i = 0; i < Count; ++i) values[i] += other.values[i];
  }
};

template <class Body>
__device__ __forceinline__ void with_element_type(DType dtype, Body body) {
  if (dtype == DType::F64) {
    body(double{});
  } else {
    with_float_type(dtype, body);
  }
}

template <class S>
__device__ __forceinline__ S load_as(const void* data, DType dtype, int64_t offset) {
  S value;
  with_element_type(dtype, [&]<class T>(T) { value = static_cast<S>(static_cast<const T*>(data)[offset]); });
  return value;
}

template <class S>
__device__ __forceinline__ S load_or(const Vector& vector, int64_t i, S otherwise) {
  return vector.data ? load_as<S>(vector.data, vector.dtype, i * vector.stride) : otherwise;
}

template <class S>
__device__ __forceinline__ S load_at(const Matrix& matrix, int64_t row, int64_t col) {
  return load_as<S>(matrix.data, matrix.dtype, row * matrix.row_stride + col * matrix.col_stride);
}

template <class T>
__device__ __forceinline__ T& element(const Matrix& matrix, int64_t row, int64_t col) {
  return static_cast<T*>(matrix.data)[row * matrix.row_stride + col * matrix.col_stride];
}

template <class S>
__device__ __forceinline__ void store_at(const Matrix& matrix, int64_t row, int64_t col, S value) {
  with_element_type(matrix.dtype, [&]<class T>(T) { element<T>(matrix, row, col) = static_cast<T>(value); });
}

// Replaces each place by the row that the index names there, or by -1 after reporting that it is out of range.
template <int Count>
__device__ __forceinline__ void look_up(const Index& index, int (&places)[Count]) {
  const Vector& values = index.values;
  if (!values.data) return;
  int lowest = 0;
  const auto read = [&]<class T>(const T* data) {
#pragma unroll
    for (int& place : places) {
      const int64_t row = data[place * values.stride];
      lowest |= place = uint64_t(row) < uint64_t(index.limit) ? int(row) : -1;
    }
  };
  if (values.dtype == DType::I64) {
    read(static_cast<const int64_t*>(values.data));
  } else {
    read(static_cast<const int32_t*>(values.data));
  }
  if (lowest < 0 && index.fault) *index.fault = 1;
}

__device__ __forceinline__ int checked_row(const Index& index, int place) {
  int places[] = {place};
  look_up(index, places);
  return places[0];
}

// The sum of this lane's value and those of the lanes below.
template <class T>
__device__ __forceinline__ T running_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const T below = __shfl_up_sync(kAllLanes, value, distance);
    if (lane_index() >= distance) value += below;
  }
  return value;
}

// Calls visit(tap, row, read(row)) for the neighbours of the row at one position of a table, with Batch reads in
// flight.
template <int Batch, class Read, class Visit>
__device__ __forceinline__ void for_each_neighbour(const NeighbourTable& table, int64_t position, int64_t rows,
                                                   Read read, Visit visit) {
  for (int word = 0; word < table.words(); ++word) {
    for (uint32_t bits = table.granule_masks(word)[position / table.kGranule]; bits;) {
      int taps[Batch];
      uint32_t found[Batch];
      decltype(read(0)) values[Batch] = {};
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        const int bit = pop_lowest(bits);
        taps[i] = 32 * word + bit;
        found[i] = bit < 0 ? ~0u : table.neighbours(taps[i])[position];
      }
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        if (found[i] < rows) values[i] = read(found[i]);
      }
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        if (found[i] < rows) visit(taps[i], found[i], values[i]);
      }
    }
  }
}

__device__ __forceinline__ bool is_spoilt(const NeighbourTable& table) { return table.fault && table.fault->any(); }

// Alpha, the bias and batch normalization of one channel, as sum * scale + shift.
template <class S>
struct alignas(2 * sizeof(S)) Affine {
  S scale, shift;

  static __device__ __forceinline__ Affine of(const RowOp::Args& args, int64_t col) {
    const ChannelOps& ops = args.ops;
    if (is_spoilt(args.table)) return {NAN, NAN};
    S scale = static_cast<S>(args.alpha) * load_or<S>(ops.gain, col, 1);
    if (ops.variance.data) scale /= sqrt(load_or<S>(ops.variance, col, 1) + static_cast<S>(ops.epsilon));
    if (!ops.bias.data && !ops.mean.data) return {scale, load_or<S>(ops.offset, col, 0)};
    const S centred = load_or<S>(ops.bias, col, 0) - load_or<S>(ops.mean, col, 0);
    return {scale, centred * scale + load_or<S>(ops.offset, col, 0)};
  }

  __device__ __forceinline__ S operator()(S sum) const { return sum * scale + shift; }
};

template <int N>
__device__ __forceinline__ void activate(float (&values)[N], const ChannelOps& ops) {
  const float slope = ops.negative_slope;
  if (slope == 0) return hilt::activate(values, ops.activation);
#pragma unroll
  for (float& value : values) value *= value < 0 ? slope : 1;
}

__device__ __forceinline__ void activate(double (&values)[1], const ChannelOps& ops) {
  double& x = values[0];
  if (ops.activation == Activation::Relu && x < 0) x = ops.negative_slope == 0 ? 0 : x * ops.negative_slope;
  if (ops.activation == Activation::Gelu) x *= normcdf(x);
  if (ops.activation == Activation::Silu) x /= 1 + exp(-x);
}

}  // namespace hilt::sparse
