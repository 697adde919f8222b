#include <string.h>
#include <time.h>

#include "common/files.h"
#include "common/process.h"
#include "common/session.h"
#include "common/system.h"
#include "trtexec/trtexec.h"

static flag verbose = {.name = "verbose", .help = "Show the library's detailed log."};
static flag help = {.name = "help", .letter = 'h', .help = "Show this help."};
static const flag_group general_flags = FLAG_GROUP("General", &verbose, &help);

static const char *command_line = "";

// Scripts match this line, version and all; the version is that of the trtexec whose output is followed.
static void print_verdict(const char *verdict) {
  printf("&&&& %s TensorRT.trtexec [TensorRT v100800] [b0] # %s\n", verdict, escaped(command_line));
  fflush(stdout);
}

void show_message(stoker_severity severity, const char *message) {
  if (severity == STOKER_LOG_DEBUG && !is_given(&verbose)) return;
  char stamp[32];
  time_t now = time(NULL);
  strftime(stamp, sizeof stamp, "%m/%d/%Y-%H:%M:%S", localtime(&now));
  FILE *stream = severity <= STOKER_LOG_WARNING ? stderr : stdout;
  clear_progress();
  strings lines = split(message, "\n");
  for (size_t i = 0; i < lines.count; i++)
    fprintf(stream, "[%s] [%c] %s\n", stamp, "EWIV"[severity], escaped(lines.items[i]));
  fflush(stream);
}

int show_failure(const failure *failure) {
  show_message(STOKER_LOG_ERROR, failure->message);
  if (*failure->hint) show_message(STOKER_LOG_ERROR, failure->hint);
  print_verdict("FAILED");
  return 1;
}

static void print_help(const flag_group *const *groups) {
  puts(
      "Builds and times an ONNX model with Stoker, from the flags of TensorRT's trtexec.\n\n"
      "Usage: stoker-trtexec --onnx=FILE | --loadEngine=FILE [OPTIONS]\n\nExample:\n"
      "  stoker-trtexec --onnx=model.onnx --fp16 --shapes=input:8x3x224x224 --saveEngine=model.engine");
  print_flags(groups, '=');
}

int main(int count, char **arguments) {
  char **words = start_process(count, arguments);
  const flag_group *const groups[] = {
      &model_flags,  &plugin_flags,    &shape_flags,   &building_flags, &inference_flags,
      &timing_flags, &reporting_flags, &general_flags, &ignored_flags,  &refused_flags,
      NULL};
  for (char **word = words; *word; word++)
    command_line = format("%s%s%s", command_line, word == words ? "" : " ", *word);
  print_verdict("RUNNING");
  strings operands = parse_flags(words + 1, groups, "stoker-trtexec");
  if (operands.count) fail_usage("Write options as --name=value.", "unexpected argument '%s'", operands.items[0]);
  if (is_given(&help) || !words[1]) {
    print_help(groups);
    return 0;
  }
  note("Stoker version: %s", stoker_version());
  judge_foreign_flags();
  check_profiles();
  prepare_inference();
  stoker_engine *engine = obtain_engine();
  report_layers(engine);
  report_engine(engine);
  run_inference(engine);
  release_engine(engine);
  commit_outputs();
  print_verdict("PASSED");
  check_standard_output();
  return 0;
}
