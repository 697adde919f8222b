find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND)
  fail_for_lack_of("the headers of Python 3.11 or later" python3-dev PYTHON)
endif()

# The build folder gets a copy of the package, so PYTHONPATH=build/python imports it.
set(package ${PROJECT_BINARY_DIR}/python/stoker)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/stoker
     stoker/*.py stoker/*.pyi stoker/*.typed stoker/*.egg-info)
foreach(module ${modules})
  add_custom_command(OUTPUT ${package}/${module} DEPENDS stoker/${module} COMMENT "Copying ${module}"
                     COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/stoker/${module} ${package}/${module})
  list(APPEND copies ${package}/${module})
endforeach()
add_custom_target(stoker_python_modules ALL DEPENDS ${copies})

# What pyproject.toml declares for a wheel, so that torch.compile finds the back end in the build folder too.
file(WRITE ${package}.egg-info/PKG-INFO "Metadata-Version: 2.1\nName: stoker\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${package}.egg-info/entry_points.txt "[torch_dynamo_backends]\nstoker = stoker.torch:backend\n")

file(GLOB extension_sources CONFIGURE_DEPENDS extension/*.c)
add_library(stoker_python MODULE ${extension_sources})
target_compile_definitions(stoker_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(stoker_python PRIVATE stoker Python::Module)
set_target_properties(stoker_python PROPERTIES OUTPUT_NAME _native PREFIX "" SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH $ORIGIN)

if(SKBUILD)
  install(TARGETS stoker_python DESTINATION stoker)
endif()
