# NVRTC compiles the skeletons at run time, so the library carries their text.
file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS *.cuh)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/kernel_files.c)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DFOLDER=${CMAKE_CURRENT_SOURCE_DIR} -DOUTPUT=${embedded} -P
          ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${kernel_files} ../graph/fft.h ../graph/rotated_box.h embed.cmake
  COMMENT "Embedding the CUDA kernels")
add_custom_target(stoker_kernel_files DEPENDS ${embedded})
add_dependencies(stoker_objects stoker_kernel_files)
set_source_files_properties(${embedded} TARGET_DIRECTORY stoker_objects PROPERTIES GENERATED ON)
target_sources(stoker_objects PRIVATE ${embedded})
