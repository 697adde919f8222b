#include "base/cache.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/input.h"
#include "base/text.h"

// Only files that end so are ever removed, in case the folder is one that holds other things too.
static const char suffix[] = ".stoker-cache";

int64_t cache_limit(void) {
  const char *setting = os_environment("STOKER_CACHE_MB");
  char *end = NULL;
  const long long megabytes = setting ? strtoll(setting, &end, 10) : -1;
  return (megabytes < 0 || megabytes > INT32_MAX || *end ? 4096 : megabytes) << 20;
}

const char *cache_folder(arena *arena) {
  if (!cache_limit()) return NULL;
  const char *chosen = os_environment("STOKER_CACHE_DIR"), *root = os_cache_root(arena);
  return chosen ? chosen : root ? format(arena, "%s/stoker", root) : NULL;
}

static int newest_first(const void *a, const void *b) {
  const double first = ((const os_file *)a)->modified, second = ((const os_file *)b)->modified;
  return (first < second) - (first > second);
}

os_file_list cache_entries(arena *arena) {
  os_file_list entries = {0};
  const char *folder = cache_folder(arena);
  const os_file_list files = folder ? os_list_folder(arena, folder) : entries;
  EACH (file, files) {
    const size_t length = strlen(file.path);
    if (length >= sizeof suffix && !strcmp(file.path + length - strlen(suffix), suffix)) PUSH(arena, entries, file);
  }
  if (entries.count) qsort(entries.items, (size_t)entries.count, sizeof *entries.items, newest_first);
  return entries;
}

// An entry is its contents, then their checksum.
static span read_entry(arena *arena, const char *name) {
  const char *folder = cache_folder(arena);
  if (!folder) return (span){0};
  const char *path = format(arena, "%s/%s%s", folder, name, suffix);
  const span entry = read_file(arena, path);
  if (entry.size < sizeof(uint64_t)) return (span){0};
  const span contents = {entry.data, entry.size - sizeof(uint64_t)};
  const uint64_t checksum = hash_pieces(&contents, 1);
  if (memcmp(&checksum, contents.data + contents.size, sizeof checksum)) return (span){0};
  os_touch_file(path);
  return contents;
}

span cache_read(arena *arena, const char *name) {
  span contents = {0};
  stoker_error *error;
  CATCH(error, contents = read_entry(arena, name));
  stoker_error_release(error);
  return contents;
}

// To list a full cache takes longer than to compile a kernel. So a process does that at its first write there, and then
// whenever it has added a small share of the limit.
static bool is_time_to_trim(const char *folder, int64_t added) {
  enum { SHARES = 256 };
  static _Atomic int64_t untrimmed;
  static _Atomic uint64_t last_folder;
  const uint64_t this_folder = hash_bytes(0, folder, strlen(folder));
  const int64_t total = atomic_fetch_add(&untrimmed, added) + added;
  if (atomic_exchange(&last_folder, this_folder) == this_folder && total < cache_limit() / SHARES) return false;
  untrimmed = 0;
  return true;
}

static bool write_entry(arena *arena, const char *name, const span *pieces, int count) {
  const uint64_t checksum = hash_pieces(pieces, count);
  span *all = NEW_ARRAY(arena, span, count + 1);
  int64_t size = sizeof checksum;
  for (int i = 0; i < count; i++) size += (int64_t)(all[i] = pieces[i]).size;
  all[count] = (span){(const char *)&checksum, sizeof checksum};

  const char *folder = cache_folder(arena);
  if (!folder || size > cache_limit() || !os_make_folder(arena, folder)) return false;
  const char *path = format(arena, "%s/%s%s", folder, name, suffix);
  os_write_file(path, all, count + 1);
  if (!is_time_to_trim(folder, size)) return true;

  const os_file_list entries = cache_entries(arena);
  EACH (entry, entries)
    if (strcmp(entry.path, path) && (size += entry.size) > cache_limit()) os_remove_file(entry.path);
  return true;
}

bool cache_write(const char *name, const span *pieces, int count) {
  bool stored = false;
  stoker_error *error;
  CATCH_IN_SCRATCH(error, scratch, stored = write_entry(scratch, name, pieces, count));
  stoker_error_release(error);
  return stored;
}
