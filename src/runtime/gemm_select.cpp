#include "runtime/gemm_select.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "runtime/error.hpp"
#include "runtime/gemm_collective.hpp"
#include "runtime/guard.hpp"
#include "runtime/memo.hpp"
#include "runtime/targets.hpp"
#include "runtime/tuning.hpp"
#include "runtime/tuning_keys.hpp"
#include "runtime/tuning_record.hpp"

namespace hilt::gemm {
namespace {

thread_local std::span<const Kernel<Op>> shortlist;

struct Option {
  const char* key;
  int Options::* field;
  int least, most;
  std::optional<Schedule> only = {};
};

constexpr Option kOptions[] = {{"split", &Options::split, 1, 8, Schedule::Split},
                               {"width", &Options::width, 8, 1024, Schedule::Split},
                               {"stages", &Options::stages, 2, SplitMemory::kMaxStages, Schedule::Split},
                               {"prefetch", &Options::prefetch, 0, 1024, Schedule::Split},
                               {"lead", &Options::lead, 0, 1024, Schedule::Split},
                               {"cluster_m", &Options::cluster_m, 1, 2, Schedule::Persistent},
                               {"cluster_n", &Options::cluster_n, 1, 2, Schedule::Persistent},
                               {"swap", &Options::swap, 0, 1},
                               {"group", &Options::group, 2, 1024}};

bool applies(const Option& option, const Op::Traits& kernel) {
  if (option.field == &Options::split && kernel.leaves_parts()) return true;
  if (option.field == &Options::swap) return kernel.can_swap();
  return option.only ? *option.only == kernel.schedule : kernel.schedule != Schedule::Collective;
}

int most_of(const Option& option, const Op::Traits& kernel) {
  if (option.field == &Options::split && kernel.leaves_parts()) return kMostParts;
  return option.field == &Options::width ? kernel.tile_n : option.most;
}

const Option* option_named(const std::string& key) {
  const auto found = std::ranges::find(kOptions, key, &Option::key);
  return found == std::end(kOptions) ? nullptr : found;
}

const Kernel<Op>* kernel_named(const std::string& name, const Device& device) {
  const auto& kernels = kernels_of<Op>(device);
  const auto found = std::ranges::find(kernels, name, [](Kernel<Op> each) { return each.row->name; });
  return found == kernels.end() ? nullptr : &*found;
}

Plan forced_plan(const Forced& forced, Kernel<Op> kernel, const Problem& problem, const Device& device) {
  const Op::Traits& traits = kernel.traits();
  require(can_run(traits, problem), "the forced kernel ", forced.name, " cannot multiply ", problem.a, " by ",
          problem.b, " with K = ", problem.k, problem.fast_accum ? "" : " and accurate accumulation",
          traits.schedule == Schedule::Collective ? ", or write this output" : "");
  const Plan plan = plan_with(forced.options, kernel, problem, device.multiprocessors);
  if (const std::string& objection = objection_to(kernel, device); !objection.empty()) fail(objection);
  return plan;
}

// An entry outlives the options that a later release drops, but not its kernel.
Plan tuned_plan(const Problem& problem, const Device& device) {
  const std::string key = tuning::key_of(problem);
  std::vector<Forced> requests = tuning::requests_for(device, key);
  if (requests.empty() && problem.m < 16) {  // An entry for 16 tokens serves fewer that have none of their own.
    Problem rounded = problem;
    rounded.m = 16;
    requests = tuning::requests_for(device, tuning::key_of(rounded));
  }
  for (Forced& request : requests) {
    const Kernel<Op>* kernel = kernel_named(request.name, device);
    if (!kernel || (request.option("swap", 0) && !problem.swappable)) continue;
    std::erase_if(request.options, [](const auto& option) { return !option_named(option.first); });
    // An entry's clusters hold for one way to lay out the tiles: the plain one, unless it names another.
    request.options.try_emplace("swap", 0);
    if (kernel->traits().leaves_parts()) request.options.try_emplace("split", 1);
    try {
      require(can_run(kernel->traits(), problem), request.name, " cannot run it");
      const Plan plan = plan_with(request.options, *kernel, problem, device.multiprocessors);
      if (objection_to(*kernel, device).empty()) return plan;
    } catch (const std::invalid_argument& error) {
      tuning::warn(concat("passing over the tuning of ", key, ": ", error.what()));
    }
  }
  return {};
}

// The H800 and the H20 are sm_90 too, but their fp64 is cut to a small fraction of their fp32.
bool has_fast_fp64(const Device& device) {
  return device.name.find("H100") != std::string::npos || device.name.find("H200") != std::string::npos;
}

Plan trusted_plan(const Problem& problem, const Device& device) {
  std::vector<Kernel<Op>> kernels = kernels_of<Op>(device);
  std::erase_if(kernels, [&](Kernel<Op> each) {
    if (each.traits().in_fp64 && !has_fast_fp64(device)) return true;
    return !is_worth_choosing(each.traits(), each.row->family, problem);
  });
  const Plan plan = best_plan(problem, kernels, device.multiprocessors);
  if (!plan.kernel.row || objection_to(plan.kernel, device).empty()) return plan;
  return best_plan(problem, portable_kernels(device), device.multiprocessors);
}

Plan remembered_plan(const Problem& problem, const Device& device) {
  return remembered(std::tuple(tuning::generation(), device.index, problem), [&] {
    const Plan tuned = tuned_plan(problem, device);
    return tuned.kernel.row ? tuned : trusted_plan(problem, device);
  });
}

Plan find_plan(const Problem& problem, const Device& device, bool block_scaled) {
  if (!shortlist.empty()) return best_plan(problem, shortlist, device.multiprocessors);
  const auto forced = forced_kernel(device);
  const Kernel<Op>* kernel = forced ? kernel_named(forced->name, device) : nullptr;
  if (kernel && block_scaled && is_float(kernel->traits().a)) return {};
  const Plan plan = kernel ? forced_plan(*forced, *kernel, problem, device) : remembered_plan(problem, device);
  if (tuning::is_recording() && plan.kernel.row) tuning::record(tuning::key_of(problem), text_of(plan));
  return plan;
}

}  // namespace

Plan plan_with(const std::map<std::string, int>& wanted, Kernel<Op> kernel, const Problem& problem,
               int multiprocessors) {
  const Op::Traits& traits = kernel.traits();
  Options options = estimate(traits, problem, multiprocessors).options;
  for (const auto& [key, value] : wanted) {
    const Option* option = option_named(key);
    require(option, "a GEMM's options are split, width, stages, prefetch, lead, cluster_m, cluster_n, swap and group");
    const int most = most_of(*option, traits);
    require(value >= option->least && value <= most, key, " is ", value, ", but must be from ", option->least, " to ",
            most);
    options.*option->field = value;
    if (option->field == &Options::split && value > 1) options.swap = 0;
    if (option->field == &Options::cluster_m && value == 2) options.cluster_n = 1;
    if (option->field == &Options::cluster_n && value == 2) options.cluster_m = 1;
  }
  return {kernel, fit(traits, problem, options)};
}

std::string text_of(const Plan& plan) {
  std::string text = plan.kernel.row->name;
  for (const Option& option : kOptions) {
    if (applies(option, plan.kernel.traits())) {
      text += concat(" ", option.key, "=", plan.options.*option.field);
    }
  }
  return text;
}

Plan best_plan(const Problem& problem, std::span<const Kernel<Op>> kernels, int multiprocessors) {
  Plan best{};
  double least = INFINITY;
  for (const Kernel<Op>& kernel : kernels) {
    if (best.kernel.row && kernel.row->family < best.kernel.row->family) break;
    if (!can_run(kernel.traits(), problem)) continue;
    const auto [options, time] = estimate(kernel.traits(), problem, multiprocessors);
    if (time < least) {
      least = time;
      best = {kernel, options};
    }
  }
  return best;
}

Plan select_plan(const Problem& problem, const Device& device) {
  const Plan plan = find_plan(problem, device, false);
  if (!plan.kernel.row) fail_without_kernel("kernel that multiplies ", problem.a, " by ", problem.b);
  return plan;
}

Plan select_block_scaled_plan(const Problem& problem, const Device& device) { return find_plan(problem, device, true); }

double expected_time(const Problem& problem, const Device& device) {
  const Kernel<Op> kernel = trusted_plan(problem, device).kernel;
  return kernel.row ? estimate(kernel.traits(), problem, device.multiprocessors).microseconds : INFINITY;
}

std::optional<bool> is_forced_dense(const Device& device) {
  if (!shortlist.empty()) return false;
  const auto forced = forced_kernel(device);
  const Kernel<Op>* kernel = forced ? kernel_named(forced->name, device) : nullptr;
  return kernel ? std::optional(kernel->traits().is_dense()) : std::nullopt;
}

std::span<const Kernel<Op>> portable_kernels(const Device& device) {
  const auto& kernels = kernels_of<Op>(device);
  return {std::ranges::find_if(kernels, [](Kernel<Op> each) { return each.row->family <= kNewestPortable; }),
          kernels.end()};
}

Shortlist::Shortlist(std::span<const Kernel<Op>> kernels) { shortlist = kernels; }
Shortlist::~Shortlist() { shortlist = {}; }

}  // namespace hilt::gemm
