#include "build.h"

#include <stdio.h>

#include "base/hash.h"
#include "base/input.h"
#include "plugin.h"

// ---- Profiles ----

static const trt_tensor *find_input(const trt_build *build, const char *name) {
  text known = {.arena = build->arena};
  EACH (input, build->network->inputs) {
    if (trt_same(input->object.name, name)) return input;
    text_add(&known, "%s'%s'", known.length ? ", " : "", input->object.name);
  }
  REFUSE("Use one of those names.", "a profile names '%s', but the inputs are %s", name, text_get(&known));
}

// A bound that is missing is opt, or else the one that was given.
static void complete_range(const trt_build *build, stoker_trt_range *range) {
  find_input(build, range->name);
  trt_dims *bounds = range->bounds;
  const trt_dims given = bounds[bounds[1].rank >= 0 ? 1 : bounds[0].rank >= 0 ? 0 : 2];
  bool valid = true;
  for (int i = 0; i < 3; i++) {
    if (bounds[i].rank < 0) bounds[i] = given;
    valid &= bounds[i].rank == given.rank;
  }
  for (int axis = 0; valid && axis < given.rank; axis++)
    valid = (range->of_values || bounds[0].d[axis] >= 0) && bounds[0].d[axis] <= bounds[1].d[axis] &&
            bounds[1].d[axis] <= bounds[2].d[axis];
  if (!valid)
    REFUSE("Give them one rank, and 0 <= kMIN <= kOPT <= kMAX.", "a profile gives '%s' the bounds %s, %s and %s",
           range->name, trt_show(&bounds[0]).text, trt_show(&bounds[1]).text, trt_show(&bounds[2]).text);
}

const stoker_trt_range *trt_find_range(const trt_build *build, const trt_tensor *input, int profile, bool of_values) {
  for (const stoker_trt_range *range = build->config.ranges; range < build->config.ranges + build->config.range_count;
       range++)
    if (range->profile == profile && range->of_values == of_values && trt_same(range->name, input->object.name))
      return range;
  return NULL;
}

// An input gets one hint, which spans all profiles and is tuned for the first. False if it has none.
static bool span_profiles(const trt_build *build, trt_tensor *input, trt_dims *whole) {
  const bool batched =
      build->network->implicit_batch && !trt_property(&input->object, "broadcast_across_batch").integer;
  for (int i = 0; batched && i < 3; i++)
    whole[i] = trt_insert_axis(trt_tensor_shape(input), 0, i ? build->config.max_batch_size : 1);
  bool found = batched;
  for (int profile = 0; !build->network->implicit_batch && profile < build->config.profile_count; profile++) {
    const stoker_trt_range *range = trt_find_range(build, input, profile, false);
    if (!range) continue;
    if (!found) memcpy(whole, range->bounds, sizeof range->bounds);
    found = true;
    if (range->bounds[1].rank != whole[1].rank)
      REFUSE("Give it the network's rank in each.", "the profiles give '%s' different ranks", range->name);
    for (int axis = 0; axis < whole[1].rank; axis++) {
      whole[0].d[axis] = MIN(whole[0].d[axis], range->bounds[0].d[axis]);
      whole[2].d[axis] = MAX(whole[2].d[axis], range->bounds[2].d[axis]);
    }
  }
  return found;
}

// ---- Options ----

stoker_type trt_port_type(const trt_port *port) {
  const stoker_trt_value *type = trt_find_setting(&port->tensor->object, "dtype");
  if (port->is_scaled) return STOKER_INT8;
  const stoker_type own = trt_tensor_type(port->tensor);
  return type && !(type->integer == TRT_INT8 && type_is_float(own)) ? trt_to_type(type->integer) : own;
}

static void set_ports(const trt_build *build, stoker_options *options) {
  VEC(stoker_shape_hint) hints = {0};
  VEC(stoker_io_type) types = {0};
  for (int i = 0; i < build->ports.count; i++) {
    const trt_port *port = &build->ports.items[i];
    if (trt_find_setting(&port->tensor->object, "dtype"))
      PUSH(build->arena, types, (stoker_io_type){port->value, trt_port_type(port)});
    trt_dims *bounds = NEW_ARRAY(build->arena, trt_dims, 3);
    if (i >= build->network->inputs.count || !span_profiles(build, port->tensor, bounds)) continue;
    if (port->format && bounds[1].rank != trt_tensor_shape(port->tensor).rank + build->network->implicit_batch)
      REFUSE("Give it the network's rank.", "a profile gives '%s' another rank", port->tensor->object.name);
    for (int k = 0; k < 3; k++) bounds[k] = trt_stored_shape(port->format, bounds[k]);
    PUSH(build->arena, hints, (stoker_shape_hint){port->value, bounds[1].rank, bounds[0].d, bounds[1].d, bounds[2].d});
  }
  options->shapes = hints.items;
  options->shape_count = (size_t)hints.count;
  options->io_types = types.items;
  options->io_type_count = (size_t)types.count;
}

