#include <limits.h>
#include <math.h>
#include <string.h>

#include "common/process.h"
#include "common/samples.h"
#include "common/session.h"
#include "common/system.h"
#include "trtexec/trtexec.h"

static flag warm_up = {.name = "warmUp", .placeholder = "MS", .help = "Run this long first. Default: 200."};
static flag duration = {
    .name = "duration", .placeholder = "SECONDS", .help = "Measure at least this long. Default: 3."};
static flag iterations = {.name = "iterations", .placeholder = "N", .help = "And at least N runs. Default: 10."};
static flag average_runs = {.name = "avgRuns", .placeholder = "N", .help = "Runs to a line of averages. Default: 10."};
static flag percentiles = {.name = "percentile", .placeholder = "P,...", .help = "Default: 90,95,99."};
static flag no_transfers = {.name = "noDataTransfers", .help = "Keep inputs and outputs on the device."};
static flag idle_time = {.name = "idleTime", .placeholder = "MS", .help = "Pause between runs."};
const flag_group timing_flags =
    FLAG_GROUP("Timing", &warm_up, &duration, &iterations, &average_runs, &percentiles, &no_transfers, &idle_time);

enum { ENQUEUE, H2D, COMPUTE, D2H, LATENCY, PHASES };
enum { MOST_AVERAGE_LINES = 100 };

typedef struct run_times {
  double ms[PHASES];
} run_times;

static double warm_up_seconds, least_seconds, idle_seconds;
static size_t least_runs, runs_per_line;
static samples percents;

void read_timing_flags(void) {
  warm_up_seconds = flag_number(&warm_up, 0, 200) / 1e3;
  least_seconds = flag_number(&duration, 0, 3);
  idle_seconds = (double)flag_integer(&idle_time, 0, INT_MAX, 0) / 1e3;
  least_runs = (size_t)flag_integer(&iterations, 0, INT_MAX, 10);
  runs_per_line = (size_t)flag_integer(&average_runs, 1, INT_MAX, 10);
  strings pieces = split(is_given(&percentiles) ? flag_text(&percentiles) : "90,95,99", ",");
  for (size_t i = 0; i < pieces.count; i++) {
    double percent = parse_number(&percentiles, pieces.items[i]);
    if (percent < 0 || percent > 100) reject_value(&percentiles, pieces.items[i], "a number from 0 to 100");
    APPEND(percents.values, percents.count, percent);
  }
}

typedef struct subject {
  const stoker_engine *engine;
  stoker_context *context;
  array *host_outputs;  // with no data where an output is not one tensor
} subject;

static array *fetch_outputs(const stoker_engine *engine, stoker_context *context) {
  array *outputs = NEW_ARRAY(array, stoker_engine_output_count(engine));
  for (size_t i = 0; i < stoker_engine_output_count(engine); i++) {
    const stoker_port *port = stoker_engine_output(engine, i);
    if (port->kind == STOKER_TENSOR && !port->optional) outputs[i] = fetch_output(context, port->name, 0);
  }
  return outputs;
}

static void download_outputs(subject subject) {
  for (size_t i = 0; i < stoker_engine_output_count(subject.engine); i++) {
    array output = subject.host_outputs[i];
    const char *name = stoker_engine_output(subject.engine, i)->name;
    if (output.data) check(stoker_context_read_output(subject.context, name, 0, output.data, array_bytes(output)));
  }
}

// On a GPU the device's own clock gives the compute time, and the upload is what a run from host memory adds to it.
static run_times time_one_run(subject subject) {
  double compute, began = seconds_now();
  if (!strcmp(stoker_engine_device(subject.engine), "cpu")) {
    check(stoker_context_run(subject.context));
    double ms = (seconds_now() - began) * 1e3;
    return (run_times){{[ENQUEUE] = ms, [COMPUTE] = ms, [LATENCY] = ms}};
  }
  check(stoker_context_enqueue(subject.context, NULL));
  double queued = seconds_now();
  check(stoker_context_wait(subject.context));
  double finished = seconds_now();
  download_outputs(subject);
  double downloaded = seconds_now();
  check(stoker_context_time(subject.context, 1, &compute));
  run_times times = {{[ENQUEUE] = (queued - began) * 1e3, [COMPUTE] = compute * 1e3}};
  if (!is_given(&no_transfers)) {
    times.ms[H2D] = fmax(finished - began - compute, 0) * 1e3;
    times.ms[D2H] = (downloaded - finished) * 1e3;
  }
  times.ms[LATENCY] = times.ms[H2D] + times.ms[COMPUTE] + times.ms[D2H];
  return times;
}

