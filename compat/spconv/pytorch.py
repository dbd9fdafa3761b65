"""Is hilt.spconv itself, so that a patch to a class under either name reaches both."""

import sys

import hilt.spconv

for name in ("constants", "conv", "core", "functional", "modules", "pool", "tables", "utils"):
    sys.modules[f"{__name__}.{name}"] = getattr(hilt.spconv, name)
sys.modules[f"{__name__}.identity"] = hilt.spconv.modules
sys.modules[__name__] = hilt.spconv
