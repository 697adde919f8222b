// The report on this machine. A warning is something that Stoker can do without; an error is something broken.
#include <inttypes.h>

#include "base/boundary.h"
#include "base/cache.h"
#include "cpu/cpu.h"
#include "cuda/cuda.h"
#include "engine/engine.h"

typedef enum status { STATUS_OK, STATUS_WARNING, STATUS_ERROR } status;

typedef struct findings {
  arena *arena;
  json_writer report;
  bool broken;
} findings;

static void add_check(findings *to, const char *name, status status, const char *detail, const char *remedy) {
  static const char *const labels[] = {"ok", "warning", "error"};
  json_begin_object(&to->report, NULL);
  json_write_string(&to->report, "name", name);
  json_write_string(&to->report, "status", labels[status]);
  json_write_string(&to->report, "detail", detail);
  json_write_string(&to->report, "remedy", status == STATUS_OK ? NULL : remedy);
  json_end_object(&to->report);
  to->broken |= status == STATUS_ERROR;
}

// ---- The self-test ----

// y = Relu(MatMul(x, x)) for a float [2,2], as ONNX writes it.
#define MATRIX_PORT(name) "\x13\x0a\x01" name "\x12\x0e\x0a\x0c\x08\x01\x12\x08\x0a\x02\x08\x02\x0a\x02\x08\x02"
static const char test_model[] =
    "\x08\x08\x42\x02\x10\x11\x3a\x4b"
    "\x0a\x11\x0a\x01x\x0a\x01x\x12\x01p\x22\x06MatMul"
    "\x0a\x0c\x0a\x01p\x12\x01y\x22\x04Relu"
    "\x5a" MATRIX_PORT("x") "\x62" MATRIX_PORT("y");

static stoker_error *build_save_load_run(const char *device_name, float *x, float *y) {
  stoker_options options = STOKER_OPTIONS_INIT;
  options.device = device_name;
  const stoker_tensor input = {.data = x, .type = STOKER_FLOAT32, .rank = 2, .shape = (int64_t[]){2, 2}};
  stoker_engine *built = NULL, *loaded = NULL;
  stoker_bytes *file = NULL;
  stoker_context *context = NULL;
  stoker_error *error = stoker_build_from_memory(test_model, sizeof test_model - 1, &options, &built);
  if (!error) error = stoker_engine_serialize(built, &file);
  if (!error) error = stoker_load_from_memory(stoker_bytes_data(file), stoker_bytes_size(file), &options, &loaded);
  if (!error) error = stoker_context_create(loaded, &context);
  if (!error) error = stoker_context_set_input(context, "x", &input);
  if (!error) error = stoker_context_run(context);
  if (!error) error = stoker_context_read_output(context, "y", 0, y, 4 * sizeof *y);
  stoker_context_release(context);
  stoker_bytes_release(file);
  stoker_engine_release(loaded);
  stoker_engine_release(built);
  return error;
}

static void self_test(findings *to, const char *device_name) {
  const char *name = format(to->arena, "self-test on %s", device_name);
  float x[] = {1, -2, 3, 4}, y[4] = {0};
  stoker_error *error = build_save_load_run(device_name, x, y);
  arena_adopt_error(to->arena, error);
  if (error)
    add_check(to, name, STATUS_ERROR, stoker_error_message(error), stoker_error_hint(error));
  else if (y[0] != 0 || y[1] != 0 || y[2] != 15 || y[3] != 10)
    add_check(to, name, STATUS_ERROR, "a small model gave a wrong result",
              "Please report this, with all of this report.");
  else
    add_check(to, name, STATUS_OK, "a small model was built, saved, loaded and run", NULL);
}

// ---- The machine ----

static void check_cpu(findings *to) {
  arena *scratch = arena_create(to->arena);
  const device *cpu = cpu_backend.open(scratch, 0, 0);
  add_check(to, "cpu", STATUS_OK, cpu->description, NULL);
  arena_destroy(scratch);
}

static void check_cache(findings *to) {
  static const char remedy[] =
      "Set STOKER_CACHE_DIR to a folder that can be written. Without a cache, builds and loads only take longer.";
  const char *folder = cache_folder(to->arena);
  if (!folder) {
    add_check(to, "cache", STATUS_WARNING, cache_limit() ? "there is no home folder" : "STOKER_CACHE_MB is 0", remedy);
  } else if (!cache_write("probe", NULL, 0)) {
    add_check(to, "cache", STATUS_WARNING, format(to->arena, "%s cannot be written", folder), remedy);
  } else {
    const os_file_list entries = cache_entries(to->arena);
    int64_t bytes = 0;
    EACH (entry, entries) bytes += entry.size;
    add_check(
        to, "cache", STATUS_OK,
        format(to->arena, "%s holds %" PRId64 " of at most %" PRId64 " MiB", folder, bytes >> 20, cache_limit() >> 20),
        NULL);
  }
}

static const char *cuda_version(arena *arena, int version) {
  return format(arena, "CUDA %d.%d", version / 1000, version % 1000 / 10);
}

static void check_cuda(findings *to) {
  arena *arena = to->arena;
  cuda_diagnosis found = {0};
  cuda_diagnose(arena, &found);
  if (found.driver_problem)
    add_check(to, "driver", STATUS_WARNING, found.driver_problem, found.driver_remedy);
  else
    add_check(to, "driver", STATUS_OK, cuda_version(arena, found.driver_version), NULL);
  if (found.nvrtc_problem)
    add_check(to, "nvrtc", STATUS_WARNING, found.nvrtc_problem, found.nvrtc_remedy);
  else
    add_check(to, "nvrtc", STATUS_OK,
              format(arena, "%s, from %s", cuda_version(arena, found.nvrtc_version), found.nvrtc_path), NULL);

  for (int i = 0; i < found.gpus.count; i++) {
    const cuda_gpu *gpu = &found.gpus.items[i];
    const char *name = format(arena, "cuda:%d", i);
    add_check(to, name, gpu->supported ? STATUS_OK : STATUS_WARNING,
              format(arena, "%s; sm_%d, %d multiprocessors, %" PRId64 " MiB", gpu->name, gpu->architecture,
                     gpu->multiprocessors, gpu->memory_bytes >> 20),
              "Stoker needs sm_75 (Turing) or later. Use another GPU, or the CPU.");
    if (gpu->supported && !found.driver_problem && !found.nvrtc_problem) self_test(to, name);
  }
}

static stoker_bytes *diagnose(arena *own) {
  findings all = {.arena = own, .report = json_in_arena(own)};
  json_begin_object(&all.report, NULL);
  json_write_string(&all.report, "version", STOKER_VERSION);
  json_write_string(&all.report, "build", build_id);
  json_begin_array(&all.report, "checks");
  check_cpu(&all);
  self_test(&all, "cpu");
  check_cuda(&all);
  check_cache(&all);
  json_end_array(&all.report);
  json_write_bool(&all.report, "ok", !all.broken);
  json_end_object(&all.report);
  return bytes_from_json(&all.report);
}

stoker_error *stoker_diagnose(stoker_bytes **report) {
  REQUIRE_RESULT(report);
  RETURN_CAUGHT_IN_NEW_ARENA(own, *report = diagnose(own));
}
