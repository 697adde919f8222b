# Builds against an installed Stoker. Without CMake: cc classify.c $(pkg-config --cflags --libs stoker)
cmake_minimum_required(VERSION 3.18)
project(classify LANGUAGES C)

find_package(Stoker REQUIRED)
add_executable(classify classify.c)
target_link_libraries(classify PRIVATE Stoker::stoker)
