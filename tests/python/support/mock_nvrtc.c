// An NVRTC of version MAJOR.MINOR that compiles nothing, and gives LOG as the reason.
#include <string.h>

#ifndef LOG  // for linters
#define MAJOR 13
#define MINOR 0
#define LOG ""
#endif

int nvrtcVersion(int *major, int *minor) { return *major = MAJOR, *minor = MINOR, 0; }
int nvrtcCreateProgram(void) { return 0; }
int nvrtcDestroyProgram(void) { return 0; }
int nvrtcCompileProgram(void) { return 1; }
int nvrtcGetProgramLogSize(void *program, size_t *size) { return (void)program, *size = sizeof LOG, 0; }
int nvrtcGetProgramLog(void *program, char *log) { return (void)program, memcpy(log, LOG, sizeof LOG), 0; }
int nvrtcGetCUBINSize(void) { return 1; }
int nvrtcGetCUBIN(void) { return 1; }
