# The Triton backend. It has the library inside it, so its folder is all that a server needs.
if(NOT TARGET stoker_static)
  return()
endif()

file(GLOB backend_sources CONFIGURE_DEPENDS *.c)
add_library(triton_stoker MODULE ${backend_sources})
target_link_libraries(triton_stoker PRIVATE stoker_static stoker_json)
target_link_options(triton_stoker PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(triton_stoker PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/backends/stoker)
install(TARGETS triton_stoker DESTINATION ${CMAKE_INSTALL_LIBDIR}/stoker/backends/stoker)

if(STOKER_TESTS)
  add_library(gpu_buffers MODULE EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/tests/python/serving/gpu_buffers.c)
  target_include_directories(gpu_buffers PRIVATE .)
  target_link_libraries(gpu_buffers PRIVATE ${CMAKE_DL_LIBS})
endif()
