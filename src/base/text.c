#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/size.h"

PRINTF_LIKE(2, 0) static void add_list(text *text, const char *pattern, va_list args) {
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

static size_t edit_distance(arena *arena, const char *a, const char *b) {
  const size_t length = strlen(b);
  size_t *row = NEW_ARRAY(arena, size_t, length + 1);
  for (size_t j = 0; j <= length; j++) row[j] = j;
  for (; *a; a++) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= length; j++) {
      const size_t replaced = diagonal + (tolower((unsigned char)*a) != tolower((unsigned char)b[j - 1]));
      diagonal = row[j];
      row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
    }
  }
  return row[length];
}

const char *format_suggestion(arena *arena, const char *wrong, const char *const *names, int count) {
  const char *nearest = NULL;
  size_t least = strlen(wrong) / 2 + 1;
  for (int i = 0; i < count; i++) {
    const size_t distance = edit_distance(arena, wrong, names[i]);
    if (distance >= least) continue;
    least = distance;
    nearest = names[i];
  }
  return nearest ? format(arena, " (did you mean '%s'?)", nearest) : "";
}
