# Each kernel family is compiled once and assembled for all of its targets; nvprune then cuts out each pack's share.

set(HILT_GENERATED ${PROJECT_BINARY_DIR}/generated)

# Runs the generator and reads the variables that it writes. An edit to any of its inputs runs it again.
macro(hilt_generate_kernels)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -B -m generator --output ${HILT_GENERATED} --targets "${HILT_TARGETS}"
      --kernel-set ${HILT_KERNEL_SET} --release ${PROJECT_VERSION}-cuda${CUDAToolkit_VERSION}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/src
    COMMAND_ERROR_IS_FATAL ANY)
  include(${HILT_GENERATED}/kernels.cmake)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${HILT_GENERATOR_INPUTS})
endmacro()

function(hilt_add_kernel_packs)
  find_program(HILT_NVPRUNE nvprune HINTS ${CUDAToolkit_BIN_DIR} REQUIRED)
  foreach(family IN LISTS HILT_FAMILIES)
    add_library(hilt_family_${family} STATIC ${HILT_${family}_SOURCES})
    hilt_configure_target(hilt_family_${family})
    target_link_libraries(hilt_family_${family} PRIVATE hilt::cutlass)
    target_compile_options(hilt_family_${family} PRIVATE
      ${HILT_${family}_GENCODE} --expt-relaxed-constexpr --compress-mode=size -Xfatbin=-compress-all -Xptxas=-warn-spills)
  endforeach()

  foreach(target IN LISTS HILT_PACKS)
    set(archives)
    foreach(family IN LISTS HILT_${target}_FAMILIES)
      set(archive ${PROJECT_BINARY_DIR}/family_${family}_for_${target}.a)
      add_custom_command(OUTPUT ${archive}
        COMMAND ${HILT_NVPRUNE} ${HILT_${target}_${family}_GENCODE} $<TARGET_FILE:hilt_family_${family}> -o ${archive}
        DEPENDS hilt_family_${family}
        VERBATIM)
      list(APPEND archives ${archive})
    endforeach()
    hilt_add_library(hilt_sm${target} DESTINATION lib/hilt COMPONENT sm${target} EXPORTS cmake/plugin.map
      SOURCES ${HILT_GENERATED}/pack_sm${target}.cpp ${HILT_GENERATED}/build_id.cpp ${archives})
    target_link_libraries(hilt_sm${target} PRIVATE ${archives} CUDA::cudart_static)
  endforeach()
endfunction()
