#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/os.h"
#include "base/size.h"
#include "base/text.h"

// ---- Pages ----

typedef struct mapping {
  span bytes;
  struct mapping *older;
} mapping;

// The call that evicts a file's pages would zero any others, so we must know which are which.
static mapping *mappings;
static os_mutex mappings_lock;

static void enlist(mapping *fresh) {
  os_lock(&mappings_lock);
  fresh->older = mappings;
  mappings = fresh;
  os_unlock(&mappings_lock);
}

static void unmap(void *resource) {
  mapping *done = resource, **link = &mappings;
  os_lock(&mappings_lock);
  while (*link != done) link = &(*link)->older;
  *link = done->older;
  os_unlock(&mappings_lock);
  munmap((void *)done->bytes.data, done->bytes.size);
}

static bool is_mapped(const char *address) {
  os_lock(&mappings_lock);
  const mapping *found = mappings;
  while (found && (uintptr_t)address - (uintptr_t)found->bytes.data >= found->bytes.size) found = found->older;
  os_unlock(&mappings_lock);
  return found;
}

void os_discard(void *memory, size_t size) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE), gap = -(uintptr_t)memory % page;
  if (size >= gap + page) madvise((char *)memory + gap, (size - gap) / page * page, MADV_DONTNEED);
}

void os_evict(span bytes) {
  enum { WORTH_A_CALL = 64 << 10 };
  if (bytes.size >= WORTH_A_CALL && is_mapped(bytes.data)) os_discard((void *)bytes.data, bytes.size);
}

// ---- Reading ----

static void close_file(void *descriptor) { close((int)(intptr_t)descriptor); }

static _Noreturn void fail_to_read(const char *path, int reason) {
  fail(STOKER_IO_ERROR, "Check the path and the file's permissions.", "cannot read '%s': %s", path, strerror(reason));
}

// For what cannot be mapped, such as a pipe.
static span read_to_end(arena *arena, int file, const char *path) {
  char *bytes = NULL;
  for (size_t size = 0, capacity = 0;;) {
    if (size == capacity) {
      char *larger = arena_bytes(arena, capacity = capacity ? capacity * 2 : 1 << 16);
      bytes = size ? memcpy(larger, bytes, size) : larger;
    }
    const ssize_t got = read(file, bytes + size, capacity - size);
    if (got == 0) return (span){bytes, size};
    if (got < 0 && errno != EINTR) fail_to_read(path, errno);
    if (got > 0) size += (size_t)got;
  }
}

span os_map_file(arena *owner, const char *path) {
  mapping *whole = NEW(owner, mapping);
  span *bytes = &whole->bytes;
  arena *while_open = arena_create(owner);
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) fail_to_read(path, errno);
  arena_defer(while_open, close_file, (void *)(intptr_t)file);

  struct stat status;
  if (fstat(file, &status)) fail_to_read(path, errno);
  if (S_ISDIR(status.st_mode)) fail_to_read(path, EISDIR);
  if (S_ISFIFO(status.st_mode)) {
    *bytes = read_to_end(owner, file, path);
  } else if (status.st_size > 0) {
    *bytes = (span){mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, file, 0), (size_t)status.st_size};
    if (bytes->data == MAP_FAILED) fail_to_read(path, errno);
    enlist(whole);
    arena_defer(owner, unmap, whole);
  }
  arena_destroy(while_open);
  return *bytes;
}

// ---- Writing ----

// The functions down to os_write_file return an errno value, or 0.
static int write_pieces(int file, const span *pieces, int count) {
  enum { LARGEST_TRANSFER = 16 << 20 };
  for (int i = 0; i < count; i++) {
    for (size_t done = 0; done < pieces[i].size;) {
      const ssize_t wrote = write(file, pieces[i].data + done, MIN(pieces[i].size - done, (size_t)LARGEST_TRANSFER));
      if (wrote < 0 && errno != EINTR) return errno;
      if (wrote <= 0) continue;
      os_evict((span){pieces[i].data + done, (size_t)wrote});
      done += (size_t)wrote;
    }
  }
  return 0;
}

static int write_in_place(const char *path, int flags, const span *pieces, int count) {
  const int file = open(path, O_WRONLY | O_CLOEXEC | flags, 0666);
  if (file < 0) return errno;
  const int reason = write_pieces(file, pieces, count);
  return close(file) && !reason ? errno : reason;
}

