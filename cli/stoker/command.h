// A command of `stoker`. Each makes a report, which is printed as JSON or, by the command itself, for people.
#pragma once

#include "common/flags.h"
#include "common/json.h"

typedef struct command {
  const char *name;
  const char *operand, *second_operand;  // how --help names the files that it takes, or NULL
  const char *summary, *details, *examples;
  const flag_group *groups[5];  // besides the general flags
  // A report whose "ok" is false gives exit status 1.
  json *(*run)(const char *operand);
  void (*print)(const json *report);
} command;

extern const command build_command, refit_command, run_command, bench_command, inspect_command, verify_command,
    doctor_command;

const char *second_operand(void);
// Whether the user wants no notes and no progress.
bool is_quiet(void);
