cmake_minimum_required(VERSION 3.26)

file(STRINGS python/hilt/_version.py hilt_version REGEX "^__version__")
string(REGEX MATCH "[0-9.]+" hilt_version "${hilt_version}")
set(CMAKE_CUDA_ARCHITECTURES OFF) # Every kernel family names its own architectures.
project(hilt VERSION ${hilt_version} LANGUAGES CXX CUDA)

set(HILT_TARGETS "native" CACHE STRING "Kernel packs to build: any of 80 87 89 90 100 110 120, or native for these GPUs")
set(HILT_KERNEL_SET "default" CACHE STRING "Catalogue rows to build: small or default")
option(HILT_BUILD_TORCH "Build the PyTorch binding" ON)
option(HILT_BUILD_TESTS "Build the C++ tests" OFF)

find_package(CUDAToolkit 12.9 REQUIRED)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
include(cmake/Dependencies.cmake)
include(cmake/Libraries.cmake)
include(cmake/KernelPacks.cmake)

hilt_generate_kernels()
hilt_add_kernel_packs()

hilt_add_library(hilt DESTINATION lib COMPONENT runtime EXPORTS cmake/runtime.map SOURCES
  src/runtime/add.cpp
  src/runtime/batch_norm.cpp
  src/runtime/c_api.cpp
  src/runtime/device.cpp
  src/runtime/fault.cpp
  src/runtime/gather_gemm.cpp
  src/runtime/exact_values.cpp
  src/runtime/gemm.cpp
  src/runtime/gemm_collective.cpp
  src/runtime/gemm_model.cpp
  src/runtime/gemm_operand.cpp
  src/runtime/gemm_proof.cpp
  src/runtime/gemm_select.cpp
  src/runtime/gemm_swizzled.cpp
  src/runtime/guard.cpp
  src/runtime/pack_loader.cpp
  src/runtime/private_stream.cpp
  src/runtime/quantize.cpp
  src/runtime/random.cpp
  src/runtime/registry.cpp
  src/runtime/sparse_conv.cpp
  src/runtime/sparse_map.cpp
  src/runtime/sparse_product.cpp
  src/runtime/sparse_select.cpp
  src/runtime/targets.cpp
  src/runtime/tensor.cpp
  src/runtime/voxelize.cpp
  ${HILT_GENERATED}/build_id.cpp)
target_include_directories(hilt PUBLIC src/include)
target_link_libraries(hilt PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
install(DIRECTORY src/include/hilt DESTINATION include COMPONENT headers)

if(HILT_BUILD_TORCH)
  hilt_find_torch()
  hilt_add_library(hilt_torch DESTINATION lib/hilt COMPONENT runtime EXPORTS cmake/plugin.map SOURCES
    src/torch/add.cpp
    src/torch/bridge.cpp
    src/torch/gather_gemm.cpp
    src/torch/gemm.cpp
    src/torch/quantize.cpp
    src/torch/quantized.cpp
    src/torch/random.cpp
    src/torch/sparse.cpp
    ${HILT_GENERATED}/build_id.cpp)
  target_link_libraries(hilt_torch PRIVATE hilt hilt::torch ${CMAKE_DL_LIBS})
  set_target_properties(hilt_torch PROPERTIES INSTALL_RPATH "$ORIGIN/..")
endif()

if(HILT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/runtime)
endif()
