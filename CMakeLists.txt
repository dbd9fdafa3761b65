cmake_minimum_required(VERSION 3.26)

if(EXISTS ${CMAKE_CURRENT_BINARY_DIR}/CMakeLists.txt)
  message(FATAL_ERROR "hilt cannot be built among its sources. Remove CMakeCache.txt and CMakeFiles from "
    "${CMAKE_BINARY_DIR}, then run: cmake -S . -B build")
endif()

file(STRINGS python/hilt/_version.py hilt_version REGEX "^__version__")
string(REGEX MATCH "[0-9.]+" hilt_version "${hilt_version}")
project(hilt VERSION ${hilt_version} LANGUAGES NONE)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
include(cmake/Options.cmake)
if(NOT HILT_HEADERS_ONLY)
  set(CMAKE_CUDA_ARCHITECTURES OFF) # Every kernel family names its own architectures.
  enable_language(CXX CUDA)
  find_package(CUDAToolkit 12.9 REQUIRED)
endif()
include(cmake/Dependencies.cmake)
include(cmake/Headers.cmake)
include(cmake/Package.cmake)

if(HILT_BUILD_TESTS OR HILT_BUILD_EXAMPLES)
  enable_testing()
endif()
if(HILT_HEADERS_ONLY)
  if(HILT_BUILD_EXAMPLES)
    add_subdirectory(examples/cpp)
  endif()
  return()
endif()

include(cmake/Libraries.cmake)
include(cmake/KernelPacks.cmake)
include(cmake/Tuning.cmake)

hilt_generate_kernels()

configure_file(cmake/runtime.map.in runtime.map @ONLY)
hilt_add_library(hilt DESTINATION lib COMPONENT runtime EXPORTS ${PROJECT_BINARY_DIR}/runtime.map SOURCES
  src/runtime/add.cpp
  src/runtime/batch_norm.cpp
  src/runtime/block.cpp
  src/runtime/c_api.cpp
  src/runtime/dense_gemm.cpp
  src/runtime/device.cpp
  src/runtime/fault.cpp
  src/runtime/gather_gemm.cpp
  src/runtime/gather_gemm_route.cpp
  src/runtime/exact_values.cpp
  src/runtime/gemm.cpp
  src/runtime/gemm_collective.cpp
  src/runtime/gemm_decoding_model.cpp
  src/runtime/gemm_dense_model.cpp
  src/runtime/gemm_epilogue.cpp
  src/runtime/gemm_model.cpp
  src/runtime/gemm_operand.cpp
  src/runtime/gemm_proof.cpp
  src/runtime/gemm_route.cpp
  src/runtime/gemm_select.cpp
  src/runtime/gemm_swizzled.cpp
  src/runtime/guard.cpp
  src/runtime/pack_loader.cpp
  src/runtime/private_stream.cpp
  src/runtime/points.cpp
  src/runtime/quantize.cpp
  src/runtime/random.cpp
  src/runtime/registry.cpp
  src/runtime/sparse_conv.cpp
  src/runtime/sparse_keys.cpp
  src/runtime/sparse_map.cpp
  src/runtime/sparse_prepare.cpp
  src/runtime/sparse_product.cpp
  src/runtime/sparse_select.cpp
  src/runtime/sparse_sort.cpp
  src/runtime/targets.cpp
  src/runtime/tensor.cpp
  src/runtime/training.cpp
  src/runtime/tuning.cpp
  src/runtime/tuning_candidates.cpp
  src/runtime/tuning_file.cpp
  src/runtime/tuning_keys.cpp
  src/runtime/tuning_record.cpp
  src/runtime/voxelize.cpp
  src/runtime/workspace.cpp
  ${HILT_GENERATED}/tuning_defaults.cpp
  ${HILT_GENERATED}/build_id.cpp)
target_link_libraries(hilt PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
# Copies in two namespaces can share a process: their files differ in name, and each calls its own C functions.
if(HILT_NAMESPACE_DEFINITION)
  set_target_properties(hilt PROPERTIES OUTPUT_NAME hilt-${HILT_NAMESPACE})
endif()
target_link_options(hilt PRIVATE LINKER:-Bsymbolic-functions)
hilt_publish_target(hilt hilt)
install(EXPORT hiltLibrary NAMESPACE hilt:: DESTINATION ${HILT_PACKAGE_FOLDER} COMPONENT headers)
hilt_add_kernel_packs()

hilt_find_torch()
if(TARGET hilt::torch)
  hilt_add_library(hilt_torch DESTINATION lib/hilt COMPONENT runtime EXPORTS cmake/plugin.map SOURCES
    src/torch/add.cpp
    src/torch/block.cpp
    src/torch/bridge.cpp
    src/torch/dense_gemm.cpp
    src/torch/gather_gemm.cpp
    src/torch/gemm.cpp
    src/torch/points.cpp
    src/torch/quantize.cpp
    src/torch/quantized.cpp
    src/torch/random.cpp
    src/torch/scaled_mm.cpp
    src/torch/sparse.cpp
    src/torch/training.cpp
    ${HILT_GENERATED}/build_id.cpp)
  target_link_libraries(hilt_torch PRIVATE hilt hilt::torch ${CMAKE_DL_LIBS})
  set_target_properties(hilt_torch PROPERTIES INSTALL_RPATH "$ORIGIN/..")
endif()

if(HILT_BUILD_EXAMPLES)
  add_subdirectory(examples/cpp)
endif()
if(HILT_BUILD_TESTS)
  add_subdirectory(tests/runtime)
endif()
