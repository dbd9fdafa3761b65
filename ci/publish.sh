#!/bin/bash
# Adds built packages to a folder and indexes it. Any static web server can then serve that folder as a conda channel.
#
# usage: bash ci/publish.sh DESTINATION [BUILT_CHANNEL...]
#
# The packages come from build/channel unless other folders are named. A published file is never replaced.
source "$(dirname "$0")/common.sh"
[[ ${1:--h} != -* ]] || usage "${1:-}"

destination=$(absolute "$1")
shift
(($#)) || set -- "$PWD/build/channel"
packages=()
for channel; do
  packages+=("$(absolute "$channel")"/*/*.conda)
  [[ -e ${packages[-1]} ]] || fail "$channel has no packages. Run: bash ci/build.sh"
done
published() { echo "$destination/$(basename "$(dirname "$1")")/$(basename "$1")"; }

# Every variant builds its own copy of a noarch package, so only a native package can conflict.
for package in "${packages[@]}"; do
  if [[ $package != */noarch/* && -e $(published "$package") ]] && ! cmp -s "$package" "$(published "$package")"; then
    fail "$(published "$package") is a different build. Raise hilt's version, or the number in recipe/meta.yaml."
  fi
done
for package in "${packages[@]}"; do
  if [[ ! -e $(published "$package") ]]; then
    install -Dm 644 "$package" "$(published "$package")"
    echo "Added $(basename "$package")"
  fi
done

use_env build
python -m conda_index "$destination"
echo "Serve $destination, then: conda install -c <its URL> -c conda-forge hilt"
