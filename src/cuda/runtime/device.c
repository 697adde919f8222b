// GPUs, their contexts, streams and memory.
#include <inttypes.h>
#include <stdio.h>

#include "cuda/abilities.h"
#include "cuda/codegen/compiler.h"
#include "cuda/cuda.h"
#include "cuda/runtime/graphs.h"

static int attribute(int index, int which) {
  int value;
  CUDA(cuDeviceGetAttribute, &value, which, index);
  return value;
}

static int architecture_of(int index) {
  return 10 * attribute(index, CU_DEVICE_MAJOR) + attribute(index, CU_DEVICE_MINOR);
}

static target target_for(int architecture) {
  const abilities usual = usual_abilities(architecture);
  target found = {.backend = &cuda_backend,
                  .architecture = architecture,
                  .processors = usual.processors,
                  .shared_bytes = usual.shared_bytes};
  snprintf(found.name, sizeof found.name, "sm_%d", architecture);
  return found;
}

bool cuda_parse_target(const char *name, target *out) {
  if (strncmp(name, "sm_", 3) != 0) return false;
  int number = 0;
  for (name += 3; *name >= '0' && *name <= '9' && number < 100; name++) number = number * 10 + *name - '0';
  if (number < OLDEST_ARCHITECTURE || name[*name == 'a']) return false;
  *out = target_for(number);
  return true;
}

static void count_devices(int *count) {
  cuda_start();
  CUDA(cuDeviceGetCount, count);
  if (!*count) cuda_fail(CU_NO_DEVICE, "cuDeviceGetCount");
}

stoker_error *cuda_count_devices(int *count) {
  stoker_error *error;
  *count = 0;
  CATCH(error, count_devices(count));
  return error;
}

bool cuda_plan_fits(const plan *compiled, const device *on) {
  return compiled->target.backend == &cuda_backend && compiled->target.architecture == on->target.architecture &&
         compiled->driver_needed <= on->target.driver_version;
}

// ---- Contexts ----

// The caller's context where it has one on this GPU, as PyCUDA programs do, and else the one that CUDA's runtime
// library shares. That one is never released, because starting it again would take most of a second.
static cu_context choose_context(int index) {
  cu_context context = NULL;
  int current = -1;
  CUDA(cuCtxGetCurrent, &context);
  if (context) CUDA(cuCtxGetDevice, &current);
  if (current != index) CUDA(cuDevicePrimaryCtxRetain, &context, index);
  return context;
}

device *cuda_open(arena *arena, int index, int threads) {
  (void)threads;
  int count;
  count_devices(&count);
  if (index >= count)
    fail(STOKER_DEVICE_ERROR, "`stoker doctor` lists the GPUs.", "there is no cuda:%d: this machine has %d GPU%s",
         index, count, count == 1 ? "" : "s");
  const int architecture = architecture_of(index);
  if (architecture < OLDEST_ARCHITECTURE)
    fail(STOKER_DEVICE_ERROR, "Use a newer GPU, or the device \"cpu\".",
         "cuda:%d is sm_%d, and Stoker needs sm_%d or later", index, architecture, OLDEST_ARCHITECTURE);

  const abilities usual = usual_abilities(architecture);
  cuda_device *fresh = NEW(arena, cuda_device);
  device *base = &fresh->base;
  *base = (device){
      .backend = &cuda_backend, .target = target_for(architecture), .memory = STOKER_MEMORY_CUDA, .index = index};
  base->target.processors = attribute(index, CU_DEVICE_MULTIPROCESSORS);
  base->target.shared_bytes = attribute(index, CU_DEVICE_SHARED_PER_BLOCK);
  base->target.driver_version = cuda.version;
  base->peak_flops = 1e3 * attribute(index, CU_DEVICE_CLOCK_KHZ) * base->target.processors * usual.flops_per_clock;
  base->peak_bytes =
      2e3 * attribute(index, CU_DEVICE_MEMORY_CLOCK_KHZ) * attribute(index, CU_DEVICE_MEMORY_BUS_BITS) / 8;
  snprintf(base->name, sizeof base->name, "cuda:%hu", (unsigned short)index);
  CUDA(cuDeviceGetName, base->description, sizeof base->description, index);
  fresh->context = choose_context(index);
  fresh->overlaps_kernels = usual.dependent_launch && cuda.cuGraphAddDependencies_v2;
  return base;
}

