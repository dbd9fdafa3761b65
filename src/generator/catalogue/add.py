"""Elementwise addition, written twice."""

from collections.abc import Iterator
from itertools import product

from .row import CPP_DTYPES, Row, cpp_family


def rows() -> Iterator[Row]:
    # sm90 repeats the portable kernels to overlap their launch with the kernel before.
    for family, impl, dtype in product(("sm80", "sm90"), ("cute", "cutlass"), ("bf16", "f16", "f32", "f64")):
        for access, vectors in (("vectors", "true"), ("elements", "false")):
            instance = f"sum::{impl.capitalize()}<{cpp_family(family)}, {CPP_DTYPES[dtype]}, {vectors}>"
            yield Row(family, f"add_{impl}_{access}_{dtype}", f"add/{impl}.cuh", instance, "add")
