#include <string.h>

#include "common/process.h"
#include "trtexec/trtexec.h"

static named_text parse_item(const flag *flag, const char *text) {
  const char *closing = text[0] == '\'' ? strstr(text + 1, "':") : NULL;
  if (closing) return (named_text){format("%.*s", (int)(closing - text - 1), text + 1), closing + 2};
  named_text item = split_name(text, ':');
  if (!item.name) reject_value(flag, text, flag->placeholder);
  // The colon of a Windows path such as C:\data belongs to the value.
  size_t length = strlen(item.name);
  if (item.text[0] == '\\' && length > 2 && item.name[length - 2] == ':') {
    return (named_text){format("%.*s", (int)length - 2, text), text + length - 1};
  }
  return item;
}

named_list parse_named_list(const flag *flag) {
  named_list list = {.flag = flag};
  strings pieces = is_given(flag) ? split(join(flag->given, ","), ",") : (strings){0};
  for (size_t i = 0; i < pieces.count; i++) APPEND(list.items, list.count, parse_item(flag, pieces.items[i]));
  return list;
}

static bool matches(const char *pattern, const char *name) {
  const char *star = strchr(pattern, '*');
  if (!star) return !strcmp(pattern, name);
  size_t head = (size_t)(star - pattern), tail = strlen(star + 1), length = strlen(name);
  return length >= head + tail && !strncmp(pattern, name, head) && !strcmp(star + 1, name + length - tail);
}

const char *look_up(named_list list, const char *name) {
  const char *found = NULL;
  for (size_t i = 0; i < list.count; i++) {
    if (!strcmp(list.items[i].name, name)) return list.items[i].text;
    if (!found && matches(list.items[i].name, name)) found = list.items[i].text;
  }
  return found;
}

void check_names(named_list list, strings inputs) {
  for (size_t i = 0; i < list.count; i++) {
    bool known = false;
    for (size_t k = 0; k < inputs.count; k++) known |= matches(list.items[i].name, inputs.items[k]);
    if (known) continue;
    fail(STOKER_INVALID_ARGUMENT, format("The inputs are: %s.", escaped(join(inputs, ", "))),
         "--%s names '%s', which is not an input", list.flag->name, list.items[i].name);
  }
}

strings input_names(const stoker_engine *engine) {
  strings names = {0};
  for (size_t i = 0; i < stoker_engine_input_count(engine); i++) {
    APPEND(names.items, names.count, stoker_engine_input(engine, i)->name);
  }
  return names;
}
