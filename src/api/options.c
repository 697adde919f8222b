#include "api/options.h"

#include <inttypes.h>
#include <math.h>

#include "calibrate/calibrate.h"
#include "calibrate/histogram.h"

enum { MOST_THREADS = 1024 };

// ---- Checking ----

static void check_precision(stoker_precision precision) {
  if (!precision_name(precision))
    REFUSE("Use one of the values of stoker_precision.", "there is no precision %d", (int)precision);
}

static void check_list(const void *items, size_t count, const char *option) {
  if (count && !items) REFUSE("Point it at the items, or set their count to 0.", "the option `%s` is NULL", option);
}

static void check_error_budget(const stoker_options *given) {
  if (!(given->max_error >= 0 && isfinite(given->max_error)))
    REFUSE("Give a positive number, such as 0.01.", "the largest error allowed is %g", given->max_error);
  if (given->max_error > 0 && !has_samples(given))
    REFUSE("Give samples too (--calibrate, `calibration`).", "an error budget needs samples to be measured on");
  if (given->max_error > 0 && given->weights == STOKER_WEIGHTS_COMPACT)
    REFUSE("Meet the budget first, and then build that engine with compact weights: it keeps the choice of nodes.",
           "an error budget is met with the model's own weights, so it does not go with compact ones");
  if (given->max_error > 0 && given->cache_plans)
    REFUSE("Leave out `cache_plans`, and save the engine to keep it.",
           "plans cannot be cached with `max_error`, since each build measures its own against the samples");
  if (given->max_error > 0 && given->targets)
    REFUSE("Build on the GPU first, and then build that engine for other targets: it keeps the choice of nodes.",
           "an error budget is met by running the engine, so it does not go with `targets`");
}

static void check_calibration(const stoker_options *given) {
  check_list(given->calibration, given->calibration_count, "calibration");
  check_list(given->calibration_cache, given->calibration_cache_size, "calibration_cache");
  check_list(given->clips, given->clip_count, "clips");
  parse_clip_method(given->calibration_method);
  if (given->calibration_method && !has_samples(given))
    REFUSE("Give samples too (--calibrate, `calibration`).", "a calibration method needs samples to work on");
}

static stoker_options resize_options(const stoker_options *given) {
  if (given->size < offsetof(stoker_options, next_sample) || given->size > LARGEST_SIZED_STRUCT)
    REFUSE("Start from STOKER_OPTIONS_INIT.", "the options' `size` is %zu, not %zu", given->size, sizeof *given);
  stoker_options whole = STOKER_OPTIONS_INIT;
  if (!read_sized_struct(&whole, sizeof whole, given))
    REFUSE("Upgrade the Stoker library.", "an option is set that Stoker " STOKER_VERSION " does not have");
  return whole;
}

stoker_options options_or_defaults(const stoker_options *users) {
  if (!users) return (stoker_options)STOKER_OPTIONS_INIT;
  const stoker_options whole = resize_options(users), *given = &whole;
  check_precision(given->precision);
  if (given->effort < -1 || given->effort > MOST_EFFORT)
    REFUSE("Use an effort from 0 to 3.", "the effort is %d", given->effort);
  if (given->threads < 0 || given->threads > MOST_THREADS)
    REFUSE("Use from 1 to 1024 threads, or 0 for all processors.", "the number of threads is %d", given->threads);
  if (given->workspace_limit < -1)
    REFUSE("Give a number of bytes, or -1 for no limit.", "the workspace limit is %" PRId64, given->workspace_limit);
  if (given->disabled_passes) check_pass_names(given->disabled_passes);
  check_list(given->shapes, given->shape_count, "shapes");
  check_list(given->io_types, given->io_type_count, "io_types");
  check_list(given->node_precisions, given->node_precision_count, "node_precisions");
  check_list(given->metadata, given->metadata_count, "metadata");
  check_list(given->plugins, given->plugin_count, "plugins");
  check_list(given->plugin_libraries, given->plugin_library_count, "plugin_libraries");
  if ((unsigned)given->weights > STOKER_WEIGHTS_NONE)
    REFUSE("Use one of the values of stoker_weights.", "the option `weights` is %d", (int)given->weights);
  check_calibration(given);
  check_error_budget(given);
  return *given;
}

// ---- What engines keep ----

