// All that Stoker needs from the operating system. Paths are UTF-8.
#pragma once

#include "base/arena.h"

typedef struct span {
  const char *data;
  size_t size;
} span;

static inline size_t total_size(const span *pieces, int count) {
  size_t size = 0;
  for (int i = 0; i < count; i++) size += pieces[i].size;
  return size;
}

// ---- Memory ----

void *os_allocate(size_t size, size_t alignment);
void os_free(void *memory);
// Gives the system the pages of memory that is about to be freed. Their contents are lost.
void os_discard(void *memory, size_t size);

// ---- Files and libraries ----

// A file that is open for reading for as long as its arena lives. Nothing is ever mapped, so what is done to a file
// after it was read changes nothing.
typedef struct os_input {
  const char *path;  // NULL where `contents` is the caller's memory
  intptr_t handle;
  uint64_t size;
  span contents;  // of what cannot be read at any offset, such as a pipe
} os_input;
os_input os_open_input(arena *arena, const char *path);
// Of a file with no `contents`. Fewer than `size` only at its end. Threads may share the file.
size_t os_read_at(const os_input *file, uint64_t offset, void *to, size_t size);
// Whether two paths lead to one existing file.
bool os_same_file(const char *a, const char *b);

// Writes the pieces, in order, so that the file appears whole or not at all.
void os_write_file(const char *path, const span *pieces, int count);
// Best effort, and safe among processes.
void os_append_to_file(const char *path, span bytes);
// What follows the last separator of any system.
static inline const char *path_file_name(const char *path) {
  for (const char *cursor = path; *cursor; cursor++)
    if (*cursor == '/' || *cursor == '\\') path = cursor + 1;
  return path;
}
// `name`, in the folder that holds the file at `path`.
const char *os_path_beside(arena *arena, const char *path, const char *name);
bool os_file_exists(const char *path);
// Not a folder, a pipe or a device.
bool os_is_plain_file(const char *path);
// Absolute, with all links followed; NULL if there is no such file.
const char *os_real_path(arena *arena, const char *path);
// These two are best effort.
void os_remove_file(const char *path);
void os_touch_file(const char *path);
// Makes a folder and its parents, for this user only. False if that cannot be done.
bool os_make_folder(arena *arena, const char *path);

typedef struct os_file {
  const char *path;
  int64_t size;
  double modified;
} os_file;
typedef VEC(os_file) os_file_list;
// The plain files in a folder; none if it cannot be read.
os_file_list os_list_folder(arena *arena, const char *path);
typedef VEC(const char *) os_path_list;
// The names of all that is in a folder, "." and ".." included; none if it cannot be read.
os_path_list os_list_names(arena *arena, const char *path);
// Follows links.
bool os_is_folder(const char *path);

// NULL if the variable is unset or empty.
const char *os_environment(const char *name);
// Where this user's programs keep caches, or NULL.
const char *os_cache_root(arena *arena);

// NULL if it cannot be loaded, with the reason in `why`, valid until this thread's next call.
void *os_open_library(const char *path, const char **why);
void *os_find_symbol(void *library, const char *name);

// ---- Threads and time ----

// All zeros is an unlocked mutex, or a condition that nobody waits for. In the child of a fork, a mutex is unlocked.
typedef struct os_mutex {
  _Alignas(16) char opaque[64];
  _Atomic int forks;  // os_fork_count() when it was last locked
} os_mutex;
typedef struct os_condition {
  _Alignas(16) char opaque[64];
} os_condition;

void os_lock(os_mutex *mutex);
void os_unlock(os_mutex *mutex);
void os_wait(os_condition *condition, os_mutex *mutex);
// Likewise, but for about so many milliseconds at most.
void os_wait_at_most(os_condition *condition, os_mutex *mutex, int milliseconds);
void os_wake_all(os_condition *condition);

typedef struct os_thread {
  void (*run)(void *);
  void *argument;
  uintptr_t handle;
} os_thread;

// Calls thread->run(thread->argument) on a new thread; false if none can be had. `thread` stays put until joined.
bool os_start_thread(os_thread *thread);
void os_join_thread(os_thread *thread);

// Lets another thread have this processor, if one is waiting.
void os_yield(void);
// Changes in the child of a fork, where no other thread survives.
int os_fork_count(void);
// A fork waits while any thread is between these two, so that its child finds nothing half changed. What lies between
// must call none of the user's code.
void os_delay_forks(void);
void os_allow_forks(void);
// Bits that differ on every call, and in every process.
uint64_t os_entropy(void);

// How many processors this process may keep busy, given its affinity and its control group's quota.
int os_processor_count(void);
// A monotonic clock.
double os_seconds(void);
