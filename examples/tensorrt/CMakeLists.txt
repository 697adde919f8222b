cmake_minimum_required(VERSION 3.18)
project(convert CXX)

find_package(Stoker REQUIRED)

add_executable(convert convert.cpp)
target_link_libraries(convert PRIVATE Stoker::tensorrt)
