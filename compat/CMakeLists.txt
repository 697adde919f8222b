# TensorRT's semantics are in the library, so that a process has one plugin registry.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS core/*.c)
target_sources(stoker_objects PRIVATE ${core_sources})
target_include_directories(stoker_objects PRIVATE include)

# TensorRT's C++ headers. They are installed in a folder of their own, where only this target finds them.
add_library(stoker_tensorrt INTERFACE)
add_library(Stoker::tensorrt ALIAS stoker_tensorrt)
set_target_properties(stoker_tensorrt PROPERTIES EXPORT_NAME tensorrt)
set(installed_headers ${CMAKE_INSTALL_INCLUDEDIR}/stoker/tensorrt)
target_include_directories(stoker_tensorrt INTERFACE $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
                                                     $<INSTALL_INTERFACE:${installed_headers}>)
target_link_libraries(stoker_tensorrt INTERFACE stoker)

if(NOT SKBUILD)
  install(TARGETS stoker_tensorrt EXPORT Stoker)
  install(DIRECTORY include/ DESTINATION ${installed_headers})
endif()
