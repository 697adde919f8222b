#include "common/flags.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/process.h"

#define EACH_FLAG(each, groups)                                    \
  for (const flag_group *const *group = (groups); *group; group++) \
    for (flag *const *cursor = (*group)->flags, *each; (each = *cursor); cursor++)

static const char *help_hint(const char *program) { return format("Run '%s --help' to see the options.", program); }

static flag *find_flag(const char *word, const flag_group *const *groups, const char *program) {
  bool is_long = word[1] == '-';
  const char *name = word + 1 + is_long;
  strings names = {0};
  EACH_FLAG(each, groups) {
    if (is_long ? !strcmp(name, each->name) : name[0] && name[0] == each->letter && !name[1]) return each;
    APPEND(names.items, names.count, each->name);
  }
  const char *guess = nearest(name, names);
  fail_usage(guess ? format("Did you mean --%s?", guess) : help_hint(program), "unknown option '%s'", word);
}

static bool looks_like_flag(const char *word) { return word[0] == '-' && word[1] && !strchr("0123456789.", word[1]); }

strings parse_flags(char *const *words, const flag_group *const *groups, const char *program) {
  strings operands = {0};
  flag *open_list = NULL;
  bool flags_ended = false;
  for (const char *word; (word = *words++);) {
    if (flags_ended || !looks_like_flag(word)) {
      strings *list = open_list && operands.count ? &open_list->given : &operands;
      APPEND(list->items, list->count, word);
      continue;
    }
    if (!strcmp(word, "--")) {
      flags_ended = true;
      continue;
    }
    const char *equals = strchr(word, '='), *value = equals ? equals + 1 : NULL;
    flag *found = find_flag(split(word, "=").items[0], groups, program);
    if (found->placeholder && !value && *words && !looks_like_flag(*words)) value = *words++;
    if (found->placeholder && (!value || !*value)) {
      fail_usage(format("Write --%s=%s.", found->name, found->placeholder), "--%s needs a value", found->name);
    }
    if (!found->placeholder && value) fail_usage(format("Write --%s alone.", found->name), "'%s' takes no value", word);
    if (value && is_given(found) && !found->repeats && strcmp(value, flag_text(found)) != 0) {
      fail_usage("Give it once.", "--%s is given as both '%s' and '%s'", found->name, flag_text(found), value);
    }
    APPEND(found->given.items, found->given.count, value ? value : "");
    open_list = found->takes_list ? found : NULL;
  }
  return operands;
}

static void print_flag(const flag *flag, char before_value) {
  enum { HELP_COLUMN = 32 };
  const char *letter = flag->letter ? format("-%c, ", flag->letter) : "";
  const char *value = flag->placeholder ? format("%c%s", before_value, flag->placeholder) : "";
  const char *usage = format("  %s--%s%s", letter, flag->name, value);
  bool fits = strlen(usage) + 2 <= HELP_COLUMN;
  if (!fits) puts(usage);
  print_message(stdout, format("%-*s", HELP_COLUMN, fits ? usage : ""), flag->help);
}

void print_flags(const flag_group *const *groups, char before_value) {
  enum { NAMES_A_LINE = 5 };
  EACH_FLAG(each, groups) {
    ptrdiff_t position = cursor - (*group)->flags;
    if (!position) printf("\n%s:\n", (*group)->title);
    if (each->help) {
      print_flag(each, before_value);
    } else {
      printf("  --%s%s", each->name, !cursor[1] || (position + 1) % NAMES_A_LINE == 0 ? "\n" : "");
    }
  }
}

bool is_given(const flag *flag) { return flag->given.count; }

const char *flag_text(const flag *flag) { return is_given(flag) ? flag->given.items[flag->given.count - 1] : NULL; }

int64_t flag_integer(const flag *flag, int64_t least, int64_t most, int64_t otherwise) {
  return is_given(flag) ? parse_integer(flag, flag_text(flag), least, most) : otherwise;
}

double flag_number(const flag *flag, double least, double otherwise) {
  if (!is_given(flag)) return otherwise;
  double number = parse_number(flag, flag_text(flag));
  if (number < least) reject_value(flag, flag_text(flag), format("a number from %g up", least));
  return number;
}

void reject_value(const flag *flag, const char *text, const char *expected) {
  fail_usage(format("Give %s.", expected), "'%s' is not valid for --%s", text, flag->name);
}

int64_t parse_integer(const flag *flag, const char *text, int64_t least, int64_t most) {
  char *end;
  errno = 0;
  int64_t number = strtoll(text, &end, 10);
  if (end == text || *trimmed(end) || errno || number < least || number > most) {
    reject_value(flag, text, format("a whole number from %" PRId64 " to %" PRId64, least, most));
  }
  return number;
}

double parse_number(const flag *flag, const char *text) {
  char *end;
  double number = strtod(text, &end);
  if (end == text || *trimmed(end) || !isfinite(number)) reject_value(flag, text, "a number, such as 0.5");
  return number;
}

size_t parse_choice(const flag *flag, const char *text, const char *const *choices, size_t count) {
  strings valid = {0};
  for (size_t i = 0; i < count; i++) {
    if (!choices[i]) continue;
    if (!strcasecmp(text, choices[i])) return i;
    APPEND(valid.items, valid.count, choices[i]);
  }
  reject_value(flag, text, format("one of %s", join(valid, ", ")));
}

int64_t parse_bytes(const flag *flag, const char *text, int64_t unit) {
  static const char *const suffixes[][3] = {
      {"B", "B", "B"}, {"K", "KB", "KiB"}, {"M", "MB", "MiB"}, {"G", "GB", "GiB"}};
  char *end;
  double number = strtod(text, &end);
  const char *suffix = trimmed(end);
  if (*suffix) unit = 0;
  for (size_t power = 0; power < COUNT_OF(suffixes); power++) {
    for (size_t i = 0; i < COUNT_OF(*suffixes); i++) {
      if (!strcasecmp(suffix, suffixes[power][i])) unit = (int64_t)1 << 10 * power;
    }
  }
  number *= (double)unit;
  if (end == text || !unit || !(number >= 0 && number < 0x1p63)) reject_value(flag, text, "a size, such as 256M");
  return (int64_t)number;
}

named_text split_name(const char *text, char separator) {
  const char *last = strrchr(text, separator);
  if (!last) return (named_text){NULL, text};
  return (named_text){format("%.*s", (int)(last - text), text), last + 1};
}
