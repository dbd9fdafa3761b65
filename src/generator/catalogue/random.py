"""Random numbers."""

from collections.abc import Iterator

from .row import Row, cpp_family


def rows() -> Iterator[Row]:
    for family in ("sm80", "sm90"):
        instance = f"random::KeyedUniform<{cpp_family(family)}>"
        yield Row(family, "keyed_uniform", "random/keyed_uniform.cuh", instance, "cast")  # It shares their headers.
