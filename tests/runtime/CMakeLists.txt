find_package(GTest REQUIRED)
include(GoogleTest)

# The logic under test is hidden in libhilt.so, so its sources are compiled again here.
add_executable(hilt_runtime_tests
  test_collective.cu
  test_exact_values.cpp
  test_gemm_model.cpp
  test_targets.cpp
  ${PROJECT_SOURCE_DIR}/src/runtime/exact_values.cpp
  ${PROJECT_SOURCE_DIR}/src/runtime/gemm_collective.cpp
  ${PROJECT_SOURCE_DIR}/src/runtime/gemm_decoding_model.cpp
  ${PROJECT_SOURCE_DIR}/src/runtime/gemm_dense_model.cpp
  ${PROJECT_SOURCE_DIR}/src/runtime/gemm_model.cpp
  ${PROJECT_SOURCE_DIR}/src/runtime/targets.cpp
  ${PROJECT_SOURCE_DIR}/src/runtime/tensor.cpp)
hilt_configure_target(hilt_runtime_tests)
target_compile_options(hilt_runtime_tests PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr -arch=compute_80>)
target_link_libraries(hilt_runtime_tests PRIVATE GTest::gtest_main CUDA::toolkit hilt::cutlass)
gtest_discover_tests(hilt_runtime_tests)

# Products from the public API down to their launches, on a GPU that the host simulates in place of the CUDA runtime.
set(product_sources dense_gemm exact_values gemm gemm_collective gemm_decoding_model gemm_dense_model gemm_epilogue
  gemm_model gemm_operand gemm_proof gemm_route gemm_select gemm_swizzled guard private_stream registry targets tensor
  tuning tuning_file tuning_keys tuning_record workspace)
list(TRANSFORM product_sources REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/runtime/\\0.cpp")
add_executable(hilt_guard_tests simulated_gpu.cpp test_guard.cpp test_missing_kernel.cpp test_tuning.cpp
  test_workspace.cpp ${product_sources})
hilt_configure_target(hilt_guard_tests)
target_link_libraries(hilt_guard_tests PRIVATE GTest::gtest_main GTest::gmock CUDA::toolkit)
gtest_discover_tests(hilt_guard_tests)

# Without a GPU these are skipped.
if(HILT_TEST_LEVEL GREATER 0)
  add_executable(hilt_api_tests test_api.cpp)
  target_include_directories(hilt_api_tests PRIVATE ${PROJECT_SOURCE_DIR}/examples/cpp)
  target_compile_definitions(hilt_api_tests PRIVATE HILT_TEST_LEVEL=${HILT_TEST_LEVEL})
  target_link_libraries(hilt_api_tests PRIVATE GTest::gtest_main GTest::gmock CUDA::cudart_static hilt::hilt)
  gtest_discover_tests(hilt_api_tests PROPERTIES LABELS gpu)
endif()
