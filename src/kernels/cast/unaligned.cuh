// Moves a few bytes that start anywhere, as aligned units that are shifted in registers.
#pragma once

#include <algorithm>
#include <cstdint>

namespace hilt::cast {

template <int Bytes>
struct alignas(Bytes) Unit {
  uint32_t words[Bytes / 4];
};

// Moves the words down by `bytes` modulo Limit, which is a multiple of Grain.
template <int Limit, int Grain, int Words>
__device__ __forceinline__ void drop_bytes(uint32_t (&words)[Words], int bytes) {
  if constexpr (Limit > 4) {
    constexpr int kBy = Limit / 8;
    const uint32_t choice = bytes & 4 * kBy ? 0x7654 : 0x3210;
#pragma unroll
    for (int i = 0; i < Words - kBy; ++i) words[i] = __byte_perm(words[i], words[i + kBy], choice);
    drop_bytes<Limit / 2, Grain>(words, bytes);
  } else if constexpr (Grain < 4) {
#pragma unroll
    for (int i = 0; i + 1 < Words; ++i) words[i] = __funnelshift_r(words[i], words[i + 1], 8 * bytes);
  }
}

// The aligned units that hold up to Bytes of T. Loading and unpacking are apart, so that several can be in flight.
template <class T, int Bytes>
class Cover {
 public:
  static constexpr int kUnit = std::clamp(Bytes / 4, 4, 16);

  __device__ __forceinline__ void load(const T* first, int bytes) {
    const int skew = skew_of(first);
    const auto* units = reinterpret_cast<const Unit<kUnit>*>(reinterpret_cast<const char*>(first) - skew);
#pragma unroll
    for (int i = 0; i < kUnits; ++i) {
      Unit<kUnit> unit{};
      if (bytes > 0 && i * kUnit < skew + bytes) unit = units[i];
#pragma unroll
      for (int j = 0; j < kUnit / 4; ++j) words_[i * kUnit / 4 + j] = unit.words[j];
    }
  }

  // Takes load's arguments again. What lies past `bytes` becomes zero.
  __device__ __forceinline__ void unpack(uint32_t (&words)[Bytes / 4], const T* first, int bytes) {
    drop_bytes<kUnit, sizeof(T)>(words_, skew_of(first));
#pragma unroll
    for (int i = 0; i < Bytes / 4; ++i) words[i] = words_[i] & __funnelshift_lc(~0u, 0, max(8 * bytes - 32 * i, 0));
  }

 private:
  static constexpr int kUnits = Bytes / kUnit + (kUnit > sizeof(T));

  static __device__ __forceinline__ int skew_of(const T* at) {
    return reinterpret_cast<uintptr_t>(at) & (kUnit - sizeof(T));
  }

  uint32_t words_[kUnits * kUnit / 4];
};

// Writes the first `bytes` of the words. Memory is slow to take parts of units, so where a lane's words continue the
// whole ones of the lane before, it writes the unit that they share. Any lanes may call this together.
template <class T, int Words>
__device__ __forceinline__ void store_unaligned(const uint32_t (&words)[Words], T* target, int bytes) {
  constexpr int kBytes = 4 * Words, kUnit = std::min(kBytes, 16), kUnitWords = kUnit / 4;
  const uint32_t lanes = __activemask(), lane = threadIdx.x % 32;
  const auto address = reinterpret_cast<uintptr_t>(target);
  const uintptr_t end_before = __shfl_up_sync(lanes, bytes == kBytes ? address + kBytes : 0, 1);
  const bool continues = (lanes << 1 >> lane & 1) && end_before == address;
  const bool is_continued = __ballot_sync(lanes, continues) >> 1 >> lane & 1;

  uint32_t frame[Words + 2 * kUnitWords]{};
#pragma unroll
  for (int i = 0; i < kUnitWords; ++i) frame[i] = __shfl_up_sync(lanes, words[Words - kUnitWords + i], 1);
#pragma unroll
  for (int i = 0; i < Words; ++i) frame[kUnitWords + i] = words[i];
  const int to_boundary = -address & (kUnit - sizeof(T)), skew = kUnit - to_boundary;
  drop_bytes<kUnit, sizeof(T)>(frame, to_boundary);

  // This lane writes the frame's bytes from `low` to `high`.
  char* base = reinterpret_cast<char*>(target) - skew;
  const int low = continues ? 0 : skew, high = is_continued ? kBytes : skew + bytes;
  const auto covers = [&](int first, int size) { return low <= first && first + size <= high; };
  uint32_t last_word = 0;
#pragma unroll
  for (int first = 0; first <= kBytes; first += kUnit) {
    Unit<kUnit> unit;
    const bool whole = covers(first, kUnit);
#pragma unroll
    for (int i = 0; i < kUnitWords; ++i) {
      const int at = first + 4 * i;
      unit.words[i] = frame[at / 4];
      if (!whole && covers(at, 4)) *reinterpret_cast<uint32_t*>(base + at) = unit.words[i];
      if (at <= high) last_word = unit.words[i];
    }
    if (whole) *reinterpret_cast<Unit<kUnit>*>(base + first) = unit;
  }
  using Part = std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>;
#pragma unroll
  for (int i = 0; i + sizeof(T) < 4; i += sizeof(T)) {
    if (i < (-low & 3) && i < bytes) *reinterpret_cast<Part*>(base + low + i) = words[0] >> 8 * i;
    if (i < (high & 3) && low <= (high & ~3)) *reinterpret_cast<Part*>(base + (high & ~3) + i) = last_word >> 8 * i;
  }
}

}  // namespace hilt::cast
