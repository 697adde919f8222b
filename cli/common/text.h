// Text for people. Whatever comes from a model or a file reaches a terminal only through these functions.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include "json/unicode.h"

// The text with controls and stray bytes spelled as escapes.
const char *escaped(const char *text);
// Prints each line of `text`, escaped; the first after `prefix`, and the others aligned with it.
void print_message(FILE *stream, const char *prefix, const char *text);

typedef struct strings {
  const char **items;
  size_t count;
} strings;

// Empty pieces are kept.
strings split(const char *text, const char *separators);
const char *join(strings pieces, const char *separator);
const char *trimmed(const char *text);
// The candidate that `word` is most likely a slip for, or NULL.
const char *nearest(const char *word, strings candidates);

const char *describe_bytes(double bytes);
const char *describe_seconds(double seconds);
// "1 node", "2 nodes".
const char *counted(size_t count, const char *noun);

// Rows of cells in columns. `alignment` has an 'l' or an 'r' for each column; other fields start at zero.
typedef struct table {
  const char *alignment;
  strings cells;
} table;

// Takes a string for each column, and escapes it.
void add_row(table *table, ...);
void print_table(const table *table, const char *indent);
