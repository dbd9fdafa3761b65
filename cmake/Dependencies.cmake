# CUTLASS and PyTorch come from a conda prefix or from Python packages, and are used through imported targets.

# Sets `result` to the folder of an installed Python package, without importing it.
function(hilt_python_package_dir result package)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c
      "import importlib.util as u; print(list(u.find_spec('${package}').submodule_search_locations)[0])"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

hilt_python_package_dir(cutlass_package cutlass_library)
find_path(HILT_CUTLASS_INCLUDE cute/tensor.hpp HINTS "${cutlass_package}/source/include" REQUIRED)
add_library(hilt::cutlass INTERFACE IMPORTED)
target_include_directories(hilt::cutlass INTERFACE ${HILT_CUTLASS_INCLUDE})

# Binaries must carry CUTLASS's licence. Not every package of it installs that file, but each header opens with the text.
file(READ ${HILT_CUTLASS_INCLUDE}/cutlass/cutlass.h cutlass_header)
string(REGEX MATCH "Copyright.*SUCH DAMAGE\\.\n" cutlass_license "${cutlass_header}")
string(REGEX REPLACE "\n \\* ?" "\n" cutlass_license "${cutlass_license}")
file(WRITE ${PROJECT_BINARY_DIR}/LICENSE.cutlass "${cutlass_license}")
install(FILES LICENSE ${PROJECT_BINARY_DIR}/LICENSE.cutlass DESTINATION share/licenses/hilt COMPONENT runtime)

# find_package(Torch) would bring the unstable C++ ABI and PyTorch's own CUDA settings.
function(hilt_find_torch)
  set(torch_package "$ENV{HILT_TORCH_DIR}")
  if(NOT torch_package)
    hilt_python_package_dir(torch_package torch)
  endif()
  find_path(HILT_TORCH_INCLUDE torch/csrc/stable/library.h HINTS "${torch_package}/include" REQUIRED)
  find_library(HILT_TORCH_LIBRARY torch_cpu HINTS "${torch_package}/lib" REQUIRED)
  add_library(hilt::torch INTERFACE IMPORTED)
  target_include_directories(hilt::torch INTERFACE ${HILT_TORCH_INCLUDE})
  target_link_libraries(hilt::torch INTERFACE ${HILT_TORCH_LIBRARY})
  target_compile_definitions(hilt::torch INTERFACE TORCH_TARGET_VERSION=0x0209000000000000)
endfunction()
