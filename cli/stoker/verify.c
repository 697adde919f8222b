#include <string.h>

#include "common/process.h"
#include "common/session.h"
#include "stoker/command.h"
#include "stoker/inputs.h"
#include "stoker/model.h"
#include "stoker/picture.h"

static flag tolerance_flag = {.name = "tolerance",
                              .placeholder = "E",
                              .help =
                                  "The largest error that passes.\n"
                                  "Default: 0.0001 in fp32, 0.02 in tf32 and fp16, 0.1 in bf16."};
static const flag_group own_flags = FLAG_GROUP("Comparing", &tolerance_flag);

static json *verify(const char *path) {
  stoker_options options = read_build_options(path);
  double tolerance = flag_number(&tolerance_flag, 0, -1);
  read_input_files();
  stoker_engine *engine = open_engine_as_built(path, options);
  stoker_context *context = open_context(engine);
  const json *inputs = bind_or_make_up_inputs(engine, context, &options);

  stoker_bytes *verdict;
  check(stoker_context_verify(context, tolerance, &verdict));
  clear_progress();
  json *report = json_from_report(verdict);
  json_set(report, "inputs", inputs);
  close_context(context);
  stoker_engine_release(engine);
  return report;
}

static const char *describe_error(const json *holder) {
  const char *problem = json_get_text(holder, "problem");
  if (*problem) return problem;
  return format("error %.3g, largest difference %.3g", json_get_number(holder, "error"),
                json_get_number(holder, "largest_difference"));
}

static void print_kernel(const char *heading, const json *kernel) {
  if (kernel->kind == JSON_NULL) return;
  printf("%s %s, in %s: %s\n", heading, escaped(json_get_text(kernel, "name")), json_get_text(kernel, "precision"),
         describe_error(kernel));
  table nodes = {.alignment = "lll"};
  JSON_EACH(node, json_get(kernel, "nodes")) {
    add_row(&nodes, "node", json_get_text(node, "name"), json_get_text(node, "op_type"));
  }
  print_table(&nodes, "  ");
}

static void print_cause(const char *cause, const json *kernel) {
  if (!strcmp(cause, "kernel")) {
    print_kernel("The first kernel to diverge is", kernel);
    puts("If it overflows or rounds too coarsely, raise its nodes with --node-precision. If not, please report it.");
  } else if (!strcmp(cause, "quantization")) {
    puts("Every kernel is right, but 8 bits are too coarse here. Calibrate on inputs like these, or use --max-error.");
  } else if (!strcmp(cause, "rewrite")) {
    puts("Every kernel is within the tolerance, but the optimised graph is not. --disable-pass can find the pass.");
  } else {
    puts("Every kernel is within the tolerance: their errors add up, or the model magnifies them.");
    print_kernel("The least exact is", kernel);
  }
}

static void print(const json *report) {
  printf("In %s on %s, with a tolerance of %g:\n", json_get_text(report, "precision"), json_get_text(report, "device"),
         json_get_number(report, "tolerance"));
  table outputs = {.alignment = "lll"};
  JSON_EACH(output, json_get(report, "outputs")) {
    add_row(&outputs, json_get_boolean(output, "ok") ? "ok" : "MISMATCH", json_get_text(output, "name"),
            describe_error(output));
  }
  print_table(&outputs, "  ");
  if (!json_get_boolean(report, "ok")) print_cause(json_get_text(report, "cause"), json_get(report, "kernel"));
}

const command verify_command = {
    .name = "verify",
    .operand = "MODEL_OR_ENGINE",
    .summary = "Compare results with the reference evaluator's, and find where they diverge.",
    .details =
        "Inputs that have no file get made-up values, in the shape that --shape gives or the engine was tuned for.\n"
        "An output's error is its largest difference over its largest magnitude. A mismatch gives exit status 1.",
    .examples =
        "stoker verify model.engine\n"
        "stoker verify model.onnx --precision fp16 -i photo.jpg --tolerance 0.005",
    .groups = {&own_flags, &input_flags, &picture_flags, &build_flags},
    .run = verify,
    .print = print,
};
