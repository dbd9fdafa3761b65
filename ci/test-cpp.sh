#!/bin/bash
# Builds and runs the C++ tests, with only the kernels that they use. Those that need a GPU are skipped without one.
#
# usage: bash ci/test-cpp.sh [--require-gpu]
source "$(dirname "$0")/common.sh"
[[ ${1:---require-gpu} == --require-gpu ]] || usage "$1"

use_env dev
cmake --fresh --log-level=WARNING -S . -B build/test/cpp -G Ninja -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_{CXX,CUDA}_COMPILER_LAUNCHER=ccache -DHILT_BUILD_TORCH=OFF -DHILT_KERNELS="$example_kernels" \
  -DHILT_BUILD_TESTS=ON -DHILT_TEST_LEVEL=2 -DHILT_BUILD_EXAMPLES=ON
cmake --build build/test/cpp --parallel "$(nproc)"
ctest --test-dir build/test/cpp --output-on-failure --no-tests=error | tee build/test/cpp/ctest.log
if (($#)) && grep -q '(Skipped)' build/test/cpp/ctest.log; then fail "--require-gpu was given, and tests were skipped"; fi