// A node stores its results in its own precision, so an output type stands for one.
static stoker_precision layer_precision(const trt_build *build, const trt_layer *layer) {
  static const stoker_precision precisions[TRT_FP4 + 1] = {[TRT_FLOAT] = STOKER_PRECISION_FP32,
                                                           STOKER_PRECISION_FP16,
                                                           STOKER_PRECISION_INT8,
                                                           [TRT_FP8] = STOKER_PRECISION_FP8,
                                                           STOKER_PRECISION_BF16};
  const stoker_trt_value *type = trt_find_setting(&layer->object, "precision");
  if (!type) type = trt_find_setting(&layer->object, "output_type.0");
  const bool obeyed = trt_has_flag(build, FLAG_OBEY_PRECISION) || trt_has_flag(build, FLAG_PREFER_PRECISION) ||
                      trt_has_flag(build, FLAG_STRICT_TYPES);
  return type && (obeyed || type->integer == TRT_FLOAT) ? precisions[type->integer] : STOKER_PRECISION_DEFAULT;
}

static void set_precisions(const trt_build *build, stoker_options *options) {
  VEC(stoker_node_precision) pins = {0};
  EACH (layer, build->network->layers) {
    const stoker_precision precision = layer_precision(build, layer);
    const char *name =
        build->lowered ? table_get(&build->lowered->node_names, &layer, sizeof(void *)) : layer->object.name;
    if (!precision || !name) continue;
    PUSH(build->arena, pins, (stoker_node_precision){format(build->arena, "?%s", name), precision});
    if (layer->node && !layer->changed) {
      if (*layer->node->domain)
        PUSH(build->arena, pins, (stoker_node_precision){format(build->arena, "?%s/*", name), precision});
      continue;
    }
    PUSH(build->arena, pins, (stoker_node_precision){format(build->arena, "?%s#*", name), precision});
    PUSH(build->arena, pins, (stoker_node_precision){format(build->arena, "?%s/#", name), precision});
  }
  options->node_precisions = pins.items;
  options->node_precision_count = (size_t)pins.count;
  const bool may_narrow = !build->network->strongly_typed;
  options->precision = may_narrow && trt_has_flag(build, FLAG_INT8)   ? STOKER_PRECISION_INT8
                       : may_narrow && trt_has_flag(build, FLAG_FP8)  ? STOKER_PRECISION_FP8
                       : may_narrow && trt_has_flag(build, FLAG_FP16) ? STOKER_PRECISION_FP16
                       : may_narrow && trt_has_flag(build, FLAG_BF16) ? STOKER_PRECISION_BF16
                       : trt_has_flag(build, FLAG_TF32)               ? STOKER_PRECISION_DEFAULT
                                                                      : STOKER_PRECISION_FP32;
}

// TensorRT's ranges are symmetric.
static void set_clips(const trt_build *build, stoker_options *options) {
  VEC(stoker_clip) clips = {0};
  EACH (tensor, build->network->tensors) {
    const stoker_trt_value *range = trt_find_setting(&tensor->object, "dynamic_range");
    const char *name =
        build->lowered ? table_get(&build->lowered->main.values, &tensor, sizeof(void *)) : tensor->onnx_name;
    const double largest = range ? MAX(-range->reals[0], range->reals[1]) : 0;
    if (range && name) PUSH(build->arena, clips, (stoker_clip){name, -largest, largest});
  }
  options->clips = clips.items;
  options->clip_count = (size_t)clips.count;
}

// The variable serves programs that are not to be edited, and those older than the setting.
static int choose_effort(const trt_build *build) {
  static const int efforts[] = {0, 1, 1, -1, 2, 3};  // by optimization level
  const char *forced = os_environment("STOKER_TENSORRT_LEVEL");
  if (forced && (*forced < '0' || *forced > '5' || forced[1]))
    REFUSE("Set it to a level from 0 to 5, or leave it unset.", "STOKER_TENSORRT_LEVEL is '%s'", forced);
  return efforts[forced ? *forced - '0' : MAX(0, MIN(build->config.level, 5))];
}

static stoker_options make_options(const trt_build *build) {
  stoker_options options = trt_engine_options(build->engine);
  options.effort = choose_effort(build);
  options.workspace_limit = build->config.workspace_limit;
  set_ports(build, &options);
  set_precisions(build, &options);
  set_clips(build, &options);
  options.metadata =
      arena_copy(build->arena, &(stoker_property){NOTES_KEY, trt_write_notes(build)}, sizeof *options.metadata);
  options.metadata_count = 1;
  return options;
}

