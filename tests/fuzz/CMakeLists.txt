# libFuzzer targets: see docs/internals/testing.md. They need Clang, and fuzzer-no-link among STOKER_SANITIZE.
add_custom_target(fuzzers)
add_compile_definitions(DIGITS="${PROJECT_SOURCE_DIR}/examples/digits/digits.onnx")

function(add_fuzzer name)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.c budget.c ${ARGN})
  target_include_directories(fuzz_${name} PRIVATE ${PROJECT_SOURCE_DIR}/cli)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
endfunction()

foreach(name onnx engine refit timings calibration)
  add_fuzzer(${name})
  target_link_libraries(fuzz_${name} PRIVATE stoker_internal)
endforeach()

target_sources(fuzz_onnx PRIVATE protobuf_mutator.c)

file(GLOB command_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cli/common/*.c)
add_library(fuzzed_command OBJECT EXCLUDE_FROM_ALL command.c ${command_sources})
target_include_directories(fuzzed_command PUBLIC ${PROJECT_SOURCE_DIR}/cli)
target_link_libraries(fuzzed_command PUBLIC stoker stoker_json m ${CMAKE_DL_LIBS})

add_fuzzer(npy ${PROJECT_SOURCE_DIR}/cli/stoker/npy.c)
add_fuzzer(npz ${PROJECT_SOURCE_DIR}/cli/stoker/npz.c ${PROJECT_SOURCE_DIR}/cli/stoker/npy.c)
add_fuzzer(shapes ${PROJECT_SOURCE_DIR}/cli/stoker/model.c)
add_fuzzer(labels ${PROJECT_SOURCE_DIR}/cli/stoker/labels.c)
foreach(name npy npz shapes labels)
  target_link_libraries(fuzz_${name} PRIVATE fuzzed_command)
endforeach()

target_compile_definitions(fuzz_npz PRIVATE STOKER_NPZ=1)
target_link_libraries(fuzz_npz PRIVATE packaged::zip)
