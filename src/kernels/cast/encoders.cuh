// One encoder for each format whose scales need at most a few neighbouring chunks, given the tensor's own scale.
//
// Every thread of a warp calls an encoder together. kLanes neighbouring threads hold one block between them.
#pragma once

#include "kernels/cast/scaling.cuh"

namespace hilt::cast {

constexpr int kEncoded = 16;  // The elements in an encoder's chunk.

// Where a chunk belongs. One that is not live lies outside the matrix, holds zeros, and must write nothing.
template <Access A>
struct Place {
  int64_t row, col;
  bool live;
};

__device__ __forceinline__ void publish_tensor_scale(const Op::Args& args, float scale) {
  if (blockIdx.x == 0 && threadIdx.x == 0 && args.tensor_scale) *args.tensor_scale = scale;
}

template <Format Name, Kind K>
struct BlockEncoder {
  static constexpr Kind kKind = K;
  static constexpr bool kLight = traits_of(Name).scale == DType::E8M0;
  static constexpr int kBlock = traits_of(Name).block_cols;
  static constexpr int kLanes = kBlock / kEncoded;
  static constexpr int kPerByte = traits_of(Name).values_per_byte();

  const Op::Args& args;

  template <Access A, class Bytes, class Scale>
  __device__ __forceinline__ void write(const Place<A>& at, const Bytes& bytes, Scale scale) const {
    if (!at.live) return;
    const uint64_t col = at.col;
    bytes.template store<A>(args.out, at.row, col / kPerByte);
    if (threadIdx.x % kLanes == 0) *element<Scale>(args.scale, at.row, col / kBlock) = scale;
  }
};

struct Fp8BlockEncoder : BlockEncoder<Format::Fp8Block, Kind::Fp8Block> {
  __device__ explicit Fp8BlockEncoder(const Op::Args& args) : BlockEncoder{args} {}

  template <class Values, Access A>
  __device__ __forceinline__ void operator()(const Values& chunk, const Place<A>& at) const {
    const float scale = dynamic_scale(group_max(chunk.amax(), kLanes), largest_of(DType::E4M3));
    write(at, Floats(chunk, Divider(scale)).to_fp8(DType::E4M3), scale);
  }
};

template <Format Name, Kind K>
struct MxEncoder : BlockEncoder<Name, K> {
  using Base = BlockEncoder<Name, K>;
  static constexpr bool kFp4 = Base::kPerByte == 2;

  int carry;         // Added to a maximum's bits, this raises its exponent exactly when the rule rounds up.
  int top_exponent;  // Of the element type.

  __device__ explicit MxEncoder(const Op::Args& args) : Base{args} {
    constexpr int kFraction = 0x7fffff;
    const int largest = __float_as_int(largest_of(kFp4 ? DType::E2M1 : args.out.dtype));
    carry = args.rule == ScaleRule::Floor ? 0 : args.rule == ScaleRule::Ceil ? kFraction : ~largest & kFraction;
    top_exponent = (largest >> 23) - 127;
  }

  template <class Values, Access A>
  __device__ __forceinline__ void operator()(const Values& chunk, const Place<A>& at) const {
    const float amax = group_max(chunk.amax(), Base::kLanes);
    const bool finite = isfinite(amax);
    const int exponent = max(static_cast<int>((__float_as_uint(amax) + carry) >> 23) - top_exponent, 0);
    const float inverse = finite ? __int_as_float((254 - exponent) << 23) : NAN;
    const uint8_t scale = finite ? exponent : 255;
    if constexpr (kFp4) {
      const auto bytes = scaled_to_e2m1(chunk, inverse);
      this->write(at, finite ? bytes : decltype(bytes){}, scale);
    } else {
      const Floats scaled(chunk, [&](float value) { return value * inverse; });
      this->write(at, scaled.to_fp8(this->args.out.dtype), scale);
    }
  }
};

using Mxfp8Encoder = MxEncoder<Format::Mxfp8, Kind::Mxfp8>;
using Mxfp4Encoder = MxEncoder<Format::Mxfp4, Kind::Mxfp4>;

struct Nvfp4Encoder : BlockEncoder<Format::Nvfp4, Kind::Nvfp4> {
  static constexpr Kind kDynamicKind = Kind::Nvfp4Dynamic;
  static constexpr float kSmallestTensorScale = 0x1p-120f, kSmallestScale = 0x1p-6f;
  using ScaleType = Fp8<DType::E4M3>;

  float tensor_scale, inverse;

  __device__ explicit Nvfp4Encoder(const Op::Args& args) : BlockEncoder{args} {
    adopt(args.static_scale ? checked_scale(*args.static_scale, kSmallestTensorScale) : 1);
  }

  __device__ Nvfp4Encoder(const Op::Args& args, float amax) : BlockEncoder{args} {
    adopt(dynamic_scale(amax, kE2M1Max * ScaleType::kMax, kSmallestTensorScale));
  }

  template <class Values, Access A>
  __device__ __forceinline__ void operator()(const Values& chunk, const Place<A>& at) const {
    const float amax = chunk.amax();
    const bool finite = isfinite(amax) && isfinite(tensor_scale);
    const uint32_t scale = ScaleType::encode(fmaxf(amax / kE2M1Max / tensor_scale, kSmallestScale), 0);
    const float factor = inverse / __uint_as_float((scale << 20) + ((127 - ScaleType::kBias) << 23));  // It is normal.
    const auto bytes = Floats(chunk, [&](float value) { return __fmul_rn(value, factor); }).to_e2m1();
    write(at, finite ? bytes : decltype(bytes){}, static_cast<uint8_t>(finite ? scale : 0x7f));
  }

 private:
  __device__ void adopt(float scale) {
    tensor_scale = scale;
    inverse = 1 / scale;
    publish_tensor_scale(args, scale);
  }
};

struct Fp8TensorEncoder {
  static constexpr Kind kKind = Kind::Fp8Tensor, kDynamicKind = Kind::Fp8TensorDynamic;
  static constexpr bool kLight = false;
  static constexpr int kLanes = 1;

  const Op::Args& args;
  bool is_static;
  Divider divide;

  __device__ explicit Fp8TensorEncoder(const Op::Args& args)
      : Fp8TensorEncoder(args, true, checked_scale(*args.static_scale)) {}

  __device__ Fp8TensorEncoder(const Op::Args& args, float amax)
      : Fp8TensorEncoder(args, false, dynamic_scale(amax, largest_of(args.out.dtype))) {}

  template <class Values, Access A>
  __device__ __forceinline__ void operator()(const Values& chunk, const Place<A>& at) const {
    const Floats scaled(chunk, [&](float value) { return is_static ? divide.saturating(value) : divide(value); });
    if (at.live) scaled.to_fp8(args.out.dtype).template store<A>(args.out, at.row, at.col);
  }

 private:
  __device__ Fp8TensorEncoder(const Op::Args& args, bool is_static, float scale)
      : args(args), is_static(is_static), divide(scale) {
    publish_tensor_scale(args, scale);
  }
};

struct SaturateEncoder {
  static constexpr Kind kKind = Kind::Saturate;
  static constexpr bool kLight = true;
  static constexpr int kLanes = 1;

  const Op::Args& args;
  Multiplier multiply;

  __device__ explicit SaturateEncoder(const Op::Args& args) : args(args), multiply{*args.static_scale} {}

  template <class Values, Access A>
  __device__ __forceinline__ void operator()(const Values& chunk, const Place<A>& at) const {
    if (at.live) Floats(chunk, multiply).to_fp8(args.out.dtype).template store<A>(args.out, at.row, at.col);
  }
};

}  // namespace hilt::cast