// ---- The model ----

static bool has_converted_port(const trt_network *network) {
  EACH (tensor, network->tensors)
    if ((tensor->is_input || tensor->is_output) && trt_is_converted(tensor)) return true;
  return false;
}

static void make_model(trt_build *build, bool plain_ports) {
  trt_network *network = build->network;
  bool as_parsed = !network->edited && !has_converted_port(network);
  EACH (tensor, network->tensors) as_parsed &= !trt_property(&tensor->object, "debug").integer;
  build->ports.count = 0;
  if (as_parsed) {
    EACH (tensor, network->inputs) PUSH(build->arena, build->ports, (trt_port){.tensor = tensor, tensor->onnx_name});
    EACH (tensor, network->outputs) PUSH(build->arena, build->ports, (trt_port){.tensor = tensor, tensor->onnx_name});
    build->model = network->model;
    return;
  }
  build->lowered = trt_translation_create(build->arena, network, &build->config, false, build->engine->plugins);
  build->lowered->plain_ports = plain_ports;
  trt_lower_network(build->lowered);
  EACH (port, build->lowered->ports) PUSH(build->arena, build->ports, port);
  trt_check(stoker_model_from_graph(build->lowered->main.graph, &build->model));
  trt_adopt_model(build->arena, build->model);
}

static trt_build *begin_build(arena *scratch, trt_engine *engine, trt_network *network,
                              const stoker_trt_config *config) {
  const stoker_error *earlier = network->parse_failure;
  if (earlier)
    fail(stoker_error_code(earlier), stoker_error_hint(earlier), "the network is incomplete: %s",
         stoker_error_message(earlier));
  if (!network->layers.count && !network->inputs.count)
    REFUSE("Parse an ONNX model into it, or add layers, before building.", "the network is empty");
  if (!network->outputs.count) REFUSE("Call mark_output.", "the network has no outputs");
  if (config->max_batch_size > 1 && trt_may_mean_implicit(network))
    REFUSE(IMPLICIT_BATCH_HINT, "max_batch_size is %d, but the network has an explicit batch", config->max_batch_size);
  if (config->capability)
    fail(STOKER_UNSUPPORTED, "Leave the engine's capability at STANDARD.",
         "Stoker builds no engines for the safety runtime or a DLA");
  table names = {.arena = scratch};
  EACH (tensor, network->tensors) {
    void **other = tensor->is_output || tensor->is_input ? table_at_name(&names, tensor->object.name) : NULL;
    if (other && *other && (tensor->is_output || ((trt_tensor *)*other)->is_output))
      REFUSE("Give each input and output its own name.", "two are called '%s'", tensor->object.name);
    if (other) *other = tensor;
  }
  trt_build *build = NEW(scratch, trt_build);
  *build = (trt_build){.arena = scratch, network, *config, engine};
  build->config.max_batch_size = MAX(config->max_batch_size, 1);
  stoker_trt_range *ranges = NEW_ARRAY(scratch, stoker_trt_range, config->range_count + 1);
  for (int i = 0; i < config->range_count; i++) {
    ranges[i] = config->ranges[i];
    complete_range(build, &ranges[i]);
  }
  build->config.ranges = ranges;
  engine->plugins = trt_plugin_operators(engine->arena, network, &engine->allocator);
  return build;
}

static void check(arena *scratch, trt_network *network, const stoker_trt_config *config) {
  trt_build *build = begin_build(scratch, trt_engine_create(scratch, network->generation, (stoker_trt_logger){0}, NULL),
                                 network, config);
  make_model(build, false);
  const stoker_options options = make_options(build);
  trt_check(stoker_model_check(build->model, &options));
}

stoker_error *stoker_trt_check(trt_object *network, const stoker_trt_config *config) {
  RETURN_CAUGHT_IN_SCRATCH(scratch, check(scratch, network->network, config));
}

// ---- Progress ----

// The engine keeps the log, so this outlives the build.
typedef struct progress {
  stoker_trt_logger logger;
  stoker_trt_monitor monitor;
  char phase[64];
  int64_t total, reported;
} progress;

static const char whole_build[] = "Building engine";

static void forward_log(void *user, stoker_severity severity, const char *message) {
  const progress *state = user;
  state->logger.log(state->logger.user, severity, message);
}

static void end_phase(progress *state) {
  if (*state->phase) state->monitor.finish(state->monitor.user, state->phase);
  *state->phase = 0;
}

