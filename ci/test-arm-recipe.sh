#!/bin/bash
# Renders the recipe for linux-aarch64 and checks which kernel packages `hilt` brings there. It compiles nothing.
#
# usage: bash ci/test-arm-recipe.sh
source "$(dirname "$0")/common.sh"
(($# == 0)) || usage "$1"

use_env build
CONDA_SUBDIR=linux-aarch64 python -W ignore - << 'END'
from conda_build.api import render

brought = {}
for output, _, _ in render("recipe", finalize=False, bypass_env_check=True, verbose=False):
    print(output.config.target_subdir, output.dist())
    if output.name() == "hilt":
        assert output.config.target_subdir == "linux-aarch64"
        names = [spec.split()[0] for spec in output.get_value("requirements/run") if "kernels" in spec]
        brought[output.build_id().split("_")[0]] = sorted(int(name.split("-sm")[1]) for name in names)
assert brought == {"cuda129": [87, 90, 100, 120], "cuda130": [87, 90, 100, 110, 120]}, brought
END
