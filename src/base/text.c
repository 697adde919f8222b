#include "base/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/size.h"

static void add_list(text *text, const char *pattern, va_list args) {
  va_list again;
  va_copy(again, args);
  const int length = vsnprintf(NULL, 0, pattern, again);
  va_end(again);
  if (length < 0) fail_out_of_memory();

  const size_t needed = text->length + (size_t)length + 1;
  if (needed > text->capacity) {
    const size_t capacity = MAX(needed, text->capacity * 2);
    char *larger = arena_allocate(text->arena, capacity, 1);
    if (text->length) memcpy(larger, text->chars, text->length);
    text->chars = larger;
    text->capacity = capacity;
  }
  vsnprintf(text->chars + text->length, (size_t)length + 1, pattern, args);
  text->length += (size_t)length;
}

void text_add(text *text, const char *format, ...) {
  va_list args;
  va_start(args, format);
  add_list(text, format, args);
  va_end(args);
}

void text_add_sizes(text *text, const int64_t *sizes, int count) {
  text_add(text, "[");
  for (int i = 0; i < count; i++) {
    if (i) text_add(text, ",");
    if (sizes[i] < 0)
      text_add(text, "?");
    else
      text_add(text, "%" PRId64, sizes[i]);
  }
  text_add(text, "]");
}

const char *format(arena *arena, const char *pattern, ...) {
  text result = {.arena = arena};
  va_list args;
  va_start(args, pattern);
  add_list(&result, pattern, args);
  va_end(args);
  return result.chars;
}

const char *format_sizes(arena *arena, const int64_t *sizes, int count) {
  text result = {.arena = arena};
  text_add_sizes(&result, sizes, count);
  return result.chars;
}
