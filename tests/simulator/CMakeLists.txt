# Stand-ins for the CUDA driver and NVRTC that run Stoker's GPU kernels on the CPU: see docs/internals/simulator.md.
if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  return()
endif()

add_library(simulated_cuda MODULE access.c async.c control.c decode.c driver.c fault.c float.c integer.c launch.c
                                  matrix.c memory.c number.c parse.c tensor_map.c)
target_include_directories(simulated_cuda PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(simulated_cuda PRIVATE -O3 -fno-strict-aliasing -fno-math-errno)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_options(simulated_cuda PRIVATE -mavx2 -mfma)
endif()
set_source_files_properties(float.c PROPERTIES COMPILE_OPTIONS -frounding-math)
target_link_libraries(simulated_cuda PRIVATE Threads::Threads m)

add_library(simulated_nvrtc MODULE nvrtc.c)
target_link_libraries(simulated_nvrtc PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

set_target_properties(simulated_cuda simulated_nvrtc PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulator)
