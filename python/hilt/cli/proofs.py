"""Proves a GPU's unproven kernels in a process of its own, which may hang or crash without harm.

That process runs this file as a script. It needs only the standard library, and so starts at once.
"""

import ctypes
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

WAY_OUT = "Set HILT_FAMILY=sm89 to use only the portable kernels"


@dataclass
class Proofs:
    gpu: int
    passed: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    finished: bool = False  # If not, the GPU's kernels are not safe to launch.


def prove(runtime: Path, gpu: int, timeout: float) -> Proofs:
    def unfinished(cause: str) -> Proofs:
        return Proofs(gpu, errors=[f"the proof of GPU {gpu}'s kernels {cause}. {WAY_OUT}"])

    command = [sys.executable, "-I", __file__, str(runtime), str(gpu)]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    try:
        answer, complaints = child.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        return unfinished(f"did not end within {timeout:g} s")
    finally:
        child.kill()  # Not waited for: a process whose kernel hangs can be slow to die.
    if child.returncode:
        last_words = complaints.strip().rpartition("\n")[2].rstrip(".")
        return unfinished(f"ended with status {child.returncode}" + (f" ({last_words})" if last_words else ""))
    verdicts = [line.partition(" ") for line in answer.splitlines()]
    passed = [name for name, _, objection in verdicts if not objection]
    return Proofs(gpu, passed, [objection for _, _, objection in verdicts if objection], finished=True)


if __name__ == "__main__":
    text = ctypes.c_char_p()
    failed = ctypes.CDLL(sys.argv[1]).hilt_prove_kernels(int(sys.argv[2]), ctypes.byref(text))
    (sys.stderr if failed else sys.stdout).buffer.write(text.value or b"")
    sys.exit(failed)
