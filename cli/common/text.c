#include "common/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <string.h>

#include "common/process.h"

const char *escaped(const char *text) {
  char *result = allocate(strlen(text) + 1, 4), *end = result;
  while (*text) {
    const char *start = text;
    int32_t character = next_character(&text);
    if (!is_control(character)) {
      while (start < text) *end++ = *start++;
    } else if (character < 0x80) {
      end += snprintf(end, 5, "\\x%02x", (uint8_t)*start);
    } else {
      end += snprintf(end, 7, "\\u%04x", (uint16_t)character);
    }
  }
  return result;
}

void print_message(FILE *stream, const char *prefix, const char *text) {
  strings lines = split(text, "\n");
  for (size_t i = 0; i < lines.count; i++) {
    fprintf(stream, "%*s%s\n", (int)strlen(prefix), i ? "" : prefix, escaped(lines.items[i]));
  }
}

strings split(const char *text, const char *separators) {
  strings pieces = {0};
  do {
    size_t length = strcspn(text, separators);
    APPEND(pieces.items, pieces.count, memcpy(allocate(length + 1, 1), text, length));
    text += length;
  } while (*text++);
  return pieces;
}

const char *join(strings pieces, const char *separator) {
  size_t size = 1, length = 0;
  for (size_t i = 0; i < pieces.count; i++) size += strlen(pieces.items[i]) + strlen(separator);
  char *text = allocate(size, 1);
  for (size_t i = 0; i < pieces.count; i++) {
    length += (size_t)snprintf(text + length, size - length, "%s%s", i ? separator : "", pieces.items[i]);
  }
  return text;
}

const char *trimmed(const char *text) {
  while (isspace((uint8_t)*text)) text++;
  size_t length = strlen(text);
  while (length && isspace((uint8_t)text[length - 1])) length--;
  return format("%.*s", (int)length, text);
}

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

// Insertions, deletions, replacements and swaps of neighbours, ignoring case.
static size_t edit_distance(const char *a, const char *b) {
  size_t rows = strlen(a) + 1, columns = strlen(b) + 1;
  size_t(*distance)[columns] = allocate(rows, sizeof *distance);
  for (size_t i = 0; i < rows; i++) {
    for (size_t j = 0; j < columns; j++) {
      size_t best = i + j;
      if (i && j) {
        bool differ = tolower((uint8_t)a[i - 1]) != tolower((uint8_t)b[j - 1]);
        best = smaller(smaller(distance[i - 1][j], distance[i][j - 1]) + 1, distance[i - 1][j - 1] + differ);
      }
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        best = smaller(best, distance[i - 2][j - 2] + 1);
      }
      distance[i][j] = best;
    }
  }
  return distance[rows - 1][columns - 1];
}

const char *nearest(const char *word, strings candidates) {
  enum { LONGEST_WORD = 200 };
  size_t length = strlen(word), best_distance = length / 3 + 2;
  const char *best = NULL;
  for (size_t i = 0; i < candidates.count && length <= LONGEST_WORD; i++) {
    const char *candidate = candidates.items[i];
    if (strlen(candidate) > LONGEST_WORD) continue;
    bool abbreviates = length >= 3 && !strncmp(word, candidate, length);
    size_t distance = smaller(edit_distance(word, candidate), abbreviates ? 1 : SIZE_MAX);
    if (distance < best_distance && distance < length) {
      best = candidate;
      best_distance = distance;
    }
  }
  return best;
}

const char *describe_bytes(double bytes) {
  static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
  size_t unit = 0;
  for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++) bytes /= 1024;
  return format("%.*f %s", unit ? 1 : 0, bytes, units[unit]);
}

const char *describe_seconds(double seconds) {
  if (seconds >= 1) return format("%.2f s", seconds);
  return format("%.*f ms", seconds >= 1e-2 ? 1 : seconds >= 1e-4 ? 3 : 4, seconds * 1e3);
}

const char *counted(size_t count, const char *noun) { return format("%zu %s%s", count, noun, count == 1 ? "" : "s"); }

void add_row(table *table, ...) {
  va_list cells;
  va_start(cells, table);
  for (const char *column = table->alignment; *column; column++) {
    APPEND(table->cells.items, table->cells.count, escaped(va_arg(cells, const char *)));
  }
  va_end(cells);
}

static int width_of(const char *text) {
  int width = 0;
  for (; *text; width++) next_character(&text);
  return width;
}

void print_table(const table *table, const char *indent) {
  size_t columns = strlen(table->alignment);
  int *widths = NEW_ARRAY(int, columns);
  for (size_t i = 0; i < table->cells.count; i++) {
    int width = width_of(table->cells.items[i]);
    if (width > widths[i % columns]) widths[i % columns] = width;
  }
  for (size_t first = 0; first < table->cells.count; first += columns) {
    fputs(indent, stdout);
    int owed = 0;  // spaces wait for the next text, so that no line ends in them
    for (size_t column = 0; column < columns; column++) {
      const char *cell = table->cells.items[first + column];
      int slack = widths[column] - width_of(cell), before = table->alignment[column] == 'r' ? slack : 0;
      if (*cell) printf("%*s%s", owed + before, "", cell);
      owed = (*cell ? slack - before : owed + slack) + (widths[column] ? 2 : 0);
    }
    putchar('\n');
  }
}
