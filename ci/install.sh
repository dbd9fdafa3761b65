#!/bin/bash
# Builds hilt for this machine's GPU (sm_90 if it has none), installs it in a new environment and checks it.
#
# usage: bash ci/install.sh [--targets all|80,90,...] [--cuda 12.9|13.0] [--prefix DIR] [--output DIR]
#                           [--kernel-set small|default|wide] [--kernels PATTERNS] [--ignore-kernels PATTERNS]
#
# The CUDA version follows the driver. The packages go to build/channel and the environment to build/envs/hilt,
# and a second run replaces both.
source "$(dirname "$0")/common.sh"

targets=native cuda=$(cuda_for_driver) prefix=$envs/hilt output=$PWD/build/channel selection=() check=smoke
while (($#)); do
  case $1 in
    --targets) targets=${2:?needs a list} ;;
    --cuda) cuda=${2:?needs a version} ;;
    --kernel-set) selection+=("$1" "${2:?needs a name}") ;;
    --kernels | --ignore-kernels) selection+=("$1" "${2:?needs patterns}") check=info ;;  # smoke runs every op.
    --prefix) prefix=$(absolute "${2:?needs a folder}") ;;
    --output) output=$(absolute "${2:?needs a folder}") ;;
    *) usage "$1" ;;
  esac
  shift 2
done
tool=$(conda_tool)
require_replaceable "$prefix"

step "Building packages for CUDA $cuda (targets: $targets)"
bash ci/build.sh --cuda "$cuda" --targets "$targets" --output "$output" "${selection[@]}"

step "Installing them in $prefix"
create_env "$prefix" -c "file://$output" hilt
# So that the conda commands in hilt's error messages work there as they are printed.
printf 'channels:\n  - %s\n  - conda-forge\n' "file://$output" > "$prefix/.condarc"

step "Checking the installation"
(activate "$prefix" && hilt "$check")

step "Done. To use hilt:"
echo "    $(basename "$tool") activate $prefix"
echo "or, without activating: $prefix/bin/python"
