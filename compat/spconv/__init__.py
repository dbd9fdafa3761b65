"""hilt under spconv's import name. It reports the release of spconv whose interface it has."""

import sys

from hilt.spconv import ConvAlgo, constants, core

__all__ = ["ConvAlgo", "constants", "core"]
__version__ = "2.3.8"
SPCONV_VERSION_NUMBERS = [int(part) for part in __version__.split(".")]

sys.modules.update({"spconv.constants": constants, "spconv.core": core})