static void push_context(const device *on) { TRY_CUDA(cuCtxPushCurrent, ((const cuda_device *)on)->context); }

static void pop_context(void) {
  cu_context popped;
  TRY_CUDA(cuCtxPopCurrent, &popped);
}

// ---- Queues ----

static void close_queue(void *resource) {
  const cuda_queue *on = resource;
  push_context(on->base.device);
  close_stream_order(on);
  if (on->start) TRY_CUDA(cuEventDestroy, on->start);
  if (on->end) TRY_CUDA(cuEventDestroy, on->end);
  if (on->own_stream) TRY_CUDA(cuStreamDestroy, on->own_stream);
  if (on->fault) TRY_CUDA(cuMemFreeHost, (void *)on->fault);
  pop_context();
}

static void equip_queue(cuda_queue *on) {
  // It waits for the default stream, on which a caller who names no stream has probably made the inputs.
  CUDA(cuStreamCreate, &on->own_stream, 0);
  CUDA(cuEventCreate, &on->start, 0);
  CUDA(cuEventCreate, &on->end, 0);
  CUDA(cuMemHostAlloc, (void **)&on->fault, sizeof(fault), CU_HOST_ALLOC_MAPPED);
  *on->fault = (fault){0};
  on->base.overflowed = &on->fault->overflowed;
}

queue *cuda_open_queue(arena *arena, device *on) {
  cuda_queue *fresh = NEW(arena, cuda_queue);
  fresh->base.device = on;
  fresh->arena = arena;
  arena_defer(arena, close_queue, fresh);
  stoker_error *error;
  push_context(on);
  CATCH(error, equip_queue(fresh));
  pop_context();
  if (error) fail_with(error);
  return &fresh->base;
}

void cuda_enter(queue *base, void *const *stream) {
  cuda_queue *on = (cuda_queue *)base;
  cu_context current;
  CUDA(cuCtxGetCurrent, &current);
  on->pushed_context = current != device_of(on)->context;
  if (on->pushed_context) CUDA(cuCtxPushCurrent, device_of(on)->context);
  base->stream = on->stream = stream ? *stream : on->own_stream;
  // A bad stream is left for the first launch to report.
  int status = 0;
  base->capturing = stream && *stream && !TRY_CUDA(cuStreamIsCapturing, on->stream, &status) && status;
  follow_earlier_work(on);
}

void cuda_leave(queue *base) {
  cuda_queue *on = (cuda_queue *)base;
  on->loop = NULL;
  note_new_work(on);
  if (on->pushed_context) pop_context();
}

void cuda_wait(queue *base) {
  cuda_queue *on = (cuda_queue *)base;
  CUDA(cuStreamSynchronize, on->stream);
  base->has_new_work = on->order.is_busy = false;
  on->order.marks_reached = on->order.marks_made;
  if (!on->fault->raised) return;
  on->fault->raised = 0;
  fail(STOKER_INVALID_ARGUMENT, "Check the inputs that hold indices, such as token ids.",
       "index %" PRId64 " is out of range for an axis of size %" PRId64, on->fault->index, on->fault->size);
}

// ---- Memory and code ----

void *cuda_allocate(device *on, size_t bytes) {
  void *memory;
  push_context(on);
  const cu_result result = TRY_CUDA(cuMemAlloc, &memory, bytes);
  pop_context();
  if (result) cuda_fail(result, "cuMemAlloc");
  return memory;
}

void cuda_free(device *on, void *memory) {
  push_context(on);
  TRY_CUDA(cuMemFree, memory);
  pop_context();
}