// Each step is reported once and in order, which Stoker's own calls need not be.
static bool report_step(void *user, const char *phase, int64_t done, int64_t total) {
  progress *state = user;
  const stoker_trt_monitor *monitor = &state->monitor;
  total = MAX(1, MIN(total, INT32_MAX));
  if (strncmp(phase, state->phase, sizeof state->phase - 1) != 0 || total != state->total) {
    end_phase(state);
    snprintf(state->phase, sizeof state->phase, "%s", phase);
    monitor->start(monitor->user, state->phase, whole_build, (int32_t)total);
    state->total = total;
    state->reported = 0;
  }
  bool go_on = true;
  while (go_on && state->reported <= MIN(done, total - 1))
    go_on = monitor->step(monitor->user, state->phase, (int32_t)state->reported++);
  return go_on;
}

static stoker_engine *compile(const trt_build *build, stoker_options options) {
  const stoker_trt_monitor *monitor = build->config.monitor;
  progress *state = NULL;
  if (monitor) {
    options.user = state =
        arena_copy(build->engine->arena, &(progress){.logger = build->engine->logger, *monitor}, sizeof *state);
    options.log = options.log ? forward_log : NULL;
    options.progress = report_step;
    monitor->start(monitor->user, whole_build, NULL, 1);
  }
  stoker_engine *built;
  stoker_error *error = stoker_build_from_model(build->model, &options, &built);
  if (monitor) {
    end_phase(state);
    if (!error) monitor->step(monitor->user, whole_build, 0);
    monitor->finish(monitor->user, whole_build);
  }
  trt_check(error);
  return built;
}

// ---- The build ----

static void remove_file(void *path) { os_remove_file(path); }

// Stoker keeps timings in a file, and TensorRT's programs in memory.
static const char *lend_timings(const trt_build *build) {
  const char *folder = os_environment("TMPDIR") ? os_environment("TMPDIR") : os_environment("TEMP");
  const double now = os_seconds();
  const char *path = format(build->arena, "%s/stoker-timings-%016" PRIx64, folder ? folder : "/tmp",
                            hash_bytes((uintptr_t)build, &now, sizeof now));
  os_write_file(path, &(span){build->config.timings, build->config.timings_size}, 1);
  arena_defer(build->arena, remove_file, (void *)path);
  return path;
}

static void warn_of_unused(const trt_build *build) {
  const stoker_trt_logger logger = build->engine->logger;
  if (build->config.asks_for_dla)
    trt_warn(logger, "Stoker does not use a DLA; the engine runs on the GPU. Leave the device type at GPU.");
  if (build->config.has_algorithm_selector)
    trt_warn(
        logger,
        "Stoker has no tactics, so it does not call the algorithm selector. A timing cache makes builds repeatable.");
  if (trt_has_flag(build, FLAG_WEIGHT_STREAMING))
    trt_warn(logger, "Stoker does not stream weights; the engine holds them all.");
}

static void build_engine(arena *scratch, trt_engine *engine, trt_network *network, const stoker_trt_config *config) {
  trt_build *build = begin_build(scratch, engine, network, config);
  warn_of_unused(build);
  const bool calibrates = config->calibrator && trt_has_flag(build, FLAG_INT8);
  span cache = {0};
  // A calibrator's batches are plain tensors, whatever the ports hold.
  if (calibrates && !config->calibrator->cache_size && has_converted_port(network)) {
    make_model(build, true);
    stoker_options options = make_options(build);
    options.effort = 0;
    trt_use_calibrator(build, &options);
    cache = trt_write_calibration(build, trt_adopt_engine(scratch, compile(build, options)));
  }
  make_model(build, false);
  stoker_options options = make_options(build);
  options.calibration_cache = cache.data;
  options.calibration_cache_size = cache.size;
  if (calibrates && !cache.data) trt_use_calibrator(build, &options);
  if (config->timings) options.timing_cache = lend_timings(build);
  trt_engine_fill(engine, compile(build, options));
  if (calibrates && !cache.data) trt_write_calibration(build, engine->is.engine);
  if (!config->timings) return;
  const span timings = read_file(scratch, options.timing_cache);
  engine->is.timings = arena_string(engine->arena, timings.size ? timings.data : "", timings.size);
}

static stoker_trt_engine *build_in(arena *own, trt_network *network, const stoker_trt_config *config,
                                   stoker_trt_logger logger, const stoker_allocator *allocator) {
  trt_engine *engine = trt_engine_create(own, network->generation, logger, allocator);
  IN_SCRATCH(scratch, build_engine(scratch, engine, network, config));
  return &engine->is;
}

stoker_error *stoker_trt_build(trt_object *network, const stoker_trt_config *config, stoker_trt_logger logger,
                               const stoker_allocator *allocator, stoker_trt_engine **engine) {
  RETURN_CAUGHT_IN_NEW_ARENA(own, *engine = build_in(own, network->network, config, logger, allocator));
}
