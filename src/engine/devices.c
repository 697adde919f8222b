#include "engine/devices.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/boundary.h"
#include "cpu/cpu.h"
#include "cuda/cuda.h"
#include "format/targets.h"

static device *open_gpu(arena *arena, int index, int threads) {
  int count;
  stoker_error *error = cuda_count_devices(&count);
  if (error) fail_with(error);
  if (index >= count)
    fail(STOKER_DEVICE_ERROR,
         "GPUs are numbered from 0; `stoker doctor` lists them. CUDA_VISIBLE_DEVICES can hide some.",
         "there is no GPU cuda:%d: found %d", index, count);
  return cuda_backend.open(arena, index, threads);
}

static device *open_best(arena *arena, int threads, const reporter *reporter) {
  device *gpu = NULL;
  stoker_error *error;
  CATCH(error, gpu = open_gpu(arena, 0, threads));
  if (!error) {
    report(reporter, STOKER_LOG_INFO, "device auto: using %s (%s)", gpu->name, gpu->description);
    return gpu;
  }
  if (stoker_error_code(error) == STOKER_OUT_OF_MEMORY) fail_with(error);
  report(reporter, STOKER_LOG_INFO, "device auto: using the cpu, since %s", stoker_error_message(error));
  stoker_error_release(error);
  return cpu_backend.open(arena, 0, threads);
}

device *open_device(arena *arena, const stoker_options *options, const reporter *reporter) {
  const char *name = options->device ? options->device : os_environment("STOKER_DEVICE");
  if (!name || !strcmp(name, "auto")) return open_best(arena, options->threads, reporter);
  if (!strcmp(name, "cpu")) return cpu_backend.open(arena, 0, options->threads);
  if (!strcmp(name, "cuda")) return open_gpu(arena, 0, options->threads);

  char *end = NULL;
  const long index = !strncmp(name, "cuda:", 5) && isdigit((unsigned char)name[5]) ? strtol(name + 5, &end, 10) : -1;
  if (index < 0 || index > INT16_MAX || *end)
    REFUSE("Use auto, cpu, cuda or cuda:N.", "%s '%s' names no device",
           options->device ? "the device" : "STOKER_DEVICE's value", name);
  return open_gpu(arena, (int)index, options->threads);
}

target_list parse_targets(arena *arena, const stoker_options *options) {
  target_list targets = {0};
  for (const char *cursor = options->targets; cursor; cursor = strchr(cursor, ',') ? strchr(cursor, ',') + 1 : NULL) {
    cursor += strspn(cursor, " ");
    const char *name = arena_string(arena, cursor, strcspn(cursor, ","));
    target next;
    if (!parse_target(name, options->threads, &next))
      REFUSE("List GPU architectures from sm_75 on, cpu, or cpu and an instruction set: sm_75,sm_90,cpu,cpu:avx2.",
             "there is no target '%s'", name);
    bool repeated = false;
    EACH (earlier, targets) repeated |= !strcmp(earlier.name, next.name);
    if (!repeated) PUSH(arena, targets, next);
  }
  return targets;
}
