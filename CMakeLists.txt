cmake_minimum_required(VERSION 3.18)
project(Stoker VERSION 0.1.0 LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

option(STOKER_WERROR "Treat warnings as errors" OFF)
# GCC warns about every local near a setjmp; CATCH changes none of them on the path that jumps.
add_compile_options(-Wall -Wextra $<$<C_COMPILER_ID:GNU>:-Wno-clobbered> $<$<BOOL:${STOKER_WERROR}>:-Werror>)

find_package(Threads REQUIRED)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.c)
add_library(stoker_objects OBJECT ${library_sources})
target_include_directories(stoker_objects PUBLIC include src)
target_compile_definitions(stoker_objects PRIVATE STOKER_EXPORTS)
target_link_libraries(stoker_objects PUBLIC Threads::Threads m ${CMAKE_DL_LIBS})

add_library(stoker SHARED)
target_link_libraries(stoker PRIVATE stoker_objects)
target_include_directories(stoker INTERFACE include)
