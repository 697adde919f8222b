# Writes OUTPUT, a C file that holds the name and text of each .cuh file under FOLDER. Kernels include one another by
# that name alone, so no two files may share one. They also include some of the host's headers, by the usual names.
file(GLOB_RECURSE files ${FOLDER}/*.cuh)
list(APPEND files graph/fft.h graph/rotated_box.h)
list(LENGTH files count)
foreach(path ${files})
  if(NOT IS_ABSOLUTE ${path})
    set(name ${path})
    set(path ${FOLDER}/../${path})
  else()
    get_filename_component(name ${path} NAME)
  endif()
  file(READ ${path} text)
  string(REPLACE "\\" "\\\\" text "${text}")
  string(REPLACE "\"" "\\\"" text "${text}")
  string(REPLACE "?" "\\?" text "${text}")
  string(REPLACE "\n" "\\n\"\n\"" text "${text}")
  string(APPEND names "\"${name}\",\n")
  string(APPEND texts "\"${text}\",\n")
endforeach()
file(WRITE ${OUTPUT} "const int kernel_file_count = ${count};\n"
                     "const char *const kernel_file_names[] = {\n${names}};\n"
                     "const char *const kernel_file_texts[] = {\n${texts}};\n")
