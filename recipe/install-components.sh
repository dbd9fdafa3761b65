#!/bin/bash
set -euo pipefail

for component in $HILT_COMPONENTS; do
  cmake --install build --prefix "$PREFIX" --component "$component" --strip
done
