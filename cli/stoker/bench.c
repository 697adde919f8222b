#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/process.h"
#include "common/samples.h"
#include "common/session.h"
#include "common/system.h"
#include "stoker/command.h"
#include "stoker/describe.h"
#include "stoker/inputs.h"
#include "stoker/model.h"
#include "stoker/page.h"
#include "stoker/picture.h"

static flag duration_flag = {.name = "duration", .placeholder = "SECONDS", .help = "How long to measure. Default: 1."};
static flag profile_flag = {.name = "profile", .help = "Also time each kernel, beside the least that it could take."};
static flag trace_flag = {.name = "trace", .placeholder = "FILE", .help = "Write the profile as a trace for Perfetto."};
static const flag_group own_flags = FLAG_GROUP("Measuring", &duration_flag, &profile_flag, &html_flag, &trace_flag);

enum { LEAST_SAMPLES = 5, MOST_SAMPLES = 1 << 20 };
// Runs are timed in batches of about this length, so that the timer's own cost vanishes.
static const double batch_seconds = 0.005;

// ---- Measuring ----

static double time_back_to_back(stoker_context *context, int repeats) {
  double seconds;
  check(stoker_context_time(context, repeats, &seconds));
  return seconds;
}

static double time_from_host(stoker_context *context, int repeats) {
  double began = seconds_now();
  for (int i = 0; i < repeats; i++) check(stoker_context_run(context));
  return (seconds_now() - began) / repeats;
}

static json *measure(double (*timer)(stoker_context *, int), stoker_context *context, int repeats, double duration) {
  samples times = {0};
  double deadline = seconds_now() + duration;
  while (times.count < LEAST_SAMPLES || (times.count < MOST_SAMPLES && seconds_now() < deadline)) {
    APPEND(times.values, times.count, timer(context, repeats));
  }
  times = sorted_samples(times);
  static const struct {
    const char *key;
    double percent;
  } points[] = {{"min", 0}, {"median", 50}, {"p90", 90}, {"p99", 99}, {"max", 100}};
  json *summary = json_object();
  json_set(summary, "runs", json_integer((int64_t)times.count * repeats));
  for (size_t i = 0; i < COUNT_OF(points); i++) {
    json_set(summary, points[i].key, json_number(percentile(times, points[i].percent)));
  }
  return summary;
}

static json *bench(const char *path) {
  stoker_options options = read_build_options(path);
  double duration = flag_number(&duration_flag, 0, 1);
  read_input_files();
  protect_file(path);
  if (is_given(&html_flag)) check_writable(flag_text(&html_flag));
  if (is_given(&trace_flag)) check_writable(flag_text(&trace_flag));

  stoker_engine *engine = open_engine_as_built(path, options);
  stoker_context *context = open_context(engine);
  json *report = json_object();
  json_set(report, "inputs", bind_or_make_up_inputs(engine, context, &options));
  time_from_host(context, 1);
  clear_progress();
  int repeats = (int)fmin(ceil(batch_seconds / time_back_to_back(context, 2)), 1000);
  json_set(report, "back_to_back", measure(time_back_to_back, context, repeats, duration / 2));
  json_set(report, "one_at_a_time", measure(time_from_host, context, 1, duration / 2));
  if (is_given(&profile_flag) || is_given(&html_flag) || is_given(&trace_flag)) {
    json_set(report, "profile", profile_context(context));
  }

  const json *inspection = inspect_engine(engine);
  json_set(report, "device", json_get(inspection, "device"));
  json_set(report, "device_description", json_get(inspection, "device_description"));
  json_set(report, "precision", json_get(active_plan(inspection), "precision"));
  close_context(context);
  stoker_engine_release(engine);
  if (is_given(&html_flag)) write_page(path, inspection, report);
  if (is_given(&trace_flag)) write_trace(flag_text(&trace_flag), json_get(report, "profile"));
  return report;
}

// ---- Printing ----

static const char *describe_ratio(double numerator, double denominator, const char *unit) {
  return numerator > 0 && denominator > 0 ? format("%.1f%s", numerator / denominator, unit) : "-";
}

static void print_profile(const json *profile) {
  double total = json_get_number(profile, "seconds"), total_floor = 0;
  table rows = {.alignment = "rrrrrrlll"};
  add_row(&rows, "time, us", "share", "floor, us", "x floor", "GFLOP/s", "GB/s", "kernel", "type", "ONNX nodes");
  JSON_EACH(kernel, json_get(profile, "kernels")) {
    double seconds = json_get_number(kernel, "seconds"), floor = json_get_number(kernel, "floor_seconds");
    total_floor += floor;
    add_row(&rows, format("%.1f", seconds * 1e6), describe_ratio(100 * seconds, total, "%"),
            describe_ratio(floor, 1e-6, ""), describe_ratio(seconds, floor, ""),
            describe_ratio(json_get_number(kernel, "flops"), seconds * 1e9, ""),
            describe_ratio(json_get_number(kernel, "bytes"), seconds * 1e9, ""), json_get_text(kernel, "name"),
            json_get_text(kernel, "precision"), describe_nodes(kernel));
  }
  add_row(&rows, format("%.1f", total * 1e6), "", describe_ratio(total_floor, 1e-6, ""),
          describe_ratio(total, total_floor, ""), "", "", counted(json_get(profile, "kernels")->count, "kernel"), "",
          "");
  putchar('\n');
  print_table(&rows, "");
}

static void add_timing(table *table, const char *title, const json *summary) {
  add_row(table, title, describe_seconds(json_get_number(summary, "median")),
          describe_seconds(json_get_number(summary, "min")), describe_seconds(json_get_number(summary, "p99")),
          describe_ratio(1, json_get_number(summary, "median"), ""));
}

static void print(const json *report) {
  printf("In %s on %s: %s\n", json_get_text(report, "precision"), json_get_text(report, "device"),
         escaped(json_get_text(report, "device_description")));
  print_ports(report);
  table times = {.alignment = "lrrrr"};
  add_row(&times, "latency", "median", "min", "p99", "runs/s");
  add_timing(&times, "back to back", json_get(report, "back_to_back"));
  add_timing(&times, "one at a time", json_get(report, "one_at_a_time"));
  putchar('\n');
  print_table(&times, "");
  if (is_given(&profile_flag)) print_profile(json_get(report, "profile"));
}

const command bench_command = {
    .name = "bench",
    .operand = "MODEL_OR_ENGINE",
    .summary = "Measure the latency of a model or an engine, and where the time goes.",
    .details =
        "Inputs that have no file get made-up values, in the shape that --shape gives or the engine was tuned for.\n"
        "'Back to back' keeps all data on the device. 'One at a time' starts from host memory and waits for each run.",
    .examples =
        "stoker bench model.engine\n"
        "stoker bench model.onnx --precision fp16 --shape input=8x3x224x224 --profile --html profile.html",
    .groups = {&own_flags, &input_flags, &picture_flags, &build_flags},
    .run = bench,
    .print = print,
};
