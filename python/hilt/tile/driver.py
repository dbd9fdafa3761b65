"""Loads and launches a cubin through the CUDA driver, so that running a kernel needs no toolchain."""

import ctypes
import functools
import struct
import threading
from ctypes import byref, c_int, c_void_p

import torch

from .errors import TileError


@functools.cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(function: str, *args: object) -> None:
    if status := getattr(library(), function)(*args):
        text = ctypes.c_char_p()
        library().cuGetErrorString(status, byref(text))
        raise TileError(f"{function} failed: {(text.value or b'unknown error').decode()}")


@functools.cache
def primary_context(index: int) -> c_void_p:
    device, context = c_int(), c_void_p()
    call("cuDeviceGet", byref(device), index)
    call("cuDevicePrimaryCtxRetain", byref(context), device)
    return context


@functools.cache
def load(cubin: bytes, name: bytes, index: int) -> c_void_p:
    """Into the current context. A module is never unloaded, because a CUDA graph may hold its kernel."""
    module, function = c_void_p(), c_void_p()
    call("cuModuleLoadData", byref(module), cubin)
    call("cuModuleGetFunction", byref(function), module, name)
    return function


class Launcher(threading.local):
    """Launches kernels of one name and signature, from memory that each thread sets up once."""

    def __init__(self, name: bytes, signature: str) -> None:
        """`signature` has one of struct's letters for each parameter."""
        self.name, self.layout = name, struct.Struct(signature)
        self.values = ctypes.create_string_buffer(self.layout.size)
        ends = (ctypes.addressof(self.values) + struct.calcsize(signature[: i + 1]) for i in range(len(signature)))
        starts = (end - struct.calcsize(letter) for end, letter in zip(ends, signature, strict=True))
        self.addresses = (c_void_p * len(signature))(*starts)
        self.popped = byref(c_void_p())

    def __call__(self, cubin: bytes, index: int, blocks: int, *args: int) -> None:
        """A Tile kernel is launched with one thread a block, and the driver takes the real number from the cubin."""
        self.layout.pack_into(self.values, 0, *args)
        stream = c_void_p(torch._C._cuda_getCurrentRawStream(index))
        call("cuCtxPushCurrent_v2", primary_context(index))  # The thread may not have used CUDA yet.
        try:
            call(
                "cuLaunchKernel", load(cubin, self.name, index), blocks, 1, 1, 1, 1, 1, 0, stream, self.addresses, None
            )
        finally:
            library().cuCtxPopCurrent_v2(self.popped)
