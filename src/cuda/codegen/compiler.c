#include "cuda/codegen/compiler.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/cache.h"
#include "base/hash.h"
#include "base/parallel.h"
#include "cuda/abilities.h"

// The .cuh files, which the build embeds.
extern const char *const kernel_file_names[], *const kernel_file_texts[];
extern const int kernel_file_count;

typedef struct nvrtc_program *nvrtc_program;

#define NVRTC_FUNCTIONS(X)                                                                                            \
  X(nvrtcVersion, (int *, int *))                                                                                     \
  X(nvrtcCreateProgram, (nvrtc_program *, const char *, const char *, int, const char *const *, const char *const *)) \
  X(nvrtcDestroyProgram, (nvrtc_program *))                                                                           \
  X(nvrtcCompileProgram, (nvrtc_program, int, const char *const *))                                                   \
  X(nvrtcGetProgramLogSize, (nvrtc_program, size_t *))                                                                \
  X(nvrtcGetProgramLog, (nvrtc_program, char *))                                                                      \
  X(nvrtcGetCUBINSize, (nvrtc_program, size_t *))                                                                     \
  X(nvrtcGetCUBIN, (nvrtc_program, char *))

typedef struct nvrtc {
  int version;
  char path[1024];
#define X(name, parameters) int(*name) parameters;
  NVRTC_FUNCTIONS(X)
#undef X
} nvrtc;

// ---- Finding it ----

enum { NEWEST_MAJOR = 13, OLDEST_MAJOR = 12 };
enum { FIRST_WITH_ALL_INSTRUCTIONS = 12040 };  // it added wgmma with mixed signs, and FP8 on sm_89

#ifdef _WIN32
#define NVRTC_NAME "nvrtc64_%d0_0.dll"
#define BUILTINS_NAME "nvrtc-builtins64_%d%d.dll"
#else
#define NVRTC_NAME "libnvrtc.so.%d"
#define BUILTINS_NAME "libnvrtc-builtins.so.%d.%d"
#endif

static bool try_library(nvrtc *found, const char *folder, const char *name) {
  const char *why;
  snprintf(found->path, sizeof found->path, "%s%s", folder, name);
  void *library = os_open_library(found->path, &why);
  bool whole = library;
#define X(name, parameters) whole = whole && (*(void **)&found->name = os_find_symbol(library, #name));
  NVRTC_FUNCTIONS(X)
#undef X
  int major, minor;
  if (!whole || found->nvrtcVersion(&major, &minor)) return false;
  found->version = 1000 * major + 10 * minor;

  // NVRTC opens its second library by bare name, which the loader finds only if it is open already.
  char builtins[sizeof found->path + 64];
  snprintf(builtins, sizeof builtins, "%s" BUILTINS_NAME, folder, major, minor);
  os_open_library(builtins, &why);
  return true;
}

// Takes the newest, since PyTorch or a toolkit may have left an old one earlier on the way.
static void search(nvrtc *found, int major) {
  char name[64];
  snprintf(name, sizeof name, NVRTC_NAME, major);
  // The loader's path, NVIDIA's wheels beside Stoker's own, and the toolkit.
  static const char *const folders[] = {"", "$ORIGIN/../nvidia/cu13/lib/", "$ORIGIN/../nvidia/cuda_nvrtc/lib/",
                                        "/usr/local/cuda/lib64/"};
  for (int i = 0; i < COUNT_OF(folders); i++) {
    nvrtc next = {0};
    if (try_library(&next, folders[i], name) && next.version > found->version) *found = next;
  }
}

static const nvrtc *open_nvrtc(int driver_version) {
  static os_mutex lock;
  static nvrtc chosen, by_major[NEWEST_MAJOR + 1];
  const char *path = os_environment("STOKER_NVRTC");
  const int newest = driver_version ? MIN(driver_version / 1000, NEWEST_MAJOR) : NEWEST_MAJOR;
  const nvrtc *found = NULL;

  os_lock(&lock);
  if (path && (chosen.version || try_library(&chosen, "", path)) && chosen.version / 1000 <= newest) found = &chosen;
  for (int major = newest; !path && !found && major >= OLDEST_MAJOR; major--) {
    if (!by_major[major].version) search(&by_major[major], major);
    if (by_major[major].version) found = &by_major[major];
  }
  os_unlock(&lock);

  if (found) return found;
  if (path)
    fail(STOKER_CANNOT_COMPILE, "Point $STOKER_NVRTC at a libnvrtc no newer than the driver, or unset it.",
         "'%s', which $STOKER_NVRTC names, is not an NVRTC of CUDA %d or earlier", path, newest);
  fail(STOKER_CANNOT_COMPILE,
       newest == OLDEST_MAJOR
           ? "Run `pip install nvidia-cuda-nvrtc-cu12`, or install a CUDA 12 toolkit, or set $STOKER_NVRTC."
           : "Run `pip install nvidia-cuda-nvrtc`, or install a CUDA toolkit, or set $STOKER_NVRTC.",
       "compiling for a GPU needs NVRTC, and none of CUDA %d or earlier was found", newest);
}

nvrtc_facts find_nvrtc(int driver_version) {
  const nvrtc *found = open_nvrtc(driver_version);
  return (nvrtc_facts){found->version, found->path};
}

// ---- Hashing ----

// A file is reached by its quoted name, in an #include or in a macro that one expands.
static uint64_t hash_reached(uint64_t hash, const char *source, bool *reached) {
  hash = hash_bytes(hash, source, strlen(source));
  for (const char *end = source; (end = strstr(end, "h\"")); end++) {
    const char *name = end;
    while (name > source && name[-1] != '"') name--;
    for (int i = 0; i < kernel_file_count; i++)
      if (!reached[i] && !strncmp(kernel_file_names[i], name, (size_t)(end - name) + 1)) {
        reached[i] = true;
        hash = hash_reached(hash, kernel_file_texts[i], reached);
      }
  }
  return hash;
}

