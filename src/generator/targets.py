"""The GPU targets that hilt has kernel packs for, and the kernel families in each."""

from dataclasses import dataclass

# The virtual architecture that each family is compiled for, whatever target it is then assembled for.
FAMILIES = {"sm80": "compute_80", "sm89": "compute_89", "sm90": "compute_90a"}


@dataclass(frozen=True)
class Target:
    number: int
    families: tuple[str, ...]
    ptx: bool = False  # Also carries PTX, for GPUs newer than every target.

    def codes(self, family: str) -> list[str]:
        """The nvcc names of the code that this target holds for one family."""
        virtual = FAMILIES[family]
        machine = f"sm_{self.number}{'a' if virtual.endswith('a') else ''}"
        return [machine, virtual] if self.ptx else [machine]


TARGETS = {
    target.number: target
    for target in (
        Target(80, ("sm80",)),
        Target(87, ("sm80",)),
        Target(89, ("sm80", "sm89")),
        Target(90, ("sm80", "sm89", "sm90")),
        Target(100, ("sm80", "sm89")),
        Target(110, ("sm80", "sm89")),
        Target(120, ("sm80", "sm89"), ptx=True),
    )
}
