#include "stoker/model.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/process.h"
#include "common/session.h"
#include "stoker/calibration.h"
#include "stoker/command.h"

static flag device = {.name = "device",
                      .placeholder = "DEVICE",
                      .help = "auto, cpu, cuda or cuda:N. Default: $STOKER_DEVICE, or else auto."};
static flag target = {.name = "target",
                      .placeholder = "LIST",
                      .help = "Plans to build with no GPU needed, such as sm_75,sm_90,cpu.",
                      .repeats = true};
static flag precision = {.name = "precision",
                         .placeholder = "P",
                         .help =
                             "The lowest that may be used: fp32, tf32, fp16, bf16, int8 or fp8.\n"
                             "Default: fp32 on the CPU, tf32 on GPUs that have it."};
static flag node_precision = {.name = "node-precision",
                              .placeholder = "NODES=P",
                              .help = "An exception for nodes by name, in which * is any text.",
                              .repeats = true};
static flag calibrate = {.name = "calibrate",
                         .placeholder = "DIR",
                         .help = "Samples (pictures, .npy or .npz), for int8, fp8 and a safe fp16."};
static flag calibration_method = {.name = "calibration-method",
                                  .placeholder = "M",
                                  .help = "Where 8-bit codes end: minmax (default), entropy or percentile[:P]."};
static flag calibration_cache = {
    .name = "calibration-cache", .placeholder = "FILE", .help = "Take 8-bit scales from one of TensorRT's caches."};
static flag max_error = {
    .name = "max-error", .placeholder = "E", .help = "Raise nodes to fp32 until the samples' outputs are this close."};
static flag shape_flag = {.name = "shape",
                          .placeholder = "NAME=SHAPE",
                          .help = "Tune an input for 1x3x224x224, or for MIN:OPT:MAX. Others still run.",
                          .repeats = true};
static flag io_type = {.name = "io-type",
                       .placeholder = "NAME=TYPE",
                       .help = "Give an input or output another type, such as float16.",
                       .repeats = true};
static flag effort = {
    .name = "effort", .placeholder = "0..3", .help = "0 picks kernels by heuristics; 1 to 3 time ever more of them."};
static flag threads = {.name = "threads", .placeholder = "N", .help = "CPU threads. Default: all that are allowed."};
static flag workspace = {.name = "workspace", .placeholder = "SIZE", .help = "Limit a kernel's scratch, as in 256M."};
static flag timing_cache = {
    .name = "timing-cache", .placeholder = "FILE", .help = "Kernel timings to reuse; updated by the build."};
static flag plugin = {.name = "plugin", .placeholder = "LIB", .help = "Load a library of operators.", .repeats = true};
static flag metadata = {
    .name = "metadata", .placeholder = "KEY=TEXT", .help = "Keep a note in the engine.", .repeats = true};
static flag disable_pass = {.name = "disable-pass",
                            .placeholder = "LIST",
                            .help = "Skip optimisations, to hunt for a wrong result.",
                            .repeats = true};
static flag weights = {.name = "weights",
                       .placeholder = "HOW",
                       .help = "What the engine holds of them: exact (default), compact or none."};
static flag weights_from = {
    .name = "weights-from", .placeholder = "MODEL", .help = "Take the weights from this model instead of the engine."};
static flag forbid_compiling = {.name = "forbid-compiling", .help = "Fail if an engine has no plan that fits."};

const flag_group build_flags =
    FLAG_GROUP("Building and loading", &device, &target, &precision, &node_precision, &calibrate, &calibration_method,
               &calibration_cache, &max_error, &shape_flag, &io_type, &effort, &threads, &workspace, &timing_cache,
               &plugin, &metadata, &disable_pass, &weights, &weights_from, &forbid_compiling);
const flag_group loading_flags = FLAG_GROUP("Loading", &device, &threads, &timing_cache, &plugin, &forbid_compiling);

static named_text parse_assignment(const flag *flag, const char *text) {
  named_text parts = split_name(text, '=');
  if (!parts.name || !*parts.name) reject_value(flag, text, flag->placeholder);
  return parts;
}

static stoker_shape_hint parse_hint(const char *text) {
  named_text parts = parse_assignment(&shape_flag, text);
  strings bounds = split(parts.text, ":");
  if (bounds.count != 1 && bounds.count != 3) reject_value(&shape_flag, text, "one shape, or three as MIN:OPT:MAX");
  shape opt = parse_shape(&shape_flag, bounds.items[bounds.count / 2]);
  if (bounds.count == 1) return (stoker_shape_hint){parts.name, opt.rank, .opt = opt.dims};
  shape min = parse_shape(&shape_flag, bounds.items[0]), max = parse_shape(&shape_flag, bounds.items[2]);
  if (min.rank != opt.rank || max.rank != opt.rank) reject_value(&shape_flag, text, "three shapes of the same rank");
  return (stoker_shape_hint){parts.name, opt.rank, min.dims, opt.dims, max.dims};
}

