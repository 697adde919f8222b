// Command-line flags. A flag is a static object: it describes itself for --help and receives what the user gave.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/text.h"

typedef struct flag {
  const char *name;
  const char *placeholder;  // stands for the value in --help; NULL for a switch
  const char *help;         // NULL throughout a group that is only listed by name
  char letter;              // the short form, if any
  bool repeats;             // may be given more than once
  bool takes_list;          // further plain words after its value are values too
  strings given;
} flag;

typedef struct flag_group {
  const char *title;
  flag *const *flags;  // ends with NULL
} flag_group;

#define FLAG_GROUP(title, ...)                   \
  {                                              \
    title, (flag *const[]) { __VA_ARGS__, NULL } \
  }

// Fills in the flags from `words`, and returns the other words. Both lists end with NULL. `program` is how to call
// the command, for hints.
strings parse_flags(char *const *words, const flag_group *const *groups, const char *program);
void print_flags(const flag_group *const *groups, char before_value);

bool is_given(const flag *flag);
// The last value given, or NULL.
const char *flag_text(const flag *flag);
int64_t flag_integer(const flag *flag, int64_t least, int64_t most, int64_t otherwise);
double flag_number(const flag *flag, double least, double otherwise);

// These parse a value or a piece of one, and name the flag if they fail.
_Noreturn void reject_value(const flag *flag, const char *text, const char *expected);
int64_t parse_integer(const flag *flag, const char *text, int64_t least, int64_t most);
double parse_number(const flag *flag, const char *text);
// The position of `text` among the choices, some of which may be NULL. Case does not matter.
size_t parse_choice(const flag *flag, const char *text, const char *const *choices, size_t count);
// A number with an optional K, M or G, which are powers of 1024. A bare number counts in `unit`.
int64_t parse_bytes(const flag *flag, const char *text, int64_t unit);

typedef struct named_text {
  const char *name, *text;
} named_text;

// Splits at the last separator, as a name may hold one too. Without a separator the name is NULL.
named_text split_name(const char *text, char separator);
