# Every object, with the internal functions still within reach of the C tests.
add_library(stoker_internal STATIC EXCLUDE_FROM_ALL)
target_link_libraries(stoker_internal PUBLIC stoker_objects)

if(SKBUILD OR APPLE OR WIN32 OR NOT CMAKE_OBJCOPY)
  return()
endif()

# An archive ignores visibility, so internal names such as `fail` would clash with a program's own. Joining the objects
# into one lets all but the public names become local.
set(joined ${PROJECT_BINARY_DIR}/stoker_joined.o)
add_custom_command(OUTPUT ${joined} DEPENDS stoker_internal COMMENT "Joining the objects of the static library" VERBATIM
                   COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -o ${joined}
                           -Wl,--whole-archive $<TARGET_FILE:stoker_internal> -Wl,--no-whole-archive
                   COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${joined})
add_library(stoker_static STATIC ${joined})
set_target_properties(stoker_static PROPERTIES OUTPUT_NAME stoker LINKER_LANGUAGE C)
target_include_directories(stoker_static INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(stoker_static INTERFACE -pthread m ${CMAKE_DL_LIBS})
add_library(Stoker::stoker_static ALIAS stoker_static)
