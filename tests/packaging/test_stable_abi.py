"""What the binding assumes of PyTorch's stable ABI. It needs no GPU, so it can run under every release of PyTorch."""

import ctypes
import struct
from pathlib import Path

import hilt
import hilt.spconv
import pytest

import torch

# The types that src/torch/bridge.hpp unboxes, each with a value.
VALUES = {
    "Tensor": torch.ones(1, 1),
    "Optional[Tensor]": torch.ones(1, 1),
    "int": 1,
    "SymInt": 1,
    "float": 1.0,
    "bool": False,
    "ScalarType": torch.bfloat16,
}
Boxed = ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint64), ctypes.c_uint64, ctypes.c_uint64)


def native_ops():
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("hilt::") and "CUDA: registered at libhilt_torch.so" in torch._C._dispatch_dump(name):
            yield getattr(torch.ops.hilt, name.removeprefix("hilt::")).default


def test_pytorch_hands_every_op_to_the_binding():
    """CPU tensors, sent to the CUDA kernel, reach the binding's own refusal. PyTorch's is a RuntimeError."""
    ops = list(native_ops())
    assert torch.ops.hilt.add.default in ops
    for op in ops:
        arguments = [VALUES[str(each.real_type)] for each in op._schema.arguments]
        with pytest.raises(ValueError):
            op.redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), *arguments)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float8_e4m3fn", "float8_e5m2", "int8", "int32"])
def test_arguments_are_boxed_as_the_binding_reads_them(dtype):
    """PyTorch documents each of these but SymInt."""
    shim, handle, seen = (
        ctypes.CDLL(Path(hilt._native.libraries().folder, "hilt/libhilt_torch.so")),
        ctypes.c_void_p(),
        [],
    )
    kernel = Boxed(lambda stack, count, _: seen.extend(stack[:count]))
    library = torch.library.Library(f"probe_{dtype}", "DEF")
    library.define("look(Tensor? t, int i, SymInt s, float f, bool b, ScalarType d) -> ()")
    shim.aoti_torch_library_init_impl(library.ns.encode(), b"CompositeExplicitAutograd", b"", 0, ctypes.byref(handle))
    shim.aoti_torch_library_impl(handle, b"look", kernel)
    getattr(torch.ops, library.ns).look(None, 2**40, 2**41, 0.3, True, getattr(torch, dtype))
    shim.aoti_torch_delete_library_object(handle)
    expected = [0, 2**40, 2**41, *struct.unpack("Q", struct.pack("d", 0.3))]
    assert seen[:4] == expected and seen[4] & 0xFF == 1
    assert seen[5] & 0xFFFFFFFF == getattr(shim, f"aoti_torch_dtype_{dtype}")()
