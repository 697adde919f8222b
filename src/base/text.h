// Text built up in an arena.
#pragma once

#include "base/arena.h"

// Start from (text){.arena = arena}.
typedef struct text {
  arena *arena;
  char *chars;
  size_t length, capacity;
} text;

PRINTF_LIKE(2, 3) void text_add(text *text, const char *format, ...);
// Adds sizes as "[1,3,224]", with "?" for a negative one.
void text_add_sizes(text *text, const int64_t *sizes, int count);
static inline const char *text_get(const text *text) { return text->chars ? text->chars : ""; }

PRINTF_LIKE(2, 3) const char *format(arena *arena, const char *pattern, ...);
// " (did you mean 'x'?)" if one of the names is near to `wrong`, or else "".
const char *format_suggestion(arena *arena, const char *wrong, const char *const *names, int count);
const char *format_sizes(arena *arena, const int64_t *sizes, int count);