// As a kernel, it overlaps with its neighbours in the graph.
static void copy_in_loop(cuda_queue *on, void *to, const void *from, size_t bytes) {
  const int64_t unit = (int64_t)1 << __builtin_ctzll((uintptr_t)to | (uintptr_t)from | bytes | 8), one = 1;
  const launch copy =
      rearranging_launch(on, &(rearrangement){to, from, unit, 1, &(int64_t){(int64_t)bytes / unit}, &one, &one});
  add_to_loop(on, &copy);
}

void cuda_finish(device *on) {
  push_context(on);
  TRY_CUDA(cuCtxSynchronize);
  pop_context();
}

void cuda_copy(queue *base, void *to, const void *from, size_t bytes, copy_direction direction) {
  enum { LARGE_COPY = 8 << 20 };
  cuda_queue *on = (cuda_queue *)base;
  if (on->loop && direction == COPY_ON_DEVICE && bytes && bytes < LARGE_COPY) {
    copy_in_loop(on, to, from, bytes);
    return;
  }
  flush_loop(on);
  if (bytes && direction == COPY_ON_DEVICE) CUDA(cuMemcpyDtoDAsync, to, from, bytes, on->stream);
  if (bytes && direction == COPY_TO_DEVICE) CUDA(cuMemcpyHtoDAsync, to, from, bytes, on->stream);
  if (bytes && direction == COPY_TO_HOST) CUDA(cuMemcpyDtoHAsync, to, from, bytes, on->stream);
  if (direction == COPY_TO_HOST) cuda_wait(base);
}

static void unload(void *resource) {
  const loaded_image *loaded = resource;
  push_context(loaded->device);
  TRY_CUDA(cuModuleUnload, loaded->module);
  pop_context();
}

static void load_module(loaded_image *loaded, arena *arena, const image *code) {
  CUDA(cuModuleLoadData, &loaded->module, code->bytes.data);
  arena_defer(arena, unload, loaded);
  CUDA(cuModuleGetFunction, &loaded->function, loaded->module, "run");
}

// Code is loaded on first use, which may be during a capture of the user's. That must not take offence.
void *cuda_load(device *on, arena *arena, const image *code) {
  loaded_image *loaded = NEW(arena, loaded_image);
  *loaded = (loaded_image){.device = on, .carveout = CU_CARVEOUT_DEFAULT};
  int mode = CU_CAPTURE_RELAXED;
  CUDA(cuThreadExchangeStreamCaptureMode, &mode);
  stoker_error *error;
  CATCH(error, load_module(loaded, arena, code));
  TRY_CUDA(cuThreadExchangeStreamCaptureMode, &mode);
  if (error) fail_with(error);
  return loaded;
}

// ---- Diagnosis ----

static void list_gpus(arena *arena, cuda_diagnosis *out) {
  int count;
  count_devices(&count);
  for (int index = 0; index < count; index++) {
    enum { LONGEST_NAME = 128 };
    char *name = NEW_ARRAY(arena, char, LONGEST_NAME);
    size_t bytes;
    CUDA(cuDeviceGetName, name, LONGEST_NAME, index);
    CUDA(cuDeviceTotalMem, &bytes, index);
    const int architecture = architecture_of(index);
    PUSH(arena, out->gpus,
         (cuda_gpu){name, architecture, attribute(index, CU_DEVICE_MULTIPROCESSORS), (int64_t)bytes,
                    architecture >= OLDEST_ARCHITECTURE});
  }
}

static void note_problem(arena *arena, stoker_error *error, const char **problem, const char **remedy) {
  if (!error) return;
  arena_adopt_error(arena, error);
  *problem = stoker_error_message(error);
  *remedy = stoker_error_hint(error);
}

void cuda_diagnose(arena *arena, cuda_diagnosis *out) {
  *out = (cuda_diagnosis){0};
  stoker_error *error;
  CATCH(error, list_gpus(arena, out));
  note_problem(arena, error, &out->driver_problem, &out->driver_remedy);
  out->driver_version = cuda.version;

  nvrtc_facts found = {0};
  CATCH(error, found = find_nvrtc(cuda.version));
  note_problem(arena, error, &out->nvrtc_problem, &out->nvrtc_remedy);
  if (error) return;
  out->nvrtc_version = found.version;
  out->nvrtc_path = found.path;
}
