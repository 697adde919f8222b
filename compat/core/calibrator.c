// A program's calibrator, as Stoker's samples.
#include <stdlib.h>

#include "build.h"

// By CalibrationAlgoType: Stoker's method, and the word in the first line of a cache.
static const char *const algorithms[][2] = {{"percentile", "LegacyCalibration"},
                                            {"entropy", "EntropyCalibration"},
                                            {"entropy", "EntropyCalibration2"},
                                            {"minmax", "MinMaxCalibration"}};

typedef struct feed {
  const trt_build *build;
  arena *batch;  // what the current sample holds
  int gpu;       // -1 if the batches are in host memory
  const char *failure;
} feed;

// The calibration profile, or else the first.
static const stoker_trt_range *range_of(const trt_build *build, const trt_tensor *input, bool of_values) {
  const stoker_trt_range *own = trt_find_range(build, input, -1, of_values);
  return own ? own : trt_find_range(build, input, 0, of_values);
}

static trt_dims batch_shape(const trt_build *build, trt_tensor *input) {
  const stoker_trt_range *range = range_of(build, input, false);
  const int64_t batch = build->config.calibrator->batch_size;
  trt_dims shape = range ? range->bounds[1] : trt_tensor_shape(input);
  if (build->network->implicit_batch)
    return trt_insert_axis(shape, 0, trt_property(&input->object, "broadcast_across_batch").integer ? 1 : batch);
  if (shape.rank > 0 && shape.d[0] < 0) shape.d[0] = batch;
  if (trt_volume(&shape) < 0)
    REFUSE("Give it a shape in a profile, and pass that to set_calibration_profile.",
           "the calibrator's batches for '%s' have no known shape: it is %s", input->object.name,
           trt_show(&shape).text);
  return shape;
}

static stoker_tensor on_host(arena *arena, stoker_tensor like, stoker_type from, const void *elements) {
  const int64_t count = size_product(like.shape, like.rank);
  void *converted = arena_allocate(arena, (size_t)count + 1, stoker_type_size(like.type));
  for (int64_t i = 0; i < count; i++)
    scalar_store(like.type, converted, i, scalar_cast(from, like.type, scalar_load(from, elements, i)));
  return (stoker_tensor){.data = converted, like.type, like.rank, like.shape};
}

static stoker_tensor read_input(const feed *from, const trt_port *port, void *address) {
  const trt_build *build = from->build;
  const trt_dims *shape = arena_copy(from->batch, (trt_dims[]){batch_shape(build, port->tensor)}, sizeof *shape);
  const stoker_type wanted = trt_is_converted(port->tensor) && port->tensor->declared.type == STOKER_INT8
                                 ? STOKER_FLOAT32
                                 : trt_port_type(port);
  const stoker_tensor tensor = {address,          wanted, shape->rank,
                                shape->d,         NULL,   from->gpu < 0 ? STOKER_MEMORY_HOST : STOKER_MEMORY_CUDA,
                                MAX(from->gpu, 0)};
  const stoker_trt_range *values = range_of(build, port->tensor, true);
  if (values && values->bounds[1].rank == trt_volume(shape))
    return on_host(from->batch, tensor, STOKER_INT64, values->bounds[1].d);
  if (!address)
    REFUSE("Return one for each name that it is given.", "get_batch gave no address for '%s'",
           port->tensor->object.name);
  const int generation = build->network->generation;
  const bool narrow = !trt_find_setting(&port->tensor->object, "dtype") &&
                      (generation ? trt_is_old(generation) : build->config.from_old_call);
  const stoker_type given = trt_to_type(trt_from_type(wanted, narrow));
  if (given == wanted) return tensor;
  const size_t size = (size_t)trt_volume(shape) * stoker_type_size(given);
  void *copy = from->gpu < 0 ? address : arena_bytes(from->batch, size);
  if (from->gpu >= 0) trt_download(copy, address, size, NULL);
  return on_host(from->batch, tensor, given, copy);
}

