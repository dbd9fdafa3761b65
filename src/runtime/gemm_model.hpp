// Estimates how long a GEMM kernel would take on a problem, and with which options.
#pragma once

#include <compare>

#include "kernels/gemm/op.hpp"

namespace hilt::gemm {

struct Problem {
  int m;
  int64_t n;  // Rows of b.
  int k;
  DType a, b;
  Blocks blocks;
  bool gated, fast_accum;
  bool tma_output = false;
  int batch = 1;
  bool a_transposed = false, b_transposed = false;  // Dense along M or N, instead of K.
  bool tf32 = false;                                // fp32 operands may be rounded to 10 bits.
  bool swappable = false;      // The epilogue is simple enough for Options::swap. Tuning keys leave this out.
  bool keeps_k_whole = false;  // There is no scratch for the sums of parts of K. Tuning keys leave this out too.

  auto operator<=>(const Problem&) const = default;
};

constexpr int kMostParts = 1024;

struct Estimate {
  Options options;
  double microseconds;
};

bool can_run(const Op::Traits& kernel, const Problem& problem);

// Estimates can be compared among kernels of one family.
Estimate estimate(const Op::Traits& kernel, const Problem& problem, int multiprocessors);

// Lowers the split and the number of stages to what the problem and shared memory allow.
Options fit(const Op::Traits& kernel, const Problem& problem, Options options);

}  // namespace hilt::gemm
