#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "base/os.h"

// Large blocks are weights and tensors. Huge pages save them most of their page faults and TLB misses.
void *os_allocate(size_t size, size_t alignment) {
  enum { HUGE_PAGE = 2 << 20 };
  void *memory;
  if (posix_memalign(&memory, size < HUGE_PAGE ? alignment : HUGE_PAGE, size)) return NULL;
#ifdef __linux__
  if (size >= HUGE_PAGE) madvise(memory, size, MADV_HUGEPAGE);
#endif
  return memory;
}

void os_free(void *memory) { free(memory); }

const char *os_environment(const char *name) {
  const char *value = getenv(name);
  return value && *value ? value : NULL;
}

void *os_open_library(const char *path, const char **why) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) *why = dlerror();
  return library;
}

void *os_find_symbol(void *library, const char *name) { return dlsym(library, name); }

_Static_assert(sizeof(os_mutex) >= sizeof(pthread_mutex_t) && sizeof(os_condition) >= sizeof(pthread_cond_t), "room");

// The first thread to come after a fork clears the mutex, since one that did not survive may have held it.
void os_lock(os_mutex *mutex) {
  enum { CLEARING = -1 };
  const int now = os_fork_count();
  for (int seen; (seen = mutex->forks) != now;) {
    if (seen == CLEARING - now || !atomic_compare_exchange_strong(&mutex->forks, &seen, CLEARING - now)) continue;
    memset(mutex->opaque, 0, sizeof mutex->opaque);
    mutex->forks = now;
  }
  pthread_mutex_lock((pthread_mutex_t *)mutex);
}

void os_unlock(os_mutex *mutex) { pthread_mutex_unlock((pthread_mutex_t *)mutex); }
void os_wait(os_condition *condition, os_mutex *mutex) {
  pthread_cond_wait((pthread_cond_t *)condition, (pthread_mutex_t *)mutex);
}
void os_wait_at_most(os_condition *condition, os_mutex *mutex, int milliseconds) {
  struct timespec end;
  clock_gettime(CLOCK_REALTIME, &end);
  const int64_t nanoseconds = end.tv_nsec + milliseconds * (int64_t)1000000;
  end = (struct timespec){end.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
  pthread_cond_timedwait((pthread_cond_t *)condition, (pthread_mutex_t *)mutex, &end);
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

void os_yield(void) { sched_yield(); }

static int forks;
static pthread_rwlock_t fork_gate = PTHREAD_RWLOCK_INITIALIZER;

static void before_fork(void) { pthread_rwlock_wrlock(&fork_gate); }

static void enter_child(void) {
  forks++;
  pthread_rwlock_init(&fork_gate, NULL);
}

static void watch_forks(void) { pthread_atfork(before_fork, os_allow_forks, enter_child); }

int os_fork_count(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  return forks;
}

void os_delay_forks(void) {
  os_fork_count();
  pthread_rwlock_rdlock(&fork_gate);
}

void os_allow_forks(void) { pthread_rwlock_unlock(&fork_gate); }

uint64_t os_entropy(void) {
  uint64_t bits;
  if (getentropy(&bits, sizeof bits))
    fail(STOKER_IO_ERROR, "Allow the process to call getrandom, or give the node a seed.",
         "the system gives no entropy");
  return bits;
}

double os_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
