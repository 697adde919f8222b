#include "stoker/npz.h"

#include <string.h>

#if STOKER_NPZ
#include <zip.h>
#endif

#include "common/process.h"
#include "stoker/npy.h"

static const char SUFFIX[] = ".npy";
enum { SUFFIX_SIZE = sizeof SUFFIX - 1 };

static bool names_array(const char *name, size_t size) {
  return size >= SUFFIX_SIZE && !memcmp(name + size - SUFFIX_SIZE, SUFFIX, SUFFIX_SIZE);
}

// One that ends before its first member's name is taken for a damaged one.
bool is_npz(file_contents file) {
  enum { NAME_SIZE_AT = 26, NAME_AT = 30 };
  if (!file_starts_with(file, "PK\3\4")) return false;
  if (file.size < NAME_AT) return true;
  const size_t name_size = file.data[NAME_SIZE_AT] | (size_t)file.data[NAME_SIZE_AT + 1] << 8;
  return name_size > file.size - NAME_AT || names_array((const char *)file.data + NAME_AT, name_size);
}

#if STOKER_NPZ

// Returns NULL, or the problem.
static const char *read_member(zip_t *zip, zip_uint64_t index, file_contents file, npz_archive *into) {
  enum { BEST_DEFLATION = 1032 };
  zip_stat_t entry;
  if (zip_stat_index(zip, index, 0, &entry)) return format("%s", zip_strerror(zip));
  if (!names_array(entry.name, strlen(entry.name))) return NULL;
  if (entry.size / BEST_DEFLATION > file.size) return "an array claims an impossible size";
  const char *name = format("%.*s", (int)strlen(entry.name) - SUFFIX_SIZE, entry.name);
  const file_contents contents = {format("%s: %s", file.path, name), allocate(entry.size + 1, 1), entry.size};

  zip_file_t *member = zip_fopen_index(zip, index, 0);
  if (!member) return format("%s", zip_strerror(zip));
  // libzip compares the checksum when it is asked for more than there is.
  const bool whole =
      zip_fread(member, contents.data, entry.size) == (zip_int64_t)entry.size && !zip_fread(member, &(char){0}, 1);
  zip_fclose(member);
  if (!whole || !is_npy(contents)) return format("'%s' is not the array that was saved", name);
  APPEND(into->members, into->count, (npz_member){name, contents});
  return NULL;
}

npz_archive read_npz(file_contents file) {
  zip_error_t error;
  zip_error_init(&error);
  zip_source_t *source = zip_source_buffer_create(file.data, file.size, 0, &error);
  zip_t *zip = source ? zip_open_from_source(source, ZIP_RDONLY, &error) : NULL;
  const char *problem = zip ? NULL : format("%s", zip_error_strerror(&error));
  zip_error_fini(&error);
  if (!zip) zip_source_free(source);

  npz_archive archive = {0};
  for (zip_int64_t i = 0; !problem && i < zip_get_num_entries(zip, 0); i++)
    problem = read_member(zip, (zip_uint64_t)i, file, &archive);
  zip_discard(zip);
  if (problem) {
    fail(STOKER_INVALID_ARGUMENT, "Copy it again, or save it again with numpy.savez.",
         "'%s' is damaged, or is not an .npz file: %s", file.path, problem);
  }
  return archive;
}

#else

npz_archive read_npz(file_contents file) {
  fail(STOKER_UNSUPPORTED, "Give .npy files, or build Stoker with libzip and -DSTOKER_NPZ=ON.",
       "cannot read '%s': this command was built without .npz files", file.path);
}

#endif
