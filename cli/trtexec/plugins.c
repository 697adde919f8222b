// Libraries of plugins. TensorRT's kind is known only to the library's TensorRT interface, so a model that may need one
// is built and loaded through that.
#include <stoker_tensorrt/core.h>

#include "common/files.h"
#include "common/process.h"
#include "trtexec/trtexec.h"

#define LIBRARY(text, about) (&(flag){.name = (text), .placeholder = "LIB", .help = (about), .repeats = true})
const flag_group plugin_flags =
    FLAG_GROUP("Plugins", LIBRARY("plugins", "A library of Stoker's or TensorRT's kind of plugins."),
               LIBRARY("staticPlugins", "The same."), LIBRARY("dynamicPlugins", "The same."));

enum { GENERATION = 10 };
enum { FLAG_FP16 = 0, FLAG_INT8 = 1, FLAG_TF32 = 6, FLAG_FP8 = 15, FLAG_BF16 = 17 };  // BuilderFlag's numbers

static stoker_trt_engine *wrapper;  // owns the engine, if that came through the TensorRT interface

void release_engine(stoker_engine *engine) {
  if (wrapper) {
    stoker_trt_engine_release(wrapper);
  } else {
    stoker_engine_release(engine);
  }
}

const char *load_plugin_libraries(stoker_options *options) {
  const char **own = NULL, *foreign = NULL;
  for (flag *const *each = plugin_flags.flags; *each; each++) {
    for (size_t i = 0; i < (*each)->given.count; i++) {
      const char *path = (*each)->given.items[i];
      void *library;
      protect_file(path);
      check(stoker_trt_load_library(path, &library));
      if (stoker_trt_library_symbol(library, "stoker_plugins")) {
        APPEND(own, options->plugin_library_count, path);
      } else {
        foreign = path;
      }
    }
  }
  options->plugin_libraries = own;
  return foreign;
}

static void require_plain(const stoker_options *options) {
  const char *conflict = options->plugin_library_count   ? "a library of Stoker's plugins"
                         : options->node_precision_count ? "--layerPrecisions"
                         : options->io_type_count        ? "--inputIOFormats or --outputIOFormats"
                         : options->weights              ? "--stripWeights"
                         : options->weights_from         ? "--refit"
                                                         : NULL;
  if (conflict)
    fail(STOKER_UNSUPPORTED, "Use the TensorRT interface in C++ or Python.",
         "a library of TensorRT's plugins does not go with %s here", conflict);
}

static stoker_trt_range range_from_hint(const stoker_shape_hint *hint) {
  if (hint->rank > STOKER_TRT_MAX_RANK)
    fail_usage("Give the model's rank.", "'%s' has too many axes", escaped(hint->name));
  stoker_trt_range range = {.name = hint->name};
  const int64_t *bounds[] = {hint->min, hint->opt, hint->max};
  for (size_t i = 0; i < COUNT_OF(bounds); i++) {
    range.bounds[i].rank = hint->rank;
    for (int axis = 0; axis < hint->rank; axis++) range.bounds[i].d[axis] = bounds[i][axis];
  }
  return range;
}

static uint32_t builder_flags(stoker_precision precision) {
  switch (precision) {
    case STOKER_PRECISION_FP32: return 0;
    case STOKER_PRECISION_FP16: return 1U << FLAG_FP16;
    case STOKER_PRECISION_BF16: return 1U << FLAG_BF16;
    case STOKER_PRECISION_INT8: return 1U << FLAG_INT8;
    case STOKER_PRECISION_FP8: return 1U << FLAG_FP8;
    default: return 1U << FLAG_TF32;
  }
}

stoker_engine *build_with_tensorrt_plugins(const char *path, const stoker_options *options, int level) {
  require_plain(options);
  stoker_trt_range *ranges = NEW_ARRAY(stoker_trt_range, options->shape_count);
  for (size_t i = 0; i < options->shape_count; i++) ranges[i] = range_from_hint(&options->shapes[i]);
  const stoker_trt_calibrator cache = {.cache = options->calibration_cache,
                                       .cache_size = options->calibration_cache_size};
  const stoker_trt_config config = {.flags = builder_flags(options->precision),
                                    .level = level,
                                    .profile_count = options->shape_count > 0,
                                    .range_count = (int32_t)options->shape_count,
                                    .ranges = ranges,
                                    .workspace_limit = options->workspace_limit,
                                    .calibrator = cache.cache_size ? &cache : NULL};
  stoker_trt_object *network;
  int32_t parser_code;
  check(stoker_trt_network_create(0, GENERATION, &network));
  check(stoker_trt_parse(network, NULL, 0, path, &parser_code));
  check(stoker_trt_build(network, &config, (stoker_trt_logger){options->log, options->user}, NULL, &wrapper));
  stoker_trt_network_release(network);
  return wrapper->engine;
}

stoker_engine *load_with_tensorrt_plugins(const char *path, const stoker_options *options) {
  require_plain(options);
  const file_contents file = read_file(path);
  check(stoker_trt_load(file.data, file.size, GENERATION, (stoker_trt_logger){options->log, options->user}, NULL,
                        &wrapper));
  return wrapper->engine;
}
