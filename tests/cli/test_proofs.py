"""How `hilt smoke` reports a proof whose process does not end well. tests/kernels/test_guard.py has those that do."""

import re

from hilt import _native
from hilt.cli.proofs import prove


def test_a_timeout_names_the_way_out():
    proofs = prove(_native.libraries().folder / "libhilt.so", 0, timeout=0.001)
    assert not proofs.finished and re.search(r"did not end within 0.001 s.*HILT_FAMILY=sm89", proofs.errors[0])


def test_a_failed_process_gives_its_cause():
    proofs = prove(_native.libraries().folder / "libhilt.so", 999, timeout=60)
    assert not proofs.finished and re.search("status 1 .hilt could not select the GPU.*HILT_FAMILY", proofs.errors[0])
