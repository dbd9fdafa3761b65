#!/bin/bash
# Lints the sources, runs the C++ tests, builds every target, and runs pytest against the installed packages.
#
# usage: bash ci/test.sh [--require-gpu] [--packaging]
#
#   --require-gpu  fail, rather than skip, the tests that need a GPU
#   --packaging    also check ci/install.sh, the other CUDA version, every Python and PyTorch, the Arm recipe, CMake options and pip
source "$(dirname "$0")/common.sh"

gpu=() packaging=false
for argument; do
  case $argument in
    --require-gpu) gpu=(--require-gpu) ;;
    --packaging) packaging=true ;;
    *) usage "$argument" ;;
  esac
done
cuda=$(cuda_for_driver)
other_cuda=$([[ $cuda == 13.0 ]] && echo 12.9 || echo 13.0)
channel=$PWD/build/test/cuda$cuda

step "Lint"
bash ci/lint.sh

step "C++ tests"
bash ci/test-cpp.sh "${gpu[@]}"

step "Packages for every target, with CUDA $cuda"
bash ci/build.sh --cuda "$cuda" --targets 80,87,89,90,100,110,120 --output "$channel"

step "The C++ example against those packages"
bash ci/test-example.sh "${gpu[@]}" "$channel"

if $packaging; then
  step "ci/install.sh, with CUDA $other_cuda and the small kernel set"  # The driver may be too old, so it is hidden.
  CONDA_OVERRIDE_CUDA='' bash ci/install.sh --cuda "$other_cuda" --targets all --kernel-set small \
    --output "build/test/cuda$other_cuda" --prefix "$envs/installed"
  rm -rf "$envs/installed"
  step "Channel"
  bash ci/test-channel.sh build/test/cuda{12.9,13.0}
  step "Arm recipe"
  bash ci/test-arm-recipe.sh
  step "CMake options"
  bash ci/test-options.sh
  step "pip"
  bash ci/test-pip.sh
  step "CUDA Tile"
  bash ci/test-tile.sh
fi

step "Installing the packages"
mapfile -t wanted < <(specs test && basename -a "$channel"/*/*.conda | sed -E 's/(-[^-]+){2}$//' | grep -vx hilt-spconv)
create_env "$envs/test" -c "file://$channel" "${wanted[@]}"
activate "$envs/test"
python -m pip install --quiet --no-deps torchao==0.18.0  # An oracle for the quantizers.
hilt smoke "${gpu[@]}"

step "Installing spconv itself, which tests compare with"
python -m pip install --quiet spconv==2.3.8

step "pytest"
run_pytest "${gpu[@]}"
