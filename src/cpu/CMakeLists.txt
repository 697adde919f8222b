# The files in kernels/ are written once, and compiled for each instruction set through a two-line wrapper.
set(kernel_options $<$<NOT:$<CONFIG:Debug>>:-O3> -ffp-contract=fast -fno-math-errno -fno-trapping-math ${sanitized_kernel_options})

# Allocating registers loop by loop, GCC spills some of a tile's sums in the innermost one.
set(multiply_options $<$<C_COMPILER_ID:GNU>:-fira-region=one>)

# These are plain loops, which the compiler vectorises.
set_source_files_properties(fft.c lane.c nms.c roi_pool.c shortlist.c updaters.c weights.c TARGET_DIRECTORY stoker_objects
                            PROPERTIES COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-O3>;-fno-trapping-math")

function(add_instruction_set isa)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "KERNELS;OPTIONS")
  foreach(kernel ${arg_KERNELS})
    set(wrapper ${CMAKE_CURRENT_BINARY_DIR}/${isa}_${kernel}.c)
    file(CONFIGURE OUTPUT ${wrapper} CONTENT "#define ISA ${isa}\n#include \"cpu/kernels/${kernel}.c\"\n")
    target_sources(stoker_objects PRIVATE ${wrapper})
    set_source_files_properties(${wrapper} TARGET_DIRECTORY stoker_objects
                                PROPERTIES COMPILE_OPTIONS "${kernel_options};${arg_OPTIONS};${${kernel}_options}")
  endforeach()
endfunction()

# A set that extends another has only the kernels that it changes: see isa.c.
set(integer_kernels bytes packed)
set(all_kernels elementwise typed movement indexing chain multiply winograd depthwise row fibres planes ${integer_kernels})
add_instruction_set(baseline KERNELS ${all_kernels})
add_instruction_set(emulated_bf16 KERNELS brgemm_pairs OPTIONS -DSTAND_IN)
add_instruction_set(emulated_amx KERNELS brgemm_amx OPTIONS -DSTAND_IN ${sanitized_tile_options})
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  set(avx2 -mavx2 -mfma -mf16c -mtune=haswell)
  set(avx512 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mtune=skylake-avx512 -mprefer-vector-width=512)
  add_instruction_set(avx2 KERNELS ${all_kernels} OPTIONS ${avx2})
  add_instruction_set(avx2_vnni KERNELS ${integer_kernels} OPTIONS ${avx2} -mavxvnni)
  add_instruction_set(avx512 KERNELS ${all_kernels} OPTIONS ${avx512})
  add_instruction_set(avx512_vnni KERNELS ${integer_kernels} OPTIONS ${avx512} -mavx512vnni)
  add_instruction_set(avx512_bf16 KERNELS chain brgemm_pairs OPTIONS ${avx512} -mavx512bf16)
  add_instruction_set(amx KERNELS brgemm_amx OPTIONS ${avx512} -mavx512bf16)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|ARM64|arm64)$")
  add_instruction_set(neon_dot KERNELS ${integer_kernels} OPTIONS -march=armv8.2-a+dotprod)
endif()
