// Keeps the answers of a slow function from call to call.
#pragma once

#include <map>

namespace hilt {

// Each thread, and each place that calls this, has its own answers. It starts afresh when there are too many.
template <class Key, class Compute>
auto remembered(const Key& key, Compute compute) {
  constexpr size_t kMost = 4096;
  thread_local std::map<Key, decltype(compute())> answers;
  if (const auto found = answers.find(key); found != answers.end()) return found->second;
  const auto answer = compute();
  if (answers.size() == kMost) answers.clear();
  return answers.emplace(key, answer).first->second;
}

}  // namespace hilt