static double mean_of(samples all, size_t first, size_t count) {
  return sum_of((samples){all.values + first, count}) / (double)count;
}

static void print_averages(const samples *phases) {
  size_t n = runs_per_line;
  note("=== Trace details ===");
  for (size_t first = 0; first + n <= phases->count && first / n < MOST_AVERAGE_LINES; first += n) {
    note("Average on %zu runs - GPU latency: %g ms - Host latency: %g ms (enqueue %g ms)", n,
         mean_of(phases[COMPUTE], first, n), mean_of(phases[LATENCY], first, n), mean_of(phases[ENQUEUE], first, n));
  }
}

static void print_statistics(const char *title, samples times) {
  times = sorted_samples(times);
  const char *line = format("%s: min = %g ms, max = %g ms, mean = %g ms, median = %g ms", title, percentile(times, 0),
                            percentile(times, 100), mean_of(times, 0, times.count), percentile(times, 50));
  for (size_t i = 0; i < percents.count; i++) {
    line = format("%s, percentile(%g%%) = %g ms", line, percents.values[i], percentile(times, percents.values[i]));
  }
  note("%s", line);
}

static void print_summary(const samples *phases) {
  double seconds = sum_of(phases[LATENCY]) / 1e3;
  note("=== Performance summary ===");
  note("Throughput: %g qps", (double)phases->count / seconds);
  print_statistics("Latency", phases[LATENCY]);
  print_statistics("Enqueue Time", phases[ENQUEUE]);
  print_statistics("H2D Latency", phases[H2D]);
  print_statistics("GPU Compute Time", phases[COMPUTE]);
  print_statistics("D2H Latency", phases[D2H]);
  note("Total Host Walltime: %g s", seconds);
  note("Total GPU Compute Time: %g s", sum_of(phases[COMPUTE]) / 1e3);
}

static json *describe_runs(const samples *phases) {
  static const char *const keys[PHASES][3] = {[ENQUEUE] = {"startEnqMs", "endEnqMs"},
                                              [H2D] = {"startH2dMs", "endH2dMs", "h2dMs"},
                                              [COMPUTE] = {"startComputeMs", "endComputeMs", "computeMs"},
                                              [D2H] = {"startD2hMs", "endD2hMs", "d2hMs"}};
  json *runs = json_array();
  double now = 0;
  for (size_t i = 0; i < phases->count; i++) {
    json *run = json_append(runs, json_object());
    for (int phase = ENQUEUE; phase <= D2H; phase++) {
      double ms = phases[phase].values[i];
      json_set(run, keys[phase][0], json_number(now));
      json_set(run, keys[phase][1], json_number(now + ms));
      if (phase == ENQUEUE) continue;  // it overlaps the others
      json_set(run, keys[phase][2], json_number(ms));
      now += ms;
    }
    json_set(run, "latencyMs", json_number(phases[LATENCY].values[i]));
  }
  return runs;
}

void time_runs(const stoker_engine *engine, stoker_context *context, json **records) {
  check(stoker_context_run(context));
  subject subject = {engine, context, fetch_outputs(engine, context)};
  double deadline = seconds_now() + warm_up_seconds;
  while (seconds_now() < deadline) time_one_run(subject);

  samples phases[PHASES] = {0};
  deadline = seconds_now() + least_seconds;
  do {
    run_times times = time_one_run(subject);
    for (int phase = 0; phase < PHASES; phase++) APPEND(phases[phase].values, phases[phase].count, times.ms[phase]);
    if (idle_seconds > 0) sleep_for(idle_seconds);
  } while (phases->count < least_runs || seconds_now() < deadline);
  print_averages(phases);
  print_summary(phases);
  if (records) *records = describe_runs(phases);
}
