"""The GPU targets that hilt has kernel packs for, and the kernel families in each.

Run as a module, it prints the targets that its argument stands for.
"""

import argparse
import re
import subprocess
from dataclasses import dataclass

# The virtual architecture that each family is compiled for, whatever target it is then assembled for.
# Blackwell's take the target's number, and their "f" code loads on every GPU of that major version.
FAMILIES = {
    "sm80": "compute_80",
    "sm89": "compute_89",
    "sm90": "compute_90a",
    "sm100": "compute_{}f",
    "sm120": "compute_{}f",
}


@dataclass(frozen=True)
class Target:
    number: int
    families: tuple[str, ...]
    ptx: bool = False  # Also carries the portable families' PTX, for GPUs newer than every target.

    def virtual(self, family: str) -> str:
        return FAMILIES[family].format(self.number)

    def codes(self, family: str) -> list[str]:
        """The nvcc names of the code that this target holds for one family."""
        virtual = self.virtual(family)
        if virtual.endswith(("a", "f")):
            return [virtual.replace("compute", "sm")]
        machine = f"sm_{self.number}"
        return [machine, virtual] if self.ptx else [machine]


TARGETS = {
    target.number: target
    for target in (
        Target(80, ("sm80",)),
        Target(87, ("sm80",)),
        Target(89, ("sm80", "sm89")),
        Target(90, ("sm80", "sm89", "sm90")),
        Target(100, ("sm80", "sm89", "sm100")),
        Target(110, ("sm80", "sm89", "sm100")),
        Target(120, ("sm80", "sm89", "sm120"), ptx=True),
    )
}
SERVED_BY = {86: 80}
WITHOUT_GPU = 90


def target_for(major: int, minor: int) -> int:
    """The best target for a GPU of compute capability 8.0 or newer."""
    return 10 * major + minor if 10 * major + minor in TARGETS else min(10 * major, max(TARGETS))


def native_targets() -> set[int]:
    """The targets of this machine's GPUs."""
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        answer = ""
    capabilities = [(int(major), int(minor)) for major, minor in re.findall(r"(\d+)\.(\d+)", answer)]
    return {target_for(*capability) for capability in capabilities if capability >= (8, 0)} or {WITHOUT_GPU}


def parse_targets(text: str) -> list[Target]:
    known = {str(number): SERVED_BY.get(number, number) for number in sorted([*TARGETS, *SERVED_BY])}
    numbers: set[int] = set()
    for word in re.split(r"[;,\s]+", text.strip()):
        if word != "native" and word not in known:
            raise argparse.ArgumentTypeError(f"no target '{word}'; choose from {', '.join(known)} and native")
        numbers |= native_targets() if word == "native" else {known[word]}
    return [TARGETS[number] for number in sorted(numbers)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="generator.targets")
    parser.add_argument("targets", type=parse_targets)
    print(*(target.number for target in parser.parse_args().targets))
