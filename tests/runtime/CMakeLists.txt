find_package(GTest REQUIRED)

# The logic under test is hidden in libhilt.so, so its sources are compiled again here.
add_executable(hilt_runtime_tests
  test_gemm_model.cpp
  test_targets.cpp
  ${PROJECT_SOURCE_DIR}/src/runtime/gemm_model.cpp
  ${PROJECT_SOURCE_DIR}/src/runtime/targets.cpp
  ${PROJECT_SOURCE_DIR}/src/runtime/tensor.cpp)
hilt_configure_target(hilt_runtime_tests)
target_link_libraries(hilt_runtime_tests PRIVATE GTest::gtest_main CUDA::toolkit)
gtest_discover_tests(hilt_runtime_tests)
