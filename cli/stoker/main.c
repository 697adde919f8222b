// The `stoker` command: picks a subcommand, and gives them all the same help, messages and exit statuses.
#include <string.h>

#include "common/files.h"
#include "common/process.h"
#include "common/session.h"
#include "common/system.h"
#include "stoker/command.h"

static const command *const commands[] = {&build_command,   &refit_command,  &run_command,   &bench_command,
                                          &inspect_command, &verify_command, &doctor_command};

static flag json_flag = {.name = "json", .help = "Print the result, or the error, as one JSON object."};
static flag verbose = {.name = "verbose", .letter = 'v', .help = "Show the library's detailed log."};
static flag quiet = {.name = "quiet", .letter = 'q', .help = "Show no notes and no progress."};
static flag help = {.name = "help", .letter = 'h', .help = "Show this help."};
static const flag_group general_flags = FLAG_GROUP("General", &json_flag, &verbose, &quiet, &help);

// Known before the flags are parsed, so that a mistake in them is reported as JSON too.
static bool wants_json;

static strings operands;

const char *second_operand(void) { return operands.items[1]; }

bool is_quiet(void) { return is_given(&quiet); }

void show_message(stoker_severity severity, const char *message) {
  if ((severity == STOKER_LOG_DEBUG && !is_given(&verbose)) || (severity == STOKER_LOG_INFO && is_quiet())) return;
  static const char *const prefixes[] = {"error: ", "warning: ", "note: ", "debug: "};
  clear_progress();
  print_message(stderr, prefixes[severity], message);
}

static const char *name_of_code(stoker_code code) {
  static const char *const names[] = {[STOKER_INVALID_ARGUMENT] = "invalid_argument",
                                      [STOKER_IO_ERROR] = "io_error",
                                      [STOKER_INVALID_MODEL] = "invalid_model",
                                      [STOKER_UNSUPPORTED] = "unsupported",
                                      [STOKER_INVALID_ENGINE] = "invalid_engine",
                                      [STOKER_DEVICE_ERROR] = "device_error",
                                      [STOKER_OUT_OF_MEMORY] = "out_of_memory",
                                      [STOKER_CANNOT_COMPILE] = "cannot_compile",
                                      [STOKER_CANCELLED] = "cancelled",
                                      [STOKER_INTERNAL_ERROR] = "internal_error",
                                      [STOKER_OVERFLOW] = "overflow"};
  return names[code < COUNT_OF(names) ? code : STOKER_INTERNAL_ERROR];
}

int show_failure(const failure *failure) {
  show_message(STOKER_LOG_ERROR, failure->message);
  if (*failure->hint) print_message(stderr, "hint: ", failure->hint);
  if (wants_json) {
    json *report = json_object(), *error = json_set(report, "error", json_object());
    json_set(error, "code", json_string(failure->wrong_usage ? "usage" : name_of_code(failure->code)));
    json_set(error, "message", json_string(failure->message));
    json_set(error, "hint", json_string(failure->hint));
    json_write(stdout, report);
  }
  return failure->wrong_usage ? 2 : 1;
}

static void print_overview(FILE *stream) {
  fputs(
      "Stoker compiles an ONNX model into an engine, and runs it on an NVIDIA GPU or on the CPU.\n\n"
      "Usage: stoker COMMAND [OPTIONS]\n\nCommands:\n",
      stream);
  for (size_t i = 0; i < COUNT_OF(commands); i++)
    fprintf(stream, "  %-9s%s\n", commands[i]->name, commands[i]->summary);
  fputs(
      "\nExample:\n"
      "  stoker build model.onnx -o model.engine\n"
      "  stoker run model.engine -i photo.jpg --top 5\n\n"
      "'stoker COMMAND --help' lists a command's options, and 'stoker --version' prints the version.\n",
      stream);
}

static const char *operand_names(const command *command) {
  if (command->second_operand) return format("%s %s", command->operand, command->second_operand);
  return command->operand ? command->operand : "";
}

static void print_help(const command *command, const flag_group *const *groups) {
  printf("%s\n\nUsage: stoker %s%s%s [OPTIONS]\n\n%s\n\nExamples:\n", command->summary, command->name,
         command->operand ? " " : "", operand_names(command), command->details);
  print_message(stdout, "  ", command->examples);
  print_flags(groups, ' ');
}

static const command *find_command(const char *name) {
  strings names = {0};
  for (size_t i = 0; i < COUNT_OF(commands); i++) {
    if (!strcmp(name, commands[i]->name)) return commands[i];
    APPEND(names.items, names.count, commands[i]->name);
  }
  const char *guess = nearest(name, *name == '-' ? split("--help --version", " ") : names);
  fail_usage(guess ? format("Did you mean 'stoker %s'?", guess) : format("Start with one of: %s.", join(names, ", ")),
             "unknown command '%s'", name);
}

static int execute(const command *command, char *const *words) {
  const flag_group *groups[COUNT_OF(command->groups) + 2] = {0};
  size_t count = 0;
  for (; count < COUNT_OF(command->groups) && command->groups[count]; count++) groups[count] = command->groups[count];
  groups[count] = &general_flags;

  operands = parse_flags(words, groups, format("stoker %s", command->name));
  if (is_given(&help)) {
    print_help(command, groups);
    return 0;
  }
  size_t expected = command->second_operand ? 2 : command->operand ? 1 : 0;
  const char *example = format("For example: %s", split(command->examples, "\n").items[0]);
  if (operands.count < expected)
    fail_usage(example, "'stoker %s' needs %s %s", command->name, command->second_operand ? "the paths" : "a",
               operand_names(command));
  if (operands.count > expected) fail_usage(example, "unexpected argument '%s'", operands.items[expected]);

  json *report = command->run(expected ? operands.items[0] : NULL);
  commit_outputs();
  if (wants_json) {
    json_write(stdout, report);
  } else {
    command->print(report);
  }
  return strcmp(json_get_text(report, "ok"), "false") == 0;
}

static int dispatch(char **words) {
  if (!*words) {
    print_overview(stderr);
    return 2;
  }
  if (!strcmp(*words, "--version")) {
    printf("stoker %s\n", stoker_version());
    return 0;
  }
  if (!strcmp(*words, "help") || !strcmp(*words, "--help") || !strcmp(*words, "-h")) {
    if (words[1]) return execute(find_command(words[1]), (char *[]){"--help", NULL});
    print_overview(stdout);
    return 0;
  }
  return execute(find_command(*words), words + 1);
}

int main(int count, char **arguments) {
  char **words = start_process(count, arguments) + 1;
  for (char **word = words; *word && strcmp(*word, "--") != 0; word++) wants_json |= !strcmp(*word, "--json");
  int status = dispatch(words);
  check_standard_output();
  return status;
}
