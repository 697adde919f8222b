# The files in kernels/ are written once, and compiled for each instruction set through a two-line wrapper.
set(instruction_sets baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  list(APPEND instruction_sets avx2 avx512)
  set(avx2_options -mavx2 -mfma -mtune=haswell)
  set(avx512_options -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mtune=skylake-avx512 -mprefer-vector-width=512)
endif()
set(kernel_options $<$<NOT:$<CONFIG:Debug>>:-O3> -ffp-contract=fast -fno-math-errno -fno-trapping-math ${sanitized_kernel_options})

file(GLOB kernels CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/kernels kernels/*.c)
foreach(isa ${instruction_sets})
  foreach(kernel ${kernels})
    set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/${isa}_${kernel})
    file(CONFIGURE OUTPUT ${wrapper} CONTENT "#define ISA ${isa}\n#include \"cpu/kernels/${kernel}\"\n")
    target_sources(stoker_objects PRIVATE ${wrapper})
    set_source_files_properties(${wrapper} TARGET_DIRECTORY stoker_objects
                                PROPERTIES COMPILE_OPTIONS "${kernel_options};${${isa}_options}")
  endforeach()
endforeach()
