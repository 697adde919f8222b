#include <string.h>

#include "common/files.h"
#include "common/process.h"
#include "common/session.h"
#include "common/system.h"
#include "stoker/command.h"
#include "stoker/describe.h"
#include "stoker/inputs.h"
#include "stoker/model.h"
#include "stoker/picture.h"

static flag output = {.name = "output", .letter = 'o', .placeholder = "ENGINE", .help = "The engine file to write."};
static flag export_cache = {
    .name = "export-calibration", .placeholder = "FILE", .help = "Also write the 8-bit scales, as TensorRT's cache."};
static const flag_group own_flags = FLAG_GROUP("Output", &output, &export_cache);

static void write_calibration_cache(const stoker_engine *engine, const char *path) {
  stoker_bytes *cache;
  check(stoker_engine_calibration_cache(engine, NULL, &cache));
  fwrite(stoker_bytes_data(cache), 1, stoker_bytes_size(cache), create_output(path));
  stoker_bytes_release(cache);
}

static json *build(const char *path) {
  const char *destination = flag_text(&output);
  if (!destination) fail_usage("Add -o model.engine.", "'stoker build' needs to know where to write the engine");
  stoker_options options = read_build_options(path);
  check_picture_flags();
  // An engine may replace itself, as the new one holds the same source.
  if (is_same_file(path, destination) && !is_engine_file(path)) protect_file(path);
  check_writable(destination);
  const char *cache_path = flag_text(&export_cache);
  if (cache_path) {
    if (is_same_file(path, cache_path)) protect_file(path);
    check_writable(cache_path);
  }

  double began = seconds_now();
  stoker_engine *engine;
  check(stoker_build(path, &options, &engine));
  clear_progress();
  protect_source_files(engine);
  json *report = inspect_engine(engine);
  if (cache_path) write_calibration_cache(engine, cache_path);
  check(stoker_engine_save(engine, destination));
  stoker_engine_release(engine);
  json_set(report, "engine", json_string(destination));
  json_set(report, "build_seconds", json_number(seconds_now() - began));
  return report;
}

static void print(const json *report) {
  printf("Built %s in %s\n", escaped(json_get_text(report, "engine")),
         describe_seconds(json_get_number(report, "build_seconds")));
  print_ports(report);
  print_plans(report);
}

const command build_command = {
    .name = "build",
    .operand = "MODEL",
    .summary = "Compile a model into an engine file.",
    .details = "MODEL is an ONNX file, or an engine to compile afresh for other targets or options.",
    .examples =
        "stoker build model.onnx -o model.engine\n"
        "stoker build model.onnx -o model.engine --precision fp16 --shape input=1x3x224x224\n"
        "stoker build old.engine -o new.engine --target sm_75,sm_90,cpu",
    .groups = {&own_flags, &build_flags, &picture_flags},
    .run = build,
    .print = print,
};
