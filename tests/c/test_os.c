// The contracts of base/os.h, which POSIX and Windows must both keep.
#include <string.h>

#include "base/input.h"
#include "base/os.h"
#include "base/text.h"
#include "harness.h"

// A folder without files, under the working folder.
static const char *folder(arena *arena, const char *name) {
  const char *path = format(arena, "os scratch/Größe 模型/%s", name);
  assert_true(os_make_folder(arena, path));
  const os_file_list left = os_list_folder(arena, path);
  EACH (file, left) os_remove_file(file.path);
  return path;
}

static span text_span(const char *text) { return (span){text, strlen(text)}; }

static void assert_holds(span bytes, const char *text) {
  assert_int_equal(bytes.size, strlen(text));
  assert_memory_equal(bytes.data, text, bytes.size);
}

TEST(a_file_that_was_read_can_be_replaced) {
  const char *parent = folder(arena, "replace"), *path = format(arena, "%s/två ord", parent);
  os_write_file(path, (span[]){text_span("old\n"), text_span(""), text_span("\x1a\r\n")}, 3);
  struct arena *reading = arena_create(arena);
  const span old = read_file(reading, path);
  os_write_file(path, (span[]){text_span("new")}, 1);
  assert_holds(old, "old\n\x1a\r\n");
  assert_holds(read_file(arena, path), "new");

  arena_destroy(reading);
  const os_file_list files = os_list_folder(arena, parent);
  assert_int_equal(files.count, 1);
  assert_string_equal(files.items[0].path, path);
  assert_int_equal(files.items[0].size, 3);
}

TEST(files_are_empty_appended_to_and_removed) {
  const char *path = format(arena, "%s/log", folder(arena, "append"));
  os_write_file(path, NULL, 0);
  assert_int_equal(read_file(arena, path).size, 0);
  os_append_to_file(path, text_span("one "));
  os_append_to_file(path, text_span("two"));
  struct arena *reading = arena_create(arena);
  assert_holds(read_file(reading, os_real_path(arena, path)), "one two");
  arena_destroy(reading);
  os_remove_file(path);
  assert_false(os_file_exists(path));
  assert_null(os_real_path(arena, path));
}

TEST(failures_name_the_path_and_leave_nothing) {
  const char *parent = folder(arena, "fail"), *inner = folder(arena, "fail/inner");
  const span bytes = text_span("x");
  assert_fails_with(read_file(arena, os_path_beside(arena, inner, "absent")), "模型/fail/absent'");
  assert_fails_with(read_file(arena, inner), "directory");
  assert_fails_with(os_write_file(inner, &bytes, 1), "directory");
  assert_fails_with(os_write_file(format(arena, "%s/absent/file", parent), &bytes, 1), "cannot write");
  assert_int_equal(os_list_folder(arena, parent).count, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_file_that_was_read_can_be_replaced),
      cmocka_unit_test(files_are_empty_appended_to_and_removed),
      cmocka_unit_test(failures_name_the_path_and_leave_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
