// Runs pieces of the command many times in one process, although they never free, and exit when they fail.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Each target defines this. A zero follows the data.
void try_input(uint8_t *data, size_t size);
