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

void os_discard(void *memory, size_t size) {
  const size_t page = (size_t)sysconf(_SC_PAGESIZE), gap = -(uintptr_t)memory % page;
  if (size >= gap + page) madvise((char *)memory + gap, (size - gap) / page * page, MADV_DONTNEED);
}

// ---- Reading ----

static void close_file(void *descriptor) { close((int)(intptr_t)descriptor); }

static _Noreturn void fail_to_read(const char *path, int reason) {
  fail(STOKER_IO_ERROR, "Check the path and the file's permissions.", "cannot read '%s': %s", path, strerror(reason));
}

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

os_input os_open_input(arena *arena, const char *path) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) fail_to_read(path, errno);
  arena_defer(arena, close_file, (void *)(intptr_t)file);
  struct stat status;
  if (fstat(file, &status)) fail_to_read(path, errno);
  if (S_ISDIR(status.st_mode)) fail_to_read(path, EISDIR);
  const span contents = S_ISFIFO(status.st_mode) ? read_to_end(arena, file, path) : (span){0};
  return (os_input){arena_text(arena, path), file, contents.data ? contents.size : (uint64_t)status.st_size, contents};
}

size_t os_read_at(const os_input *file, uint64_t offset, void *to, size_t size) {
  size_t done = 0;
  for (ssize_t got = 1; got && done < size; done += (size_t)MAX(got, 0)) {
    got = pread((int)file->handle, (char *)to + done, size - done, (off_t)(offset + done));
    if (got < 0 && errno != EINTR) fail_to_read(file->path, errno);
  }
  return done;
}

bool os_is_plain_file(const char *path) {
  struct stat status;
  return !stat(path, &status) && S_ISREG(status.st_mode);
}

bool os_same_file(const char *a, const char *b) {
  struct stat first, second;
  return !stat(a, &first) && !stat(b, &second) && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

// ---- Writing ----

// The functions down to os_write_file return an errno value, or 0.
static int write_pieces(int file, const span *pieces, int count) {
  enum { LARGEST_TRANSFER = 16 << 20 };
  for (int i = 0; i < count; i++) {
    for (size_t done = 0; done < pieces[i].size;) {
      const ssize_t wrote = write(file, pieces[i].data + done, MIN(pieces[i].size - done, (size_t)LARGEST_TRANSFER));
      if (wrote < 0 && errno != EINTR) return errno;
      if (wrote > 0) done += (size_t)wrote;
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

// Where the group cannot be kept, its rights do not pass to another.
static void inherit_permissions(int file, const struct stat *from) {
  const bool same_group = !fchown(file, from->st_uid, from->st_gid) || !fchown(file, (uid_t)-1, from->st_gid);
  (void)!fchmod(file, from->st_mode & (same_group ? 0777 : 0707));
}

static int write_and_rename(const char *path, const struct stat *replaced, const span *pieces, int count) {
  static atomic_uint serial;
  if (replaced && (!(replaced->st_mode & 0222) || access(path, W_OK))) return EACCES;  // which a rename would not heed
  const char *slash = strrchr(path, '/');
  char draft[PATH_MAX];
  int file;
  do {
    if (snprintf(draft, sizeof draft, "%.*s.stoker-%d-%u.part", slash ? (int)(slash + 1 - path) : 0, path,
                 (int)getpid(), serial++) >= (int)sizeof draft)
      return ENAMETOOLONG;
    file = open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaced ? 0600 : 0666);
  } while (file < 0 && errno == EEXIST);
  if (file < 0) return errno;

  if (replaced) inherit_permissions(file, replaced);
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
    fail(STOKER_IO_ERROR, "Check that the folder exists and has room, and that it and the file can be written to.",
         "cannot write '%s': %s", path, strerror(reason));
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
