# A feature is built or is switched off by name. None is dropped because a library is missing.
option(STOKER_PICTURES "Read pictures in the stoker command, with GraphicsMagick" ON)
option(STOKER_NPZ "Read .npz files in the stoker command, with libzip" ON)
option(STOKER_PYTHON "Build the Python package" ON)
option(STOKER_TESTS "Build the GPU simulator and the other programs that the tests use" ON)
option(STOKER_C_TESTS "Build the C tests too, with cmocka" OFF)

function(fail_for_lack_of what package feature)
  message(FATAL_ERROR "STOKER_${feature} needs ${what}. On Debian or Ubuntu, install ${package}. Or build without it:\n"
                      "  make WITHOUT=${feature}\n"
                      "  cmake -DSTOKER_${feature}=OFF\n"
                      "  pip install -Ccmake.define.STOKER_${feature}=OFF\n")
endfunction()

# Defines the target packaged::`library`, or fails.
function(require_library feature library header package)
  find_path(${library}_INCLUDE_DIR ${header} PATH_SUFFIXES ${library})
  find_library(${library}_LIBRARY ${library})
  if(NOT ${library}_INCLUDE_DIR OR NOT ${library}_LIBRARY)
    fail_for_lack_of(lib${library} ${package} ${feature})
  endif()
  add_library(packaged::${library} UNKNOWN IMPORTED GLOBAL)
  set_target_properties(packaged::${library} PROPERTIES IMPORTED_LOCATION ${${library}_LIBRARY}
                        INTERFACE_INCLUDE_DIRECTORIES ${${library}_INCLUDE_DIR})
endfunction()
