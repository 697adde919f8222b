#include "base/escape.h"

#include <stdio.h>

// The length in UTF-8 of the control character at `cursor`, or 0 if it is none.
static int read_control(const unsigned char *cursor, unsigned *code) {
  if ((cursor[0] < ' ' && cursor[0] != '\n') || cursor[0] == 0x7F) return *code = cursor[0], 1;
  if (cursor[0] == 0xC2 && cursor[1] >= 0x80 && cursor[1] < 0xA0) return *code = cursor[1], 2;
  if (cursor[0] != 0xE2 || (cursor[1] & 0xC0) != 0x80 || (cursor[2] & 0xC0) != 0x80) return 0;
  *code = 0x2000 | (cursor[1] & 0x3Fu) << 6 | (cursor[2] & 0x3Fu);
  return (*code >= 0x2028 && *code <= 0x202E) || (*code >= 0x2066 && *code <= 0x2069) ? 3 : 0;
}

size_t escape_controls(char *to, size_t room, const char *text) {
  size_t length = 0;
  while (*text) {
    char spelling[8] = {*text};
    unsigned code;
    const int taken = read_control((const unsigned char *)text, &code);
    if (taken) snprintf(spelling, sizeof spelling, taken == 1 ? "\\x%02x" : "\\u%04x", code);
    text += taken ? taken : 1;
    for (const char *next = spelling; *next; next++)
      if (++length < room) to[length - 1] = *next;
  }
  if (room) to[length < room ? length : room - 1] = 0;
  return length;
}
