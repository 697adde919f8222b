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

# For build files that are not to be edited: a folder laid out like TensorRT's own, of links to the above.
if(NOT SKBUILD AND NOT WIN32)
  set(links ${CMAKE_CURRENT_BINARY_DIR}/links)
  file(MAKE_DIRECTORY ${links}/lib)
  foreach(name nvinfer nvinfer_plugin nvinfer_vc_plugin nvinfer_dispatch nvinfer_lean nvonnxparser nvparsers)
    file(CREATE_LINK libstoker.so.0 ${links}/lib/lib${name}.so SYMBOLIC)
  endforeach()
  file(CREATE_LINK ../../../libstoker.so.0 ${links}/lib/libstoker.so.0 SYMBOLIC)
  file(RELATIVE_PATH headers ${CMAKE_INSTALL_FULL_LIBDIR}/stoker/tensorrt ${CMAKE_INSTALL_FULL_INCLUDEDIR}/stoker/tensorrt)
  file(CREATE_LINK ${headers} ${links}/include SYMBOLIC)
  file(CREATE_LINK ../../stoker.h ${CMAKE_CURRENT_BINARY_DIR}/stoker.h SYMBOLIC)
  install(DIRECTORY ${links}/ DESTINATION ${CMAKE_INSTALL_LIBDIR}/stoker/tensorrt)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/stoker.h DESTINATION ${installed_headers})
endif()
