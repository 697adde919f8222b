#include "common/files.h"
#include "common/process.h"
#include "common/session.h"
#include "common/system.h"
#include "stoker/command.h"
#include "stoker/describe.h"
#include "stoker/model.h"

static flag output = {.name = "output",
                      .letter = 'o',
                      .placeholder = "ENGINE",
                      .help = "The engine file to write, which may be the old one."};
static const flag_group own_flags = FLAG_GROUP("Output", &output);

static json *refit(const char *path) {
  const char *destination = flag_text(&output);
  if (!destination) fail_usage("Add -o model.engine.", "'stoker refit' needs to know where to write the engine");
  stoker_options options = read_build_options(path);
  const double began = seconds_now();
  options.weights_from = open_weights(second_operand());
  check_writable(destination);

  stoker_engine *engine;
  check(stoker_load(path, &options, &engine));
  clear_progress();
  check(stoker_engine_save(engine, destination));
  json *report = inspect_engine(engine);
  stoker_engine_release(engine);
  json_set(report, "engine", json_string(destination));
  json_set(report, "refit_seconds", json_number(seconds_now() - began));
  return report;
}

static void print(const json *report) {
  printf("Refitted %s in %s\n", escaped(json_get_text(report, "engine")),
         describe_seconds(json_get_number(report, "refit_seconds")));
  print_plans(report);
}

const command refit_command = {
    .name = "refit",
    .operand = "ENGINE",
    .second_operand = "MODEL",
    .summary = "Give an engine the weights of another model.",
    .details = "MODEL has the same graph, and weights of the same names. The engine keeps its tuned kernels.",
    .examples = "stoker refit model.engine finetuned.onnx -o finetuned.engine",
    .groups = {&own_flags, &loading_flags},
    .run = refit,
    .print = print,
};
