// A file of labels, as lines or as JSON.
#include "stoker/labels.h"

#include "command.h"

void try_input(uint8_t *data, size_t size) { read_labels((file_contents){"fuzzed.txt", data, size}); }