static stoker_io_type parse_io_type(const char *text) {
  named_text parts = parse_assignment(&io_type, text);
  return (stoker_io_type){parts.name, parse_type(&io_type, parts.text)};
}

static stoker_node_precision parse_node_precision(const char *text) {
  named_text parts = parse_assignment(&node_precision, text);
  return (stoker_node_precision){parts.name, parse_precision(&node_precision, parts.text)};
}

static stoker_property parse_property(const char *text) {
  const char *equals = strchr(text, '=');
  if (!equals || equals == text) reject_value(&metadata, text, metadata.placeholder);
  return (stoker_property){format("%.*s", (int)(equals - text), text), equals + 1};
}

static stoker_weights parse_weights(const char *text) {
  static const char *const names[] = {"exact", "compact", "none"};
  for (size_t i = 0; i < COUNT_OF(names); i++)
    if (!strcmp(text, names[i])) return (stoker_weights)(STOKER_WEIGHTS_EXACT + i);
  reject_value(&weights, text, "exact, compact or none");
}

static const char *comma_list(const flag *flag) { return is_given(flag) ? join(flag->given, ",") : NULL; }

#define PARSE_EACH(list, list_count, flag, parse)                                             \
  do {                                                                                        \
    __typeof__(parse("")) *parsed = allocate((flag).given.count, sizeof *parsed);             \
    for (size_t i = 0; i < (flag).given.count; i++) parsed[i] = parse((flag).given.items[i]); \
    (list) = parsed;                                                                          \
    (list_count) = (flag).given.count;                                                        \
  } while (0)

static stoker_model *weights_model;
static void release_weights_model(void) { stoker_model_release(weights_model); }

stoker_model *open_weights(const char *path) {
  check(stoker_model_open(path, &weights_model));
  atexit(release_weights_model);
  protect_file(path);
  for (size_t i = 0; stoker_model_file(weights_model, i); i++) protect_file(stoker_model_file(weights_model, i));
  return weights_model;
}

stoker_options read_build_options(const char *path) {
  stoker_options options = interactive_options(!is_quiet());
  options.device = flag_text(&device);
  options.targets = comma_list(&target);
  if (is_given(&precision)) options.precision = parse_precision(&precision, flag_text(&precision));
  options.effort = (int)flag_integer(&effort, 0, 3, options.effort);
  options.threads = (int)flag_integer(&threads, 0, INT_MAX, options.threads);
  if (is_given(&workspace)) options.workspace_limit = parse_bytes(&workspace, flag_text(&workspace), 1);
  options.timing_cache = flag_text(&timing_cache);
  if (options.timing_cache) claim_destination(options.timing_cache);
  if (is_given(&weights)) options.weights = parse_weights(flag_text(&weights));
  if (is_given(&weights_from)) options.weights_from = open_weights(flag_text(&weights_from));
  for (size_t i = 0; i < plugin.given.count; i++) protect_file(plugin.given.items[i]);
  options.plugin_libraries = plugin.given.items;
  options.plugin_library_count = plugin.given.count;
  options.disabled_passes = comma_list(&disable_pass);
  options.forbid_compiling = is_given(&forbid_compiling);
  PARSE_EACH(options.shapes, options.shape_count, shape_flag, parse_hint);
  PARSE_EACH(options.io_types, options.io_type_count, io_type, parse_io_type);
  PARSE_EACH(options.node_precisions, options.node_precision_count, node_precision, parse_node_precision);
  PARSE_EACH(options.metadata, options.metadata_count, metadata, parse_property);
  options.max_error = flag_number(&max_error, 0, 0);
  if (is_given(&max_error) && options.max_error == 0) reject_value(&max_error, flag_text(&max_error), "more than 0");
  if (is_given(&max_error) && !is_given(&calibrate)) fail_usage("Add --calibrate DIR.", "--max-error needs samples");
  options.calibration_method = flag_text(&calibration_method);
  if (is_given(&calibration_method) && !is_given(&calibrate))
    fail_usage("Add --calibrate DIR.", "--calibration-method needs samples");
  if (is_given(&calibrate)) read_samples(flag_text(&calibrate), path, &options);
  if (is_given(&calibration_cache)) {
    const file_contents cache = read_file(flag_text(&calibration_cache));
    options.calibration_cache = cache.data;
    options.calibration_cache_size = cache.size;
  }
  return options;
}

stoker_engine *open_engine(const char *path, const stoker_options *options) {
  protect_file(path);
  stoker_engine *engine;
  check(stoker_open(path, options, &engine));
  clear_progress();
  protect_source_files(engine);
  return engine;
}

stoker_engine *open_engine_as_built(const char *path, stoker_options options) {
  if (options.shape_count && is_engine_file(path)) options.shape_count = 0;
  return open_engine(path, &options);
}

// By its magic, or by the JSON header that may come before that.
bool is_engine_file(const char *path) {
  const file_contents start = read_signature(path);
  return file_starts_with(start, "\x89STK") || (start.size > 4 && !start.data[3] && start.data[4] == '{');
}
