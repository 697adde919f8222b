// Reading UTF-8, and telling which characters are safe to show.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { NOT_UTF8 = -1, REPLACEMENT_CHARACTER = 0xFFFD };

static inline bool is_surrogate(int32_t character) { return character >= 0xD800 && character < 0xE000; }

// Decodes the character at *cursor and steps over it; for a byte that starts none, steps over that and gives NOT_UTF8.
static inline int32_t next_character(const char **cursor) {
  const uint8_t *bytes = (const uint8_t *)(*cursor)++;
  if (bytes[0] < 0x80) return bytes[0];
  const int length = bytes[0] >= 0xF8 ? 0 : bytes[0] >= 0xF0 ? 4 : bytes[0] >= 0xE0 ? 3 : bytes[0] >= 0xC0 ? 2 : 0;
  if (!length) return NOT_UTF8;
  int32_t character = bytes[0] & (0x7F >> length);
  for (int i = 1; i < length; i++) {
    if ((bytes[i] & 0xC0) != 0x80) return NOT_UTF8;
    character = character << 6 | (bytes[i] & 0x3F);
  }
  static const int32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
  if (character < smallest[length] || character > 0x10FFFF || is_surrogate(character)) return NOT_UTF8;
  *cursor += length - 1;
  return character;
}

// Whether a character could move the cursor, change colours or reorder the line. NOT_UTF8 could.
static inline bool is_control(int32_t c) {
  return c < 0x20 || (c >= 0x7F && c < 0xA0) || (c >= 0x2028 && c <= 0x202E) || (c >= 0x2066 && c <= 0x2069);
}
