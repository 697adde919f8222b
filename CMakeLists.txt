cmake_minimum_required(VERSION 3.18)

file(STRINGS include/stoker.h version_line REGEX "^#define STOKER_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(Stoker VERSION ${version} LANGUAGES C
        DESCRIPTION "An ONNX inference compiler and runtime for NVIDIA GPUs and CPUs")

include(cmake/Features.cmake)
option(STOKER_WERROR "Treat warnings as errors" OFF)
set(STOKER_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON) # so that a build folder can be moved
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# GCC warns about every local near a setjmp; CATCH changes none of them on the path that jumps.
add_compile_options(-Wall -Wextra $<$<C_COMPILER_ID:GNU>:-Wno-clobbered> $<$<BOOL:${STOKER_WERROR}>:-Werror>)

if(WIN32)
  include(cmake/Windows.cmake)
endif()
if(STOKER_SANITIZE)
  include(cmake/Sanitize.cmake)
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)

# For the front ends. The library only writes JSON, and compiles the writer among its own objects.
add_library(stoker_json STATIC json/parse.c json/value.c json/writer.c)
target_include_directories(stoker_json PUBLIC .)

# The CPU back end adds its kernels itself, once for each instruction set.
file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.c)
list(FILTER library_sources EXCLUDE REGEX "^src/cpu/kernels/")
if(WIN32)
  list(FILTER library_sources EXCLUDE REGEX "/os_posix")
else()
  list(FILTER library_sources EXCLUDE REGEX "/os_windows")
endif()
add_library(stoker_objects OBJECT ${library_sources} json/parse.c json/value.c json/writer.c)
target_include_directories(stoker_objects PUBLIC include src .)
target_compile_definitions(stoker_objects PRIVATE STOKER_EXPORTS)
target_link_libraries(stoker_objects PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})

include(src/format/build_id.cmake)

add_library(stoker SHARED)
target_link_libraries(stoker PRIVATE stoker_objects)
target_include_directories(stoker INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
add_library(Stoker::stoker ALIAS stoker)

file(GLOB parts CONFIGURE_DEPENDS src/*/CMakeLists.txt cli/CMakeLists.txt compat/CMakeLists.txt)
foreach(part ${parts})
  get_filename_component(folder ${part} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

include(cmake/StaticLibrary.cmake)
add_subdirectory(serving)

if(STOKER_PYTHON)
  add_subdirectory(python parts/python)
endif()

if(STOKER_TESTS)
  enable_testing()
  if(STOKER_C_TESTS)
    add_subdirectory(tests/c)
  endif()
  add_subdirectory(tests/fingerprints)
  add_subdirectory(tests/simulator)
  if(STOKER_SANITIZE MATCHES fuzzer)
    add_subdirectory(tests/fuzz)
  endif()
endif()

if(SKBUILD)
  include(cmake/InstallWheel.cmake)
else()
  include(cmake/Install.cmake)
endif()
