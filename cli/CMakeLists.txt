file(GLOB common_sources CONFIGURE_DEPENDS common/*.c)
add_library(cli_common OBJECT ${common_sources})
target_include_directories(cli_common PUBLIC .)
target_link_libraries(cli_common PUBLIC stoker stoker_json m $<$<BOOL:${WIN32}>:shell32>)

file(GLOB command_sources CONFIGURE_DEPENDS stoker/*.c)
add_executable(stoker_cli ${command_sources})
set_target_properties(stoker_cli PROPERTIES OUTPUT_NAME stoker)
target_link_libraries(stoker_cli PRIVATE cli_common)

# The report page, as a list of bytes for page.c to include.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS stoker/page.html)
file(READ stoker/page.html page HEX)
string(REGEX REPLACE "(..)" "0x\\1," page "${page}")
file(GENERATE OUTPUT page.html.inc CONTENT "${page}\n")
target_include_directories(stoker_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

foreach(format PNG JPEG ZLIB)
  find_package(${format})
  if(${format}_FOUND)
    target_compile_definitions(stoker_cli PRIVATE STOKER_HAVE_${format})
    target_link_libraries(stoker_cli PRIVATE ${format}::${format})
  endif()
endforeach()

file(GLOB trtexec_sources CONFIGURE_DEPENDS trtexec/*.c)
add_executable(stoker_trtexec ${trtexec_sources})
set_target_properties(stoker_trtexec PROPERTIES OUTPUT_NAME stoker-trtexec)
target_link_libraries(stoker_trtexec PRIVATE cli_common)
