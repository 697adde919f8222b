#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/process.h"
#include "common/session.h"
#include "common/system.h"
#include "trtexec/trtexec.h"

static flag onnx = {.name = "onnx", .placeholder = "FILE", .help = "The model to build."};
static flag load_engine = {.name = "loadEngine", .placeholder = "FILE", .help = "A Stoker engine to load instead."};
static flag save_engine = {.name = "saveEngine", .placeholder = "FILE", .help = "Where to save the engine."};
static flag device = {.name = "device", .placeholder = "N", .help = "Which GPU. Default: $STOKER_DEVICE, or any."};
static flag refit = {.name = "refit", .help = "With --loadEngine, take the weights from --onnx."};
static flag time_refit = {.name = "timeRefit", .help = "The same."};
static flag time_load = {.name = "timeDeserialize", .help = "Print the time of loading, as always."};
const flag_group model_flags =
    FLAG_GROUP("Model", &onnx, &load_engine, &save_engine, &device, &refit, &time_refit, &time_load);

static flag fp16 = {.name = "fp16", .help = "Allow FP16."};
static flag bf16 = {.name = "bf16", .help = "Allow BF16."};
static flag int8 = {.name = "int8", .help = "Allow INT8."};
static flag fp8 = {.name = "fp8", .help = "Allow FP8."};
static flag best = {.name = "best", .help = "Allow FP16 and, with --calib, INT8."};
static flag calib = {
    .name = "calib", .placeholder = "FILE", .help = "A calibration cache, for --int8, --fp8 or --best."};
static flag no_tf32 = {.name = "noTF32", .help = "Keep FP32 exact."};
static flag strongly_typed = {.name = "stronglyTyped", .help = "Keep the model's own types, as by default."};
static flag constraints = {
    .name = "precisionConstraints", .placeholder = "MODE", .help = "obey or prefer: heed --layerPrecisions."};
static flag layer_precisions = {
    .name = "layerPrecisions", .placeholder = "NODE:fp32,...", .help = "Exceptions, by ONNX node.", .repeats = true};
static flag input_formats = {.name = "inputIOFormats", .placeholder = "fp16:chw,...", .help = "One, or one an input."};
static flag output_formats = {.name = "outputIOFormats", .placeholder = "fp16:chw,...", .help = "Likewise."};
static flag pools = {
    .name = "memPoolSize", .placeholder = "workspace:N", .help = "A kernel's scratch, in MiB or K, M, G."};
static flag workspace = {.name = "workspace", .placeholder = "N", .help = "The same."};
static flag level = {
    .name = "builderOptimizationLevel", .placeholder = "0..5", .help = "How hard to tune. Default: 3."};
static flag timing_cache = {.name = "timingCacheFile", .placeholder = "FILE", .help = "Kernel timings to reuse."};
static flag mark_debug = {
    .name = "markDebug", .placeholder = "NAME,...", .help = "Make these tensors outputs too.", .repeats = true};
static flag strip_weights = {.name = "stripWeights", .help = "Save the engine without its weights."};
static flag strip_all_weights = {.name = "stripAllWeights", .help = "The same."};
static flag weightless = {.name = "weightless", .help = "The same."};
const flag_group building_flags =
    FLAG_GROUP("Building", &fp16, &bf16, &int8, &fp8, &best, &calib, &no_tf32, &strongly_typed, &constraints,
               &layer_precisions, &input_formats, &output_formats, &pools, &workspace, &level, &timing_cache,
               &mark_debug, &strip_weights, &strip_all_weights, &weightless);

// ---- Inputs and outputs ----

static void read_shape_hints(const stoker_model *model, stoker_options *options) {
  stoker_shape_hint *hints = NULL;
  for (size_t i = 0; i < stoker_model_input_count(model); i++) {
    const stoker_shape_hint hint = shape_hint(stoker_model_input(model, i)->name);
    if (hint.rank >= 0) APPEND(hints, options->shape_count, hint);
  }
  options->shapes = hints;
}

static void add_output(strings *outputs, const char *name) {
  for (size_t i = 0; i < outputs->count; i++)
    if (!strcmp(outputs->items[i], name)) return;
  APPEND(outputs->items, outputs->count, format("%s", name));
}

