// Messages quote names from models, and callers print them, so they must hold nothing that a terminal would obey.
#pragma once

#include <stddef.h>

// Spells out control characters other than the newline, and those that reorder text, as "\x1b" or "\u202e". Writes and
// returns as snprintf does.
size_t escape_controls(char *to, size_t room, const char *text);