static int write_and_rename(const char *path, const struct stat *replaced, const span *pieces, int count) {
  static atomic_uint serial;
  const char *slash = strrchr(path, '/');
  char draft[PATH_MAX];
  int file;
  do {
    if (snprintf(draft, sizeof draft, "%.*s.stoker-%d-%u.part", slash ? (int)(slash + 1 - path) : 0, path,
                 (int)getpid(), serial++) >= (int)sizeof draft)
      return ENAMETOOLONG;
    file = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (file < 0 && errno == EEXIST);
  if (file < 0) return errno;

  if (replaced) (void)!fchmod(file, replaced->st_mode & 0777);
  int reason = write_pieces(file, pieces, count);
  if (!reason && fsync(file) && errno != EINVAL) reason = errno;
  if (close(file) && !reason) reason = errno;
  if (!reason && rename(draft, path)) reason = errno;
  if (reason) unlink(draft);
  return reason;
}

void os_write_file(const char *path, const span *pieces, int count) {
  // A rename must replace neither a link to the file nor a device such as /dev/null.
  char resolved[PATH_MAX];
  struct stat status;
  const bool exists = !stat(path, &status);
  const int reason = exists && !S_ISREG(status.st_mode)   ? write_in_place(path, 0, pieces, count)
                     : exists && realpath(path, resolved) ? write_and_rename(resolved, &status, pieces, count)
                                                          : write_and_rename(path, NULL, pieces, count);
  if (reason)
    fail(STOKER_IO_ERROR, "Check that the folder exists, can be written to, and has room.", "cannot write '%s': %s",
         path, strerror(reason));
}

void os_append_to_file(const char *path, span bytes) { write_in_place(path, O_CREAT | O_APPEND, &bytes, 1); }

// ---- Folders ----

const char *os_path_beside(arena *arena, const char *path, const char *name) {
  const char *slash = strrchr(path, '/');
  return format(arena, "%.*s%s", slash ? (int)(slash + 1 - path) : 0, path, name);
}

bool os_file_exists(const char *path) { return !access(path, F_OK); }
const char *os_real_path(arena *arena, const char *path) { return realpath(path, NEW_ARRAY(arena, char, PATH_MAX)); }

void os_remove_file(const char *path) { unlink(path); }
void os_touch_file(const char *path) { utimensat(AT_FDCWD, path, NULL, 0); }

bool os_make_folder(arena *arena, const char *path) {
  char *prefix = arena_string(arena, path, strlen(path));
  for (char *slash = prefix; *slash && (slash = strchr(slash + 1, '/'));) {
    *slash = '\0';
    mkdir(prefix, 0700);
    *slash = '/';
  }
  return !mkdir(path, 0700) || errno == EEXIST;
}

static void close_folder(void *folder) { closedir(folder); }

os_file_list os_list_folder(arena *owner, const char *path) {
  os_file_list files = {0};
  const os_path_list names = os_list_names(owner, path);
  EACH (name, names) {
    const char *file = format(owner, "%s/%s", path, name);
    struct stat status;
    if (lstat(file, &status) || !S_ISREG(status.st_mode)) continue;
    const double modified = (double)status.st_mtim.tv_sec + (double)status.st_mtim.tv_nsec * 1e-9;
    PUSH(owner, files, (os_file){file, status.st_size, modified});
  }
  return files;
}

os_path_list os_list_names(arena *owner, const char *path) {
  os_path_list names = {0};
  arena *while_open = arena_create(owner);
  DIR *folder = opendir(path);
  if (folder) arena_defer(while_open, close_folder, folder);
  for (const struct dirent *entry; folder && (entry = readdir(folder));)
    PUSH(owner, names, arena_text(owner, entry->d_name));
  arena_destroy(while_open);
  return names;
}

bool os_is_folder(const char *path) {
  struct stat status;
  return !stat(path, &status) && S_ISDIR(status.st_mode);
}

const char *os_cache_root(arena *arena) {
  const char *chosen = os_environment("XDG_CACHE_HOME"), *home = os_environment("HOME");
  return chosen ? chosen : home ? format(arena, "%s/.cache", home) : NULL;
}
