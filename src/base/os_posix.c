#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/os.h"

void *os_allocate(size_t size, size_t alignment) {
  void *memory;
  return posix_memalign(&memory, alignment, size) ? NULL : memory;
}

void os_free(void *memory) { free(memory); }

static void unmap(void *mapping) {
  const span *bytes = mapping;
  munmap((void *)bytes->data, bytes->size);
}

static _Noreturn void fail_to_read(const char *path, int reason) {
  fail(STOKER_IO_ERROR, "Check the path and the file's permissions.", "cannot read '%s': %s", path, strerror(reason));
}

span os_map_file(arena *arena, const char *path) {
  span *bytes = NEW(arena, span);
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) fail_to_read(path, errno);

  struct stat status;
  int reason = fstat(file, &status) ? errno : S_ISDIR(status.st_mode) ? EISDIR : 0;
  if (!reason && status.st_size > 0) {
    *bytes = (span){mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0), (size_t)status.st_size};
    if (bytes->data == MAP_FAILED) reason = errno;
  }
  close(file);
  if (reason) fail_to_read(path, reason);
  if (bytes->size) arena_defer(arena, unmap, bytes);
  return *bytes;
}

void *os_open_library(const char *path, const char **why) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) *why = dlerror();
  return library;
}

void *os_find_symbol(void *library, const char *name) { return dlsym(library, name); }

_Static_assert(sizeof(os_mutex) >= sizeof(pthread_mutex_t) && sizeof(os_condition) >= sizeof(pthread_cond_t), "room");

void os_lock(os_mutex *mutex) { pthread_mutex_lock((pthread_mutex_t *)mutex); }
void os_unlock(os_mutex *mutex) { pthread_mutex_unlock((pthread_mutex_t *)mutex); }
void os_wait(os_condition *condition, os_mutex *mutex) {
  pthread_cond_wait((pthread_cond_t *)condition, (pthread_mutex_t *)mutex);
}
void os_wake_all(os_condition *condition) { pthread_cond_broadcast((pthread_cond_t *)condition); }

static void *enter_thread(void *argument) {
  const os_thread *thread = argument;
  thread->run(thread->argument);
  return NULL;
}

bool os_start_thread(os_thread *thread) {
  pthread_t handle;
  if (pthread_create(&handle, NULL, enter_thread, thread)) return false;
  thread->handle = (uintptr_t)handle;
  return true;
}

void os_join_thread(os_thread *thread) { pthread_join((pthread_t)thread->handle, NULL); }

int os_processor_count(void) {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : CPU_COUNT(&allowed);
}

double os_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
