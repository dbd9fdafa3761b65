#!/bin/bash
# Builds and runs the C++ tests. They need no GPU and compile no kernel.
#
# usage: bash ci/test-cpp.sh
source "$(dirname "$0")/common.sh"
(($# == 0)) || usage "$1"

use_env dev
cmake --fresh --log-level=WARNING -S . -B build/test/cpp -G Ninja -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DHILT_BUILD_TESTS=ON -DHILT_BUILD_TORCH=OFF
cmake --build build/test/cpp --target hilt_runtime_tests hilt_guard_tests
ctest --test-dir build/test/cpp --output-on-failure --no-tests=error
