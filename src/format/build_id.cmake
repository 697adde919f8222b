# Derives `build_id` from the contents of the library's sources. A CPU's plan serves only the build that wrote it.
# Included, this file adds the rule; run as a script, it is the rule.
if(CMAKE_SCRIPT_MODE_FILE)
  file(GLOB_RECURSE sources RELATIVE ${root} ${root}/src/* ${root}/include/*)
  list(SORT sources)
  foreach(source IN LISTS sources)
    file(SHA256 ${root}/${source} digest)
    string(APPEND digests ${digest})
  endforeach()
  string(SHA256 digest "${digests}")
  string(SUBSTRING ${digest} 0 16 digest)
  file(WRITE ${output} "const char build_id[] = \"${digest}\";\n")
else()
  file(GLOB_RECURSE identified_sources CONFIGURE_DEPENDS src/* include/*)
  add_custom_command(
    OUTPUT build_id.c
    COMMAND ${CMAKE_COMMAND} -Droot=${PROJECT_SOURCE_DIR} -Doutput=build_id.c -P ${CMAKE_CURRENT_LIST_FILE}
    DEPENDS ${identified_sources}
    VERBATIM)
  target_sources(stoker_objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/build_id.c)
endif()
