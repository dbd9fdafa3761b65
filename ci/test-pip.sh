#!/bin/bash
# Installs the small kernel set with pip, from the working tree and from the last commit, and runs it elsewhere.
#
# usage: bash ci/test-pip.sh
source "$(dirname "$0")/common.sh"
(($# == 0)) || usage "$1"

use_env dev
use_env pip
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

check() {
  step "pip install $*"
  python -m venv --clear --system-site-packages "$scratch/venv"
  "$scratch/venv/bin/pip" install --quiet -C cmake.define.HILT_KERNEL_SET=small "$@"
  (cd "$scratch" && venv/bin/hilt smoke && venv/bin/python -m pytest -q "$checkout/tests/packaging/test_binaries.py")
}

check .
check -C cmake.define.HILT_TARGETS=86 "git+file://$checkout"
