#include <string.h>

#include "common/files.h"
#include "common/process.h"
#include "common/session.h"
#include "stoker/command.h"
#include "stoker/describe.h"
#include "stoker/inputs.h"
#include "stoker/model.h"
#include "stoker/page.h"
#include "stoker/picture.h"

static flag kernels = {.name = "kernels", .help = "List each kernel with its precision and its ONNX nodes."};
static flag extract = {.name = "extract", .placeholder = "FILE", .help = "Only write out the ONNX model in an engine."};
static const flag_group own_flags = FLAG_GROUP("Output", &kernels, &html_flag, &extract);

// Needs no plan, device or plugin, so it works on any engine that is intact.
static json *extract_model(const char *path, const char *destination) {
  if (is_given(&html_flag) || is_given(&kernels)) {
    fail_usage("Run two commands.", "--extract goes with neither --html nor --kernels");
  }
  check_writable(destination);
  stoker_model *model;
  check(stoker_model_open(path, &model));
  check(stoker_model_save(model, destination));
  stoker_model_release(model);
  json *report = json_object();
  json_set(report, "extracted", json_string(destination));
  return report;
}

static json *inspect(const char *path) {
  stoker_options options = read_build_options(path);
  check_picture_flags();
  protect_file(path);
  if (is_given(&extract)) return extract_model(path, flag_text(&extract));
  if (is_given(&html_flag)) check_writable(flag_text(&html_flag));
  if (options.effort < 0 && !is_engine_file(path)) options.effort = 0;
  options.defer_weights = true;
  stoker_engine *engine = open_engine(path, &options);
  json *report = inspect_engine(engine);
  stoker_engine_release(engine);
  json_set(report, "file", json_string(path));
  if (is_given(&html_flag)) write_page(path, report, NULL);
  return report;
}

static void add_members(table *table, const char *role, const json *object) {
  JSON_EACH(member, object) add_row(table, role, format("%s = %s", member->key, member->text));
}

static void print_source(const json *report) {
  const json *source = json_get(report, "source"), *options = json_get(report, "options");
  strings opsets = {0};
  JSON_EACH(opset, json_get(source, "opsets")) {
    APPEND(opsets.items, opsets.count, format("%s %s", *opset->key ? opset->key : "ai.onnx", opset->text));
  }
  table facts = {.alignment = "ll"};
  add_row(&facts, "model",
          format("%s, %s, IR %s, opset %s", counted((size_t)json_get_number(source, "nodes"), "node"),
                 describe_bytes(json_get_number(source, "bytes")), json_get_text(source, "ir_version"),
                 join(opsets, ", ")));
  if (*json_get_text(source, "producer")) add_row(&facts, "producer", json_get_text(source, "producer"));
  add_row(&facts, "device",
          format("%s: %s", json_get_text(report, "device"), json_get_text(report, "device_description")));
  JSON_EACH(hint, json_get(options, "shapes")) {
    const char *opt = describe_shape(shape_from_json(json_get(hint, "opt")));
    const char *min = describe_shape(shape_from_json(json_get(hint, "min")));
    const char *max = describe_shape(shape_from_json(json_get(hint, "max")));
    bool is_range = json_get(hint, "min")->count && strcmp(min, max) != 0;
    add_row(&facts, "shape", format("%s = %s", hint->key, is_range ? format("%s:%s:%s", min, opt, max) : opt));
  }
  JSON_EACH(plugin, json_get(report, "plugins")) {
    add_row(&facts, "plugin",
            format("%s, version %s", json_get_text(plugin, "name"), json_get_text(plugin, "version")));
  }
  const char *coupling = json_get_text(report, "row_coupling");
  add_row(&facts, "batching",
          *coupling ? format("not by default: %s", coupling) : "safe: the rows are proved independent");
  add_members(&facts, "metadata", json_get(report, "metadata"));
  print_table(&facts, "  ");
}

static void print_kernels(const json *plan) {
  size_t number = 0;
  JSON_EACH(schedule, json_get(plan, "schedules")) {
    printf("\nKernels for %s, schedule %zu\n", escaped(json_get_text(plan, "target")), ++number);
    table rows = {.alignment = "lll"};
    JSON_EACH(kernel, json_get(schedule, "kernels")) {
      add_row(&rows, json_get_text(kernel, "name"), json_get_text(kernel, "precision"), describe_nodes(kernel));
    }
    print_table(&rows, "  ");
  }
}

static void print(const json *report) {
  if (is_given(&extract)) {
    printf("Wrote %s\n", escaped(flag_text(&extract)));
    return;
  }
  printf("%s\n", escaped(json_get_text(report, "file")));
  print_source(report);
  putchar('\n');
  print_every_port(report);
  putchar('\n');
  print_plans(report);
  if (!is_given(&kernels)) return;
  JSON_EACH(plan, json_get(report, "plans")) print_kernels(plan);
}

const command inspect_command = {
    .name = "inspect",
    .operand = "MODEL_OR_ENGINE",
    .summary = "Show the inputs, outputs, plans and kernels of a model or an engine.",
    .details = "An ONNX model is compiled first, at effort 0 unless --effort says otherwise.",
    .examples =
        "stoker inspect model.engine\n"
        "stoker inspect model.engine --html report.html\n"
        "stoker inspect model.engine --extract model.onnx",
    .groups = {&own_flags, &build_flags, &picture_flags},
    .run = inspect,
    .print = print,
};
