// NVRTC for the simulator: the real one, stopped at PTX, which it hands back as the machine code.
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))

enum { INTERNAL_ERROR = 11, MAX_OPTIONS = 64 };
static void *library;

static void open_real(void) {
  const char *named = getenv("STOKER_SIMULATOR_NVRTC");
  const char *const paths[] = {named ? named : "libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so"};
  for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
    if (!(library = dlopen(paths[i], RTLD_NOW))) continue;
    // NVRTC opens its second library by bare name, which the loader finds only if it is open already.
    int major, minor;
    ((int (*)(int *, int *))dlsym(library, "nvrtcVersion"))(&major, &minor);
    const char *slash = strrchr(paths[i], '/');
    char builtins[4096];
    snprintf(builtins, sizeof builtins, "%.*slibnvrtc-builtins.so.%d.%d", slash ? (int)(slash + 1 - paths[i]) : 0,
             paths[i], major, minor);
    dlopen(builtins, RTLD_NOW);
    return;
  }
}

static void *real(const char *name) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, open_real);
  return library ? dlsym(library, name) : NULL;
}

#define FORWARD(name, real_name, parameters, arguments)             \
  EXPORT int name parameters {                                      \
    int(*function) parameters = (int(*) parameters)real(real_name); \
    return function ? function arguments : INTERNAL_ERROR;          \
  }

FORWARD(nvrtcVersion, "nvrtcVersion", (int *major, int *minor), (major, minor))
FORWARD(nvrtcCreateProgram, "nvrtcCreateProgram",
        (void **program, const char *source, const char *name, int count, const char **texts, const char **names),
        (program, source, name, count, texts, names))
FORWARD(nvrtcDestroyProgram, "nvrtcDestroyProgram", (void **program), (program))
FORWARD(nvrtcGetProgramLogSize, "nvrtcGetProgramLogSize", (void *program, size_t *size), (program, size))
FORWARD(nvrtcGetProgramLog, "nvrtcGetProgramLog", (void *program, char *log), (program, log))
FORWARD(nvrtcGetCUBINSize, "nvrtcGetPTXSize", (void *program, size_t *size), (program, size))
FORWARD(nvrtcGetCUBIN, "nvrtcGetPTX", (void *program, char *code), (program, code))

EXPORT int nvrtcCompileProgram(void *program, int count, const char **options) {
  int (*compile)(void *, int, const char **) = (int (*)(void *, int, const char **))real("nvrtcCompileProgram");
  if (!compile || count > MAX_OPTIONS) return INTERNAL_ERROR;
  const char *changed[MAX_OPTIONS];
  char architecture[64];
  for (int i = 0; i < count; i++) {
    const char *target = strstr(options[i], "=sm_");
    if (target) snprintf(architecture, sizeof architecture, "-arch=compute_%s", target + strlen("=sm_"));
    changed[i] = target ? architecture : options[i];
  }
  return compile(program, count, changed);
}
