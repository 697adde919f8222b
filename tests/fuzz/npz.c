// An .npz archive, and the arrays in it.
#include "stoker/npz.h"

#include "command.h"
#include "stoker/npy.h"

void try_input(uint8_t *data, size_t size) {
  const file_contents file = {"fuzzed.npz", data, size};
  if (!is_npz(file)) return;
  const npz_archive archive = read_npz(file);
  for (size_t i = 0; i < archive.count; i++) read_npy(archive.members[i].contents, STOKER_FLOAT32);
}
