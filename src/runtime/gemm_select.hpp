// A GEMM's description goes in, and a kernel with its options comes out.
#pragma once

#include <span>

#include "runtime/gemm_model.hpp"
#include "runtime/registry.hpp"

namespace hilt::gemm {

struct Plan {
  Kernel<Op> kernel;
  Options options;
};

// The plan with the least estimated time, among the newest family that can run the problem. Its row is null if
// no kernel can.
Plan best_plan(const Problem& problem, std::span<const Kernel<Op>> kernels, int multiprocessors);

// The kernel with these options in place of the model's, lowered to what the problem allows. Throws for a bad one.
Plan plan_with(const std::map<std::string, int>& options, Kernel<Op> kernel, const Problem& problem,
               int multiprocessors);

// "name key=value ...", with the options that matter to the kernel.
std::string text_of(const Plan& plan);

// The forced kernel if there is one, else the tuned plan, else the best that can be trusted. It is remembered from
// call to call.
Plan select_plan(const Problem& problem, const Device& device);

// The same for operands that both keep their byte scales. The row is null if a should be decoded instead.
Plan select_block_scaled_plan(const Problem& problem, const Device& device);

// The model's microseconds for its own choice, whatever is forced or tuned. Infinite if no kernel can run the problem.
double expected_time(const Problem& problem, const Device& device);

// Empty unless a GEMM kernel is forced or shortlisted.
std::optional<bool> is_forced_dense(const Device& device);

std::span<const Kernel<Op>> portable_kernels(const Device& device);

// While it lives, its thread's products take the best of these kernels, whatever is forced or unproven.
class Shortlist {
 public:
  explicit Shortlist(std::span<const Kernel<Op>> kernels);
  Shortlist(const Shortlist&) = delete;
  ~Shortlist();
};

}  // namespace hilt::gemm
