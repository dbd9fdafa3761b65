// A kernel pack that passes on the one at $SOUND_PACK, but spoils each launch of an sm90 GEMM as $FAULT says.
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/gemm/op.hpp"
#include "kernels/pack.hpp"

namespace hilt {
namespace {

std::vector<decltype(Row::launch)> sound_launchers;

cudaError_t spoil(size_t index, gemm::Op::Args args, const Queue& queue) {
  const std::string_view fault = std::getenv("FAULT");
  if (fault == "wrong") --args.m;              // The last row is never written.
  if (fault == "unlaunchable") ++args.b.data;  // The driver refuses to describe this to TMA.
  while (fault == "hanging") pause();
  return sound_launchers[index](&args, queue);
}

template <size_t Index>
cudaError_t launch(const void* args, const Queue& queue) {
  return spoil(Index, *static_cast<const gemm::Op::Args*>(args), queue);
}

template <size_t... Indices>
constexpr auto launchers(std::index_sequence<Indices...>) {
  return std::array{&launch<Indices>...};
}

Pack spoiled_pack() {
  void* entry = dlsym(dlopen(std::getenv("SOUND_PACK"), RTLD_NOW), "hilt_kernel_pack");
  const Pack& sound = *reinterpret_cast<const Pack* (*)()>(entry)();
  static std::vector<Row> rows;
  for (Rows source : sound.sources) rows.insert(rows.end(), source.begin(), source.end());
  for (Row& row : rows) {
    if (row.family != Family::Sm90 || std::string_view(row.op) != gemm::Op::kName) continue;
    const auto faulty = launchers(std::make_index_sequence<512>{}).at(sound_launchers.size());
    sound_launchers.push_back(std::exchange(row.launch, faulty));
  }
  static const Rows sources[] = {rows};
  return {sound.build_id, sound.target, sources};
}

}  // namespace

extern "C" const Pack* hilt_kernel_pack() {
  static const Pack pack = spoiled_pack();
  return &pack;
}

}  // namespace hilt
