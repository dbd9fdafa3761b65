# The matrix. Python and PyTorch are not in it: one binary serves every version of both.
cuda_compiler_version:
  - "12.9"
  - "13.0"
hilt_targets:
  - 80 89 90 100 120      # [x86_64]
  - 87 90 100 110 120     # [aarch64]
hilt_kernel_set:
  - default

cuda_compiler:
  - cuda-nvcc
cxx_compiler:
  - gxx
# Later compilers need a newer libstdc++ than Ubuntu 22.04 has, and PyTorch wheels load the one of the system.
cxx_compiler_version:
  - "12"
# The glibc of PyTorch's own wheels, so that the libraries load wherever those do.
c_stdlib:
  - sysroot
c_stdlib_version:
  - "2.28"
