// Fails each file operation in turn, and kills the process at each. The linker sends the calls through this file.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/input.h"
#include "base/os.h"
#include "digits.h"
#include "harness.h"

static int operations, doomed, open_files;
static bool fatal;

static bool fails(void) {
  if (++operations != doomed) return false;
  if (fatal) raise(SIGKILL);
  errno = ENOSPC;
  return true;
}

#define WRAP(result, name, ...)      \
  result __real_##name(__VA_ARGS__); \
  result __wrap_##name(__VA_ARGS__)

WRAP(int, open, const char *path, int flags, mode_t mode) {
  const int file = fails() ? -1 : __real_open(path, flags, mode);
  open_files += file >= 0;
  return file;
}

// Linux lets go of the descriptor even where it reports a failure.
WRAP(int, close, int file) {
  open_files--;
  const int result = __real_close(file);
  return fails() ? -1 : result;
}

WRAP(ssize_t, pread, int file, void *to, size_t size, off_t offset) {
  return fails() ? -1 : __real_pread(file, to, size, offset);
}

WRAP(int, fstat, int file, struct stat *status) { return fails() ? -1 : __real_fstat(file, status); }
WRAP(int, fsync, int file) { return (void)file, fails() ? -1 : 0; }
WRAP(int, rename, const char *from, const char *to) { return fails() ? -1 : __real_rename(from, to); }

// Writes are short, as they may be on a disk that is filling up.
WRAP(ssize_t, write, int file, const void *bytes, size_t size) {
  return fails() ? -1 : __real_write(file, bytes, size < 16384 ? size : 16384);
}

static stoker_error *build_save_load_and_run(float *scores) {
  const stoker_options options = cpu_options(1);
  stoker_engine *built = NULL, *loaded = NULL;
  stoker_error *error = stoker_build(DIGITS, &options, &built);
  if (!error) error = stoker_engine_save(built, "digits.engine");
  if (!error) error = stoker_load("digits.engine", &options, &loaded);
  if (!error) error = classify_once(loaded, 1, scores);
  stoker_engine_release(built);
  stoker_engine_release(loaded);
  return error;
}

static const span old_file = {"the old engine", 14};

static bool holds(arena *arena, span expected) {
  const span found = read_file(arena, "digits.engine");
  return found.size == expected.size && !memcmp(found.data, expected.data, found.size);
}

// A run with no fault, which gives the new file and the number of operations.
static span rehearse(arena *arena, float *scores, int *count) {
  const int before = operations;
  assert_ok(build_save_load_and_run(scores));
  *count = operations - before;
  assert_true(*count > 10);
  return read_file(arena, "digits.engine");
}

TEST(any_file_operation_may_fail) {
  float expected[CLASSES], scores[CLASSES];
  int count, refusals = 0;
  const span new_file = rehearse(arena, expected, &count);
  for (int n = 1; n <= count; n++) {
    os_write_file("digits.engine", &old_file, 1);
    const int64_t blocks = heap_live_count();
    doomed = operations + n;
    stoker_error *error = build_save_load_and_run(scores);
    doomed = 0;
    // Only the closing of a file that was read may fail unnoticed.
    assert_true(error ? stoker_error_code(error) == STOKER_IO_ERROR : scores_agree(scores, expected));
    const bool unsaved = error && !strstr(stoker_error_message(error), "cannot read 'digits.engine'");
    refusals += error != NULL;
    stoker_error_release(error);
    assert_int_equal(heap_live_count(), blocks);
    assert_int_equal(open_files, 0);
    assert_true(holds(arena, unsaved ? old_file : new_file));
    assert_int_equal(os_list_folder(arena, ".").count, 1);
  }
  print_message("failed each of %d file operations; %d gave errors\n", count, refusals);
}

TEST(a_kill_leaves_the_old_file_or_the_new) {
  float scores[CLASSES];
  int count, status;
  const span new_file = rehearse(arena, scores, &count);
  for (int n = 1; n <= count; n++) {
    os_write_file("digits.engine", &old_file, 1);
    const pid_t child = fork();
    if (!child) {
      fatal = true;
      doomed = operations + n;
      _exit(build_save_load_and_run(scores) != NULL);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status));
    assert_true(holds(arena, old_file) || holds(arena, new_file));
  }
  const os_file_list left = os_list_folder(arena, ".");
  EACH (file, left) os_remove_file(file.path);
}

int main(void) {
  char folder[] = "/tmp/stoker-faults-XXXXXX";
  if (!mkdtemp(folder) || chdir(folder)) return 1;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(any_file_operation_may_fail),
      cmocka_unit_test(a_kill_leaves_the_old_file_or_the_new),
  };
  return cmocka_run_group_tests(tests, NULL, NULL) || rmdir(folder);
}