static const stoker_sample *read_sample(feed *from) {
  const trt_build *build = from->build;
  const int count = build->network->inputs.count;
  arena_destroy(from->batch);
  from->batch = NULL;
  arena *arena = from->batch = arena_create(build->arena);
  const char **names = NEW_ARRAY(arena, const char *, count + 1);
  void **addresses = NEW_ARRAY(arena, void *, count + 1);
  for (int i = 0; i < count; i++) names[i] = build->network->inputs.items[i]->object.name;
  bool found = false;
  const char *complaint =
      build->config.calibrator->next_batch(build->config.calibrator->user, names, count, addresses, &found);
  if (complaint) REFUSE("Have it give the address of each input's batch, and nothing after the last.", "%s", complaint);
  if (!found) return NULL;
  stoker_tensor *tensors = NEW_ARRAY(arena, stoker_tensor, count + 1);
  stoker_sample_input *inputs = NEW_ARRAY(arena, stoker_sample_input, count + 1);
  for (int i = 0; i < count; i++) {
    tensors[i] = read_input(from, &build->ports.items[i], addresses[i]);
    inputs[i] = (stoker_sample_input){build->ports.items[i].value, &tensors[i], 1};
  }
  return arena_copy(arena, &(stoker_sample){inputs, (size_t)count}, sizeof(stoker_sample));
}

static const char *next_sample(void *user, const stoker_sample **sample) {
  feed *from = user;
  stoker_error *error, *second;
  CATCH(error, *sample = read_sample(from));
  if (!error) return NULL;
  from->failure = "there is not enough memory";
  CATCH(second,
        from->failure = format(from->build->arena, "%s. %s", stoker_error_message(error), stoker_error_hint(error)));
  stoker_error_release(second);
  stoker_error_release(error);
  return from->failure;
}

// As in TensorRT, no batch is asked for if there is a cache.
void trt_use_calibrator(const trt_build *build, stoker_options *options) {
  const stoker_trt_calibrator *calibrator = build->config.calibrator;
  if (calibrator->algorithm < 0 || calibrator->algorithm >= COUNT_OF(algorithms))
    REFUSE("Use one of CalibrationAlgoType's values.", "the calibrator has no known algorithm");
  options->calibration_cache = calibrator->cache_size ? calibrator->cache : NULL;
  options->calibration_cache_size = calibrator->cache_size;
  if (calibrator->cache_size) return;
  EACH (input, build->network->inputs) batch_shape(build, input);
  const char *device = options->device ? options->device : os_environment("STOKER_DEVICE"),
             *number = device ? strchr(device, ':') : NULL;
  const int gpu = !trt_is_gpu(device) ? -1 : number ? (int)strtol(number + 1, NULL, 10) : 0;
  if (gpu < 0)
    trt_warn(build->engine->logger,
             "Stoker builds this engine for the CPU, so the calibrator must give host pointers.");
  const int64_t billionths = (int64_t)(MAX(0, MIN(calibrator->quantile, 1)) * 1e11 + 0.5);
  options->calibration_method = calibrator->algorithm ? algorithms[calibrator->algorithm][0]
                                                      : format(build->arena, "percentile:%" PRId64 ".%09" PRId64,
                                                               billionths / 1000000000, billionths % 1000000000);
  options->next_sample = next_sample;
  options->sample_user = arena_copy(build->arena, &(feed){.build = build, .gpu = gpu}, sizeof(feed));
}

span trt_write_calibration(const trt_build *build, const stoker_engine *built) {
  const stoker_trt_calibrator *calibrator = build->config.calibrator;
  if (calibrator->cache_size) return (span){0};
  stoker_bytes *bytes;
  trt_check(stoker_engine_calibration_cache(built, algorithms[calibrator->algorithm][1], &bytes));
  const span cache = trt_adopt_bytes(build->arena, bytes);
  calibrator->write_cache(calibrator->user, cache.data, cache.size);
  return cache;
}