uint64_t hash_kernel_source(arena *scratch, uint64_t seed, const char *source) {
  return hash_reached(seed, source, NEW_ARRAY(scratch, bool, kernel_file_count));
}

// ---- Compiling ----

typedef struct task {
  arena *arena;
  const nvrtc *compiler;
  const char *architecture, *source;
  uint64_t environment;      // a hash of all but the source that shapes the code
  const reporter *tolerant;  // told of a failure to compile, which then leaves the code empty; or NULL
  nvrtc_program program;
  span code;
} task;

static void destroy_program(void *resource) {
  task *job = resource;
  if (job->program) job->compiler->nvrtcDestroyProgram(&job->program);
  job->program = NULL;
}

static _Noreturn void fail_to_compile(const task *job) {
  size_t size = 0;
  job->compiler->nvrtcGetProgramLogSize(job->program, &size);
  char *log = arena_allocate(job->arena, size + 1, 1);
  job->compiler->nvrtcGetProgramLog(job->program, log);
  const int version = job->compiler->version, major = version / 1000, minor = version % 1000 / 10;
  if (version < FIRST_WITH_ALL_INSTRUCTIONS || strstr(log, "requires PTX ISA") || strstr(log, "--gpu-architecture"))
    fail(STOKER_CANNOT_COMPILE,
         major == OLDEST_MAJOR
             ? "Run `pip install --upgrade nvidia-cuda-nvrtc-cu12`, or point $STOKER_NVRTC at a newer one."
             : "Run `pip install --upgrade nvidia-cuda-nvrtc`, or point $STOKER_NVRTC at a newer one.",
         "NVRTC %d.%d (%s) is too old for a kernel with %s: %.*s", major, minor, job->compiler->path, job->architecture,
         (int)strcspn(log, "\n"), log);
  fail(STOKER_CANNOT_COMPILE, "Please report this as a bug in Stoker.",
       "NVRTC %d.%d could not compile a kernel with %s:\n%.3000s", major, minor, job->architecture, log);
}

static void compile(task *job) {
  const nvrtc *compiler = job->compiler;
  if (compiler->nvrtcCreateProgram(&job->program, job->source, "kernel.cu", kernel_file_count, kernel_file_texts,
                                   kernel_file_names))
    fail_out_of_memory();
  arena_defer(job->arena, destroy_program, job);
  const char *const options[] = {job->architecture, "--std=c++17", "--device-as-default-execution-space", "-w",
                                 "--minimal"};
  size_t size;
  if (compiler->nvrtcCompileProgram(job->program, COUNT_OF(options) - (compiler->version < 12040), options) ||
      compiler->nvrtcGetCUBINSize(job->program, &size))
    fail_to_compile(job);
  char *code = arena_bytes(job->arena, size);
  if (compiler->nvrtcGetCUBIN(job->program, code)) fail_to_compile(job);
  job->code = (span){code, size};
  destroy_program(job);
}

static void run_task(void *tasks, int index) {
  task *job = (task *)tasks + index;
  const size_t length = strlen(job->source);
  const uint64_t key = hash_kernel_source(job->arena, job->environment, job->source);
  const char *dump = os_environment("STOKER_DUMP_KERNELS");
  if (dump) os_write_file(format(job->arena, "%s/%016" PRIx64 ".cu", dump, key), &(span){job->source, length}, 1);

  const char *entry = format(job->arena, "%016" PRIx64 "%016" PRIx64 ".cubin", key, hash_bytes(0, job->source, length));
  job->code = cache_read(job->arena, entry);
  if (job->code.size) return;
  stoker_error *error;
  os_delay_forks();  // NVRTC holds locks of its own
  CATCH(error, compile(job));
  os_allow_forks();
  if (error && (!job->tolerant || stoker_error_code(error) != STOKER_CANNOT_COMPILE)) fail_with(error);
  if (error)
    report(job->tolerant, STOKER_LOG_WARNING, "a candidate is left out: %s", stoker_error_message(error));
  else
    cache_write(entry, &job->code, 1);
  stoker_error_release(error);
}

void compile_translations(arena *scratch, plan *plan, const translation_list *work, const reporter *reporter) {
  if (!work->count) return;
  const nvrtc *compiler = open_nvrtc(plan->target.driver_version);
  const int number = plan->target.architecture;
  const char *architecture =
      format(scratch, "-arch=sm_%d%s", number, usual_abilities(number).own_instructions ? "a" : "");
  uint64_t environment = hash_bytes((uint64_t)compiler->version, architecture, strlen(architecture));
  environment = hash_bytes(environment, compiler->path, strlen(compiler->path));

  task *tasks = NEW_ARRAY(scratch, task, work->count);
  for (int i = 0; i < work->count; i++)
    tasks[i] = (task){arena_create(scratch),
                      compiler,
                      architecture,
                      work->items[i].source,
                      environment,
                      plan->is_trial ? reporter : NULL,
                      NULL,
                      {0}};
  parallel_for(&(parallel_job){run_task, tasks, work->count, 0, reporter, "compiling kernels"});
  for (int i = 0; i < work->count; i++)
    work->items[i].image->bytes =
        (span){arena_copy(plan->arena, tasks[i].code.data, tasks[i].code.size), tasks[i].code.size};
  // Machine code loads on any driver of its compiler's major version.
  plan->driver_needed = compiler->version / 1000 * 1000;
}
