# A project of its own: copy this folder, and build it wherever hilt is installed.
cmake_minimum_required(VERSION 3.26)
project(hilt_examples LANGUAGES CXX CUDA)

if(PROJECT_IS_TOP_LEVEL)
  find_package(hilt 0.1 REQUIRED COMPONENTS headers OPTIONAL_COMPONENTS hilt)
endif()
find_package(CUDAToolkit REQUIRED)
enable_testing()

# A kernel of one's own from hilt's templates. It needs no library of hilt's.
add_executable(custom_tile custom_tile.cu)
target_link_libraries(custom_tile PRIVATE hilt::headers)
set_target_properties(custom_tile PROPERTIES CUDA_ARCHITECTURES 80) # Its PTX serves later GPUs.
add_test(NAME custom_tile COMMAND custom_tile)
set_tests_properties(custom_tile PROPERTIES SKIP_RETURN_CODE 77)

# The prebuilt kernels. It needs no CUDA compiler.
if(TARGET hilt::hilt)
  foreach(program IN ITEMS prebuilt timing)
    add_executable(${program} ${program}.cpp)
    target_link_libraries(${program} PRIVATE hilt::hilt CUDA::cudart_static)
  endforeach()
  add_test(NAME prebuilt COMMAND prebuilt) # timing is no test, and needs a build with every op.
  set_tests_properties(prebuilt PROPERTIES SKIP_RETURN_CODE 77)
endif()
