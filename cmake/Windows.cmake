# What MinGW-w64 needs in order to behave as the sources expect.
add_compile_definitions(__USE_MINGW_ANSI_STDIO=1) # C99's printf
# GCC spills AVX registers with aligned moves, but cannot align the stack for them on Windows (its bug 54412).
add_compile_options($<$<C_COMPILER_ID:GNU>:-Wa,-muse-unaligned-vector-move>)
# No DLL of the compiler's has to be shipped, and the commands get as much stack as on Linux.
add_link_options(-static -Wl,--stack,8388608)
set(CMAKE_SHARED_LIBRARY_PREFIX "")
set(CMAKE_SHARED_MODULE_PREFIX "")
