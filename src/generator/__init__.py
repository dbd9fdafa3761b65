"""Turns the kernel catalogue into CUDA sources and CMake variables."""
