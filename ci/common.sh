# What the scripts in this folder share. Sourcing it changes to the root of the checkout.
# shellcheck shell=bash
set -euo pipefail
script=$(realpath "$0")
caller_folder=$PWD
cd "$(dirname "${BASH_SOURCE[0]}")/.."
envs=$PWD/build/envs

# Outside the checkout, so that a new clone finds the compiler's earlier results.
cache=${HILT_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/hilt}
export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache}

# All that examples/cpp and the C++ tests launch.
example_kernels=sm80_quantize_mxfp8_bf16,sm80_dequantize_bf16,sm80_repack,sm80_gemm_bf16_e4m3mx_mma_16x32
example_kernels+=,sm80_dequantize_flat_bf16,sm80_gemm_bf16_bf16_mma_16x32

step() { printf '\n==> [%d:%02d] %s\n' $((SECONDS / 60)) $((SECONDS % 60)) "$*"; }
fail() { echo "error: $*" >&2; exit 1; }
absolute() { (cd "$caller_folder" && realpath -m "$1"); }

# Prints the comment at the top of the script: as help, or after an argument that the script does not take.
usage() {
  sed -n '2,/^[^#]/s/^# \?//p' "$script"
  [[ $1 == -h || $1 == --help ]] || fail "unexpected argument '$1'"
  exit 0
}

# Prints the conda tool to use. In an interactive shell they are often functions, which only these variables reveal.
conda_tool() {
  local tool
  for tool in ${HILT_CONDA:-micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}"}; do
    command -v "$tool" && return
  done
  fail "this needs conda, mamba or micromamba, and found no ${HILT_CONDA:-such program on PATH}." \
    "Miniforge provides them: https://conda-forge.org/download/"
}

require_replaceable() {
  [[ ! -e $1 || $1 == "$envs"/* || -e $1/.hilt-specs ]] ||
    fail "$1 exists, and these scripts did not make it. Remove it or choose another folder."
}

# create_env PREFIX ARGUMENT...: a new environment from conda-forge, after any channel given with -c.
create_env() {
  local prefix=$1 tool
  tool=$(conda_tool)
  require_replaceable "$prefix"
  rm -rf "$prefix"
  "$tool" create --yes --quiet --prefix "$prefix" --override-channels "${@:2}" -c conda-forge
  echo "${*:2}" > "$prefix/.hilt-specs"
}

specs() { sed -e 's/ *#.*//' -e '/^$/d' "ci/environments/$1.txt"; }

# activate PREFIX: the same under each of the three tools, and without their shell hooks.
activate() {
  export CONDA_PREFIX=$1 PATH=$1/bin:$PATH PYTHONNOUSERSITE=1
  unset PYTHONPATH HILT_LIBRARY_DIR
  set +eu
  # shellcheck source=/dev/null
  for hook in "$1"/etc/conda/activate.d/*.sh; do [[ -e $hook ]] && source "$hook" > /dev/null; done
  set -eu
}

# use_env NAME: activates the environment of ci/environments/NAME.txt, which is made anew when that file changes.
use_env() {
  local wanted
  mapfile -t wanted < <(specs "$1")
  if ! grep -qsxF "${wanted[*]}" "$envs/$1/.hilt-specs"; then
    echo "Creating the $1 environment in $envs/$1"
    create_env "$envs/$1" "${wanted[@]}"
  fi
  activate "$envs/$1"
}

# run_pytest ARGUMENT...: the active environment's pytest, with the dev environment's cuobjdump and readelf in reach.
run_pytest() {
  (use_env dev)
  PATH=$PATH:$envs/dev/bin python -m pytest -q "$@"
}

resolve_targets() { PYTHONPATH=src python -B -m generator.targets "$1"; }

# The newest CUDA version in the matrix that this machine's driver can run.
cuda_for_driver() {
  local driver
  driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2> /dev/null) || driver=''
  if [[ $driver =~ ^[0-9]+ ]] && ((BASH_REMATCH[0] < 580)); then echo 12.9; else echo 13.0; fi
}
