#include "cpu/targets.h"

#include <stdio.h>

#include "cpu/cpu.h"
#include "cpu/isa.h"

static const char prefix[] = "cpu:";

bool cpu_parse_target(const char *name, int threads, target *out) {
  const int named = strncmp(name, prefix, strlen(prefix)) ? -1 : isa_find(name + strlen(prefix));
  if (named < 0 && strcmp(name, "cpu")) return false;
  *out = cpu_target(threads);
  if (named >= 0) out->architecture = named;
  snprintf(out->name, sizeof out->name, "%s", name);
  return true;
}

bool cpu_plan_fits(const plan *compiled, const device *on) {
  const int built = compiled->target.architecture, best = on->target.architecture;
  return built == best || (strcmp(compiled->target.name, "cpu") && built < best && isa_is_available(built));
}
