// Values of --shape, one a line, through to a plan for the digits model.
#include "command.h"
#include "common/process.h"
#include "stoker/calibration.h"
#include "stoker/command.h"
#include "stoker/model.h"

// What the options would take from the rest of the command.
bool is_quiet(void) { return true; }
void read_samples(const char *folder, const char *model, stoker_options *options) {
  (void)folder, (void)model, (void)options;
}

void try_input(uint8_t *data, size_t size) {
  (void)size;
  for (flag *const *each = build_flags.flags; *each; each++) (*each)->given = (strings){0};
  const strings lines = split((const char *)data, "\n");
  char **words = NEW_ARRAY(char *, lines.count + 1);
  for (size_t i = 0; i < lines.count; i++) words[i] = format("--shape=%s", lines.items[i]);
  parse_flags(words, (const flag_group *[]){&build_flags, NULL}, "stoker");

  stoker_options options = read_build_options(DIGITS);
  options.device = "cpu";
  options.threads = 1;
  stoker_engine *engine;
  check(stoker_build(DIGITS, &options, &engine));
  stoker_engine_release(engine);
}
