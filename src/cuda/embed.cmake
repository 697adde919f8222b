# Writes OUTPUT, a C file that holds the name and text of each .cuh file in FOLDER.
file(GLOB files RELATIVE ${FOLDER} ${FOLDER}/*.cuh)
list(LENGTH files count)
foreach(name ${files})
  file(READ ${FOLDER}/${name} text)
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