static void mark_debug_tensors(stoker_model *model) {
  strings outputs = {0}, marked = split(join(mark_debug.given, ","), ",");
  for (size_t i = 0; i < stoker_model_output_count(model); i++)
    add_output(&outputs, stoker_model_output(model, i)->name);
  for (size_t i = 0; i < marked.count; i++) add_output(&outputs, marked.items[i]);
  check(stoker_model_set_outputs(model, outputs.items, outputs.count));
}

// ---- Types ----

static stoker_precision read_precision(void) {
  const bool in_integers = is_given(&int8) || (is_given(&best) && is_given(&calib));
  stoker_precision lowest = is_given(&fp8)                       ? STOKER_PRECISION_FP8
                            : in_integers                        ? STOKER_PRECISION_INT8
                            : is_given(&fp16) || is_given(&best) ? STOKER_PRECISION_FP16
                            : is_given(&bf16)                    ? STOKER_PRECISION_BF16
                                                                 : STOKER_PRECISION_DEFAULT;
  if (lowest && is_given(&strongly_typed)) {
    fail_usage("Leave out one of the two.", "--stronglyTyped goes with no flag that lowers the precision");
  }
  return !lowest && is_given(&no_tf32) ? STOKER_PRECISION_FP32 : lowest;
}

static void read_calibration_cache(stoker_options *options) {
  if (options->precision < STOKER_PRECISION_INT8) {
    warn("--calib has no effect without --int8, --fp8 or --best");
    return;
  }
  const file_contents cache = read_file(flag_text(&calib));
  options->calibration_cache = cache.data;
  options->calibration_cache_size = cache.size;
}

static void read_layer_precisions(stoker_options *options) {
  static const char *const modes[] = {"none", "obey", "prefer"};
  named_list list = parse_named_list(&layer_precisions);
  if (!is_given(&constraints) || !parse_choice(&constraints, flag_text(&constraints), modes, COUNT_OF(modes))) {
    if (list.count) warn("--layerPrecisions has no effect without --precisionConstraints=obey or prefer");
    return;
  }
  // The last match wins in the library and an exact name in trtexec, so patterns go first.
  stoker_node_precision *rules = NULL;
  for (int exact = 0; exact <= 1; exact++) {
    for (size_t i = 0; i < list.count; i++) {
      if ((strchr(list.items[i].name, '*') == NULL) != exact) continue;
      APPEND(rules, options->node_precision_count,
             (stoker_node_precision){list.items[i].name, parse_precision(&layer_precisions, list.items[i].text)});
    }
  }
  options->node_precisions = rules;
}

static void read_io_formats(const flag *flag, const stoker_model *model, size_t port_count,
                            const stoker_port *(*port_at)(const stoker_model *, size_t), stoker_options *options) {
  named_list list = parse_named_list(flag);
  if (list.count > 1 && list.count != port_count)
    reject_value(flag, flag_text(flag), format("1 format, or %zu", port_count));
  stoker_io_type *types = (stoker_io_type *)options->io_types;
  for (size_t i = 0; list.count && i < port_count; i++) {
    named_text item = list.items[i % list.count];
    strings layouts = split(item.text, "+");
    bool allows_linear = false;
    for (size_t k = 0; k < layouts.count; k++) allows_linear |= !strcmp(layouts.items[k], "chw");
    if (!allows_linear) {
      fail(STOKER_UNSUPPORTED, "Use chw.", "--%s asks for the layout %s, and Stoker keeps the model's", flag->name,
           item.text);
    }
    const stoker_port *port = port_at(model, i);
    const stoker_type type = parse_type(flag, item.name);
    if (type == STOKER_INT8 && is_wide_float_type(port->type)) {
      fail(STOKER_UNSUPPORTED, "Use fp16 or fp32, or quantize it in the model.",
           "--%s asks for '%s' as scaled INT8, and no scale is known for it", flag->name, escaped(port->name));
    }
    APPEND(types, options->io_type_count, (stoker_io_type){format("%s", port->name), type});
  }
  options->io_types = types;
}

// ---- The engine ----

static int64_t read_workspace_limit(void) {
  enum { MEBIBYTE = 1 << 20 };
  int64_t limit = is_given(&workspace) ? parse_bytes(&workspace, flag_text(&workspace), MEBIBYTE) : -1;
  named_list list = parse_named_list(&pools);
  for (size_t i = 0; i < list.count; i++) {
    if (!strcmp(list.items[i].name, "workspace")) {
      limit = parse_bytes(&pools, list.items[i].text, MEBIBYTE);
    } else {
      warn("Stoker has no memory pool '%s'; its size is ignored", list.items[i].name);
    }
  }
  return limit;
}

