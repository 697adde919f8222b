// A .npy file, and its conversion to an input's type.
#include "stoker/npy.h"

#include "command.h"

void try_input(uint8_t *data, size_t size) {
  const file_contents file = {"fuzzed.npy", data, size};
  if (!is_npy(file)) return;
  array found = read_npy(file, STOKER_BFLOAT16);
  convert_array(&found, is_integer_type(found.type) ? STOKER_INT32 : STOKER_FLOAT16);
}
