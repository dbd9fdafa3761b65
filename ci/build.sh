#!/bin/bash
# Builds conda packages into a local channel. With no options, it builds this platform's whole matrix.
#
# usage: bash ci/build.sh [--cuda 12.9|13.0] [--targets all|native|80,90] [--output DIR]
#                         [--kernel-set small|default|wide] [--kernels PATTERNS] [--ignore-kernels PATTERNS]
#
# A pattern matches any part of a kernel's name, and may hold * and ?. Commas separate patterns.
# The channel is build/channel unless --output names another, and it loses the hilt packages that it held before.
source "$(dirname "$0")/common.sh"

cuda='' targets=all kernel_set='' output=$PWD/build/channel
export HILT_KERNELS='' HILT_IGNORE_KERNELS=''
while (($#)); do
  case $1 in
    --cuda) cuda=${2:?needs a version} ;;
    --targets) targets=${2:?needs a list} ;;
    --kernel-set) kernel_set=${2:?needs a name} ;;
    --kernels) HILT_KERNELS+=${HILT_KERNELS:+,}${2:?needs patterns} ;;
    --ignore-kernels) HILT_IGNORE_KERNELS+=${HILT_IGNORE_KERNELS:+,}${2:?needs patterns} ;;
    --output) output=$(absolute "${2:?needs a folder}") ;;
    *) usage "$1" ;;
  esac
  shift 2
done

use_env build
# Finds a mistake in the choice of kernels before the channel is emptied. Target 90 is in every platform's matrix.
PYTHONPATH=src python -B -m generator --targets "${targets/#all/90}" --kernel-set "${kernel_set:-default}" \
  --kernels "$HILT_KERNELS" --ignore-kernels "$HILT_IGNORE_KERNELS" > /dev/null
variants=''
[[ -z $cuda ]] || variants+="cuda_compiler_version: ['$cuda'], "
[[ $targets == all ]] || variants+="hilt_targets: ['$(resolve_targets "$targets")'], "
[[ -z $kernel_set ]] || variants+="hilt_kernel_set: ['$kernel_set'], "

mkdir -p "$output" "$cache"
rm -f "$output"/{noarch,linux-*}/{hilt,libhilt}-*.conda
log=$output/build.log
echo "Building; the full log is $log"

# ccache needs the same paths in every build, so all builds share one work folder and take turns in it.
exec 9> "$cache/build.lock"
flock --nonblock 9 || { echo "Waiting for another build to finish"; flock 9; }
rm -rf "$cache/conda-bld"
export CONDA_PKGS_DIRS=${CONDA_PKGS_DIRS:-$cache/pkgs} PYTHONUNBUFFERED=1
export CONDA_OVERRIDE_CUDA=''  # Hides the driver, which may be too old for a package that conda-build installs to test.
if ! conda-build recipe --variants "{$variants}" --override-channels -c conda-forge \
  --croot "$cache/conda-bld" --no-build-id --output-folder "$output" --package-format 2 \
  --error-overlinking --no-anaconda-upload 2>&1 |
  tee "$log" | sed -unE '/^(\[[0-9]+\/[0-9]+\] |Packaging [a-z0-9-]+$|TEST START: .*\/hilt-[0-9])/p'; then
  tail -n 60 "$log" >&2
  fail "the build failed; see $log"
fi
du -h --apparent-size "$output"/*/*.conda