static stoker_engine *build_engine(stoker_options options, const char *tensorrt_library) {
  static const int effort_of_level[] = {0, 1, 1, -1, 2, 3};
  options.precision = read_precision();
  const int chosen_level = (int)flag_integer(&level, 0, 5, 3);
  options.effort = effort_of_level[chosen_level];
  if (is_given(&strip_weights) || is_given(&strip_all_weights) || is_given(&weightless))
    options.weights = STOKER_WEIGHTS_NONE;
  options.workspace_limit = read_workspace_limit();
  options.timing_cache = flag_text(&timing_cache);
  read_layer_precisions(&options);
  if (is_given(&calib)) read_calibration_cache(&options);

  stoker_model *model;
  check(stoker_model_open(flag_text(&onnx), &model));
  read_io_formats(&input_formats, model, stoker_model_input_count(model), stoker_model_input, &options);
  read_io_formats(&output_formats, model, stoker_model_output_count(model), stoker_model_output, &options);
  if (is_given(&mark_debug)) mark_debug_tensors(model);
  read_shape_hints(model, &options);
  stoker_engine *engine;
  if (tensorrt_library) {
    if (is_given(&mark_debug))
      fail_usage("Add the outputs to the model.", "--markDebug does not go with '%s'", tensorrt_library);
    if (is_given(&timing_cache)) warn("--timingCacheFile has no effect with '%s'", tensorrt_library);
    engine = build_with_tensorrt_plugins(flag_text(&onnx), &options, chosen_level);
  } else {
    check(stoker_build_from_model(model, &options, &engine));
  }
  stoker_model_release(model);
  return engine;
}

static stoker_engine *load(stoker_options options, const char *tensorrt_library) {
  for (flag *const *each = building_flags.flags; *each; each++) {
    if (is_given(*each)) warn("--%s has no effect on an engine that is loaded", (*each)->name);
  }
  stoker_model *weights = NULL;
  if (is_given(&onnx) && (is_given(&refit) || is_given(&time_refit)))
    check(stoker_model_open(flag_text(&onnx), &weights));
  options.weights_from = weights;
  if (tensorrt_library) return load_with_tensorrt_plugins(flag_text(&load_engine), &options);
  stoker_engine *engine;
  check(stoker_load(flag_text(&load_engine), &options, &engine));
  stoker_model_release(weights);
  return engine;
}

stoker_engine *obtain_engine(void) {
  bool builds = is_given(&onnx);
  if (!builds && !is_given(&load_engine)) fail_usage("Give --onnx=FILE or --loadEngine=FILE.", "there is no model");
  if (builds) protect_file(flag_text(&onnx));
  if (is_given(&calib)) protect_file(flag_text(&calib));
  if (is_given(&save_engine)) check_writable(flag_text(&save_engine));
  if (is_given(&load_engine)) protect_file(flag_text(&load_engine));
  builds &= !is_given(&load_engine);

  stoker_options options = interactive_options(true);
  const char *usual_device = getenv("STOKER_DEVICE");
  int gpu = (int)flag_integer(&device, 0, INT_MAX, -1);
  if (gpu >= 0 && !(usual_device && !strcmp(usual_device, "cpu"))) options.device = format("cuda:%d", gpu);
  const char *tensorrt_library = load_plugin_libraries(&options);
  if (tensorrt_library && gpu > 0)
    fail_usage("Choose the GPU with CUDA_VISIBLE_DEVICES.", "--device does not go with '%s'", tensorrt_library);

  double began = seconds_now();
  stoker_engine *engine = builds ? build_engine(options, tensorrt_library) : load(options, tensorrt_library);
  protect_source_files(engine);
  note("Engine %s in %g sec.", builds ? "built" : "deserialized", seconds_now() - began);
  check_shape_names(engine);
  if (!strcmp(stoker_engine_device(engine), "cpu"))
    warn("The engine runs on the CPU, so the GPU times below are the CPU's.");
  if (is_given(&save_engine)) check(stoker_engine_save(engine, flag_text(&save_engine)));
  return engine;
}
