#include "common/files.h"

#include <errno.h>
#include <string.h>

#include "common/process.h"
#include "common/system.h"

typedef struct output {
  const char *path;
  const char *unfinished;  // what to remove on failure; for a folder, `path` itself
  FILE *file;
} output;

static output *outputs;
static size_t output_count;
static const char **protected_paths;
static size_t protected_count;
static const char **destinations;
static size_t destination_count;

static _Noreturn void fail_reading(const char *path) {
  fail(STOKER_IO_ERROR, "Check the path, and that you may read the file.", "cannot read '%s': %s", path,
       strerror(errno));
}

static _Noreturn void fail_writing(const char *path) {
  fail(STOKER_IO_ERROR, "Check that the folder exists, that you may write to it, and that the disk has room.",
       "cannot write '%s': %s", path, strerror(errno));
}

file_contents read_unprotected(const char *path) {
  FILE *stream = open_file(path, "rb");
  if (!stream) fail_reading(path);
  size_t capacity = 1 << 16;
  if (kind_of_path(path) == PATH_FILE && !fseek(stream, 0, SEEK_END)) {
    long length = ftell(stream);
    if (length > 0) capacity = (size_t)length + 1;
    if (fseek(stream, 0, SEEK_SET)) fail_reading(path);
  }
  file_contents file = {path, allocate(capacity, 1), 0};
  while ((file.size += fread(file.data + file.size, 1, capacity - file.size, stream)) == capacity) {
    check(NULL);
    file.data = memcpy(allocate(capacity, 2), file.data, capacity);
    capacity *= 2;
  }
  if (ferror(stream)) fail_reading(path);
  fclose(stream);
  return file;
}

file_contents read_file(const char *path) {
  protect_file(path);
  return read_unprotected(path);
}

file_contents read_signature(const char *path) {
  FILE *stream = open_file(path, "rb");
  if (!stream) fail_reading(path);
  file_contents start = {path, allocate(SIGNATURE_SIZE + 1, 1), 0};
  start.size = fread(start.data, 1, SIGNATURE_SIZE, stream);
  fclose(stream);
  return start;
}

bool file_starts_with(file_contents file, const char *prefix) {
  return !strncmp((const char *)file.data, prefix, strlen(prefix));
}

void protect_file(const char *path) { APPEND(protected_paths, protected_count, path); }

static void close_newest_output(void) {
  output *newest = output_count ? &outputs[output_count - 1] : NULL;
  if (!newest || !newest->file) return;
  FILE *file = newest->file;
  newest->file = NULL;
  bool failed = ferror(file);
  if (fclose(file) || failed) fail_writing(newest->path);
}

static const char *name_in_folder(const char *path) {
  for (const char *cursor = path; *cursor; cursor++)
    if (strchr("/\\", *cursor)) path = cursor + 1;
  return path;
}

// Also where the file does not exist yet.
static bool is_same_place(const char *a, const char *b) {
  const char *a_name = name_in_folder(a), *b_name = name_in_folder(b);
  return is_same_file(a, b) || (!strcmp(a_name, b_name) && is_same_file(format("%.*s.", (int)(a_name - a), a),
                                                                        format("%.*s.", (int)(b_name - b), b)));
}

static void refuse_same_place(const char *path, const char *other) {
  if (is_same_place(path, other))
    fail_usage("Give each output a path of its own.", "two outputs would overwrite each other in '%s'", path);
}

void claim_destination(const char *path) {
  if (kind_of_path(path) == PATH_DEVICE) return;
  for (size_t i = 0; i < destination_count; i++) refuse_same_place(path, destinations[i]);
  APPEND(destinations, destination_count, path);
}

static output open_output(const char *path) {
  for (size_t i = 0; i < protected_count; i++) {
    if (is_same_file(path, protected_paths[i])) {
      fail(STOKER_INVALID_ARGUMENT, "Give the output another path.", "writing '%s' would destroy an input", path);
    }
  }
  path_kind kind = kind_of_path(path);
  if (kind == PATH_FOLDER) fail(STOKER_IO_ERROR, "Give the path of a file.", "cannot write '%s': it is a folder", path);
  // Renaming must replace neither a link to the file nor a device or a pipe, which is written in place.
  if (kind == PATH_FILE) path = resolve_links(path);
  if (kind == PATH_FILE && !may_write(path)) fail_writing(path);
  const char *unfinished = kind == PATH_DEVICE ? NULL : format("%s.%d-%zu.part", path, process_id(), output_count);
  FILE *file = open_file(unfinished ? unfinished : path, "wb");
  if (!file) fail_writing(path);
  if (kind == PATH_FILE) inherit_permissions(file, path);
  return (output){path, unfinished, file};
}

void check_writable(const char *path) {
  if (kind_of_path(path) == PATH_DEVICE) return;
  claim_destination(path);
  output trial = open_output(path);
  fclose(trial.file);
  remove_path(trial.unfinished);
}

void create_output_folder(const char *path) {
  close_newest_output();
  for (size_t length = 1; length <= strlen(path); length++) {
    if (path[length] && !strchr("/\\", path[length])) continue;
    const char *folder = format("%.*s", (int)length, path);
    if (make_folder(folder)) APPEND(outputs, output_count, (output){folder, folder, NULL});
  }
  if (kind_of_path(path) != PATH_FOLDER) {
    fail(STOKER_IO_ERROR, "Give a folder that you may write to.", "cannot create the folder '%s': %s", path,
         strerror(errno));
  }
}

FILE *create_output(const char *path) {
  close_newest_output();
  for (size_t i = 0; i < output_count; i++)
    if (outputs[i].unfinished) refuse_same_place(path, outputs[i].path);
  output fresh = open_output(path);
  APPEND(outputs, output_count, fresh);
  return fresh.file;
}

void commit_outputs(void) {
  close_newest_output();
  check(NULL);
  for (size_t i = 0; i < output_count; i++) {
    output *each = &outputs[i];
    bool staged = each->unfinished && each->unfinished != each->path;
    if (staged && !replace_file(each->unfinished, each->path)) fail_writing(each->path);
  }
  outputs = NULL;
  output_count = 0;
}

void discard_outputs(void) {
  while (output_count) {
    output *each = &outputs[--output_count];
    if (each->file) fclose(each->file);
    if (each->unfinished) remove_path(each->unfinished);
  }
}

void check_standard_output(void) {
  if (fflush(stdout) || ferror(stdout)) fail_writing("standard output");
}
