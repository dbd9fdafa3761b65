#!/bin/bash
# Publishes built packages on loopback, then installs them over HTTP under every supported Python and PyTorch.
#
# usage: bash ci/test-channel.sh [BUILT_CHANNEL...]
#
# Together the channels must hold both CUDA versions for sm_90, as build/channel does after ci/build.sh.
source "$(dirname "$0")/common.sh"
[[ ${1:-} != -* ]] || usage "$1"

tool=$(conda_tool)
export CONDA_OVERRIDE_CUDA=''  # Hides the driver, so that every build can be installed.
use_env build
scratch=$(mktemp -d -p "$envs")
trap 'rm -rf "$scratch"' EXIT
(cd "$caller_folder" && bash "$(dirname "$script")/publish.sh" "$scratch/build/channel" "$@")
exec 3< <(exec python -u -m http.server 0 --bind 127.0.0.1 --directory "$scratch/build/channel" 2> /dev/null)
trap 'kill '$!'; rm -rf "$scratch"' EXIT
read -r -u 3 _ _ _ _ _ port _
url=http://127.0.0.1:$port

smoke() { (activate "$scratch/env" && python -c "$versions" && hilt smoke); }
versions='import platform, torch; print("Python", platform.python_version(), "and PyTorch", torch.__version__)'
install() {
  step "Installing $*"
  create_env "$scratch/env" -c "$url" "$@" pytest
  smoke
  (activate "$scratch/env" && run_pytest tests/packaging/test_stable_abi.py)
}

# Where PyTorch's version is open, the solver takes the newest one for that Python.
install hilt python=3.10 'pytorch=2.9.*=cpu*'
for python in 3.11 3.12 3.13 3.14; do install hilt "python=$python" 'pytorch=*=cpu*'; done

install hilt-python hilt-kernels-sm90 'libhilt=*=cuda12*' python=3.10 'pytorch=2.9.*=cpu*'
[[ $(cd "$scratch/env/lib/hilt" && echo libhilt_sm*) == libhilt_sm90.so ]] || fail "more than one target was installed"
(activate "$scratch/env" && run_pytest tests/packaging/test_binaries.py)

step "Creating examples/environment.yml"
rm -rf "$scratch/env"
cp --parents examples/environment.yml "$scratch"
(cd "$scratch" && export CONDA_CHANNELS=conda-forge &&
  "$tool" env create --yes --quiet --prefix "$scratch/env" --file examples/environment.yml)
smoke

for driver in 12.9 13.0; do
  step "Solving beside CUDA PyTorch, under a driver for CUDA $driver"
  CONDA_OVERRIDE_CUDA=$driver "$tool" create --dry-run --yes --json --prefix "$scratch/dry" --override-channels \
    -c "$url" -c conda-forge hilt 'pytorch=*=cuda*' > "$scratch/plan.json" || fail "$(cat "$scratch/plan.json")"
  python - "$scratch/plan.json" "cuda${driver/./}" << 'END'
import json, sys
builds = {package["name"]: package["build_string"] for package in json.load(open(sys.argv[1]))["actions"]["LINK"]}
print("libhilt", builds["libhilt"], "with pytorch", builds["pytorch"])
assert builds["libhilt"].startswith(sys.argv[2]), f"expected a {sys.argv[2]} build"
END
done
