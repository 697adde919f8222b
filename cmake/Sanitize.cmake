# Compiles everything with the sanitizers in STOKER_SANITIZE, and makes the first report fatal.
set(CMAKE_C_FLAGS_RELEASE "-O1 -g1 -DNDEBUG")
if(STOKER_SANITIZE STREQUAL thread) # its tests take less time than optimising would
  set(CMAKE_C_FLAGS_RELEASE "-O0 -g1 -DNDEBUG")
endif()
add_compile_options(-fsanitize=${STOKER_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
add_link_options(-fsanitize=${STOKER_SANITIZE})
if(STOKER_SANITIZE MATCHES address)
  add_compile_definitions(STOKER_SANITIZE)
endif()

# Once they are unrolled and checked, the CPU's kernels take minutes to compile. No fuzzer steers by them.
set(sanitized_kernel_options -O0 $<$<C_COMPILER_ID:Clang>:-fno-sanitize=fuzzer-no-link>)
# Unoptimised, clang would fuse a multiply and an add in one copy of an inlined function and not in another.
list(APPEND sanitized_kernel_options $<$<C_COMPILER_ID:Clang>:-ffp-contract=on>)
# The stand-in for AMX's tiles is small, and would take a third of the tests' time.
set(sanitized_tile_options -O2)