const char *first_kept_option(const stoker_options *options) {
  if (options->precision) return "precision";
  if (options->effort != -1) return "effort";
  if (options->shape_count) return "shapes";
  if (options->io_type_count) return "io_types";
  if (options->workspace_limit != -1) return "workspace_limit";
  if (options->node_precision_count) return "node_precisions";
  if (options->disabled_passes) return "disabled_passes";
  if (has_samples(options)) return "calibration";
  if (options->calibration_cache) return "calibration_cache";
  if (options->clip_count) return "clips";
  if (options->weights) return "weights";
  return options->metadata_count ? "metadata" : NULL;
}

static const char *copy_name(arena *arena, const char *name, const char *option) {
  if (!name) REFUSE("Fill in every field of each item.", "an item of the option `%s` has NULL for text", option);
  return arena_text(arena, name);
}

static shape_hint copy_hint(arena *arena, const stoker_shape_hint *given) {
  static const char hint[] = "Give one shape, or three of one rank with 0 <= min <= opt <= max in every dimension.";
  shape_hint copy = {.name = copy_name(arena, given->name, "shapes")};
  if (given->rank < 0 || given->rank > MAX_RANK || (given->rank && !given->opt))
    REFUSE(hint, "the shape given for '%s' is missing or has a rank of %d", copy.name, given->rank);
  copy.min.rank = copy.opt.rank = copy.max.rank = given->rank;
  for (int axis = 0; axis < given->rank; axis++) {
    const int64_t opt = copy.opt.extents[axis] = given->opt[axis];
    const int64_t min = copy.min.extents[axis] = given->min ? given->min[axis] : opt;
    const int64_t max = copy.max.extents[axis] = given->max ? given->max[axis] : opt;
    if (!is_valid_extent(min, opt, max))
      REFUSE(hint, "dimension %d of the shape given for '%s' has min %" PRId64 ", opt %" PRId64 " and max %" PRId64,
             axis, copy.name, min, opt, max);
  }
  return copy;
}

static void keep_hints(arena *arena, settings *into, const stoker_options *options) {
  memset(&into->hints, 0, sizeof into->hints);
  for (size_t i = 0; i < options->shape_count; i++) {
    const shape_hint copy = copy_hint(arena, &options->shapes[i]);
    EACH (earlier, into->hints)
      if (!strcmp(earlier.name, copy.name))
        REFUSE("Give each input's shape once.", "two shapes are given for '%s'", copy.name);
    PUSH(arena, into->hints, copy);
  }
}

static void keep_io_types(arena *arena, settings *into, const stoker_options *options) {
  memset(&into->io_types, 0, sizeof into->io_types);
  for (size_t i = 0; i < options->io_type_count; i++) {
    const stoker_io_type copy = {copy_name(arena, options->io_types[i].name, "io_types"), options->io_types[i].type};
    if (!stoker_type_size(copy.type))
      REFUSE("Use one of the values of stoker_type.", "the io type for '%s' is no type", copy.name);
    EACH (earlier, into->io_types)
      if (!strcmp(earlier.name, copy.name))
        REFUSE("Give each io type once.", "two io types are given for '%s'", copy.name);
    PUSH(arena, into->io_types, copy);
  }
}

static void keep_node_precisions(arena *arena, settings *into, const stoker_options *options) {
  memset(&into->node_precisions, 0, sizeof into->node_precisions);
  for (size_t i = 0; i < options->node_precision_count; i++) {
    const stoker_node_precision rule = options->node_precisions[i];
    check_precision(rule.precision);
    PUSH(arena, into->node_precisions,
         (stoker_node_precision){copy_name(arena, rule.pattern, "node_precisions"), rule.precision});
  }
}

void keep_options(arena *arena, settings *into, const stoker_options *options) {
  into->slow_layers = (name_list){0}, into->least_coded_size = 0;  // each build times them anew
  if (options->precision) into->precision = options->precision;
  if (options->weights) into->weights = options->weights;
  if (options->effort != -1) into->effort = options->effort;
  if (options->workspace_limit != -1) into->workspace_limit = options->workspace_limit;
  if (options->disabled_passes) into->disabled_passes = arena_text(arena, options->disabled_passes);
  if (options->shape_count) keep_hints(arena, into, options);
  if (options->io_type_count) keep_io_types(arena, into, options);
  if (options->node_precision_count) keep_node_precisions(arena, into, options);
  for (size_t i = 0; i < options->metadata_count; i++)
    into->metadata = with_property(arena, into->metadata, copy_name(arena, options->metadata[i].key, "metadata"),
                                   copy_name(arena, options->metadata[i].value, "metadata"));
}
