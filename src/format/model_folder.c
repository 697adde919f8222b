#include "format/model_folder.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"
#include "base/size.h"
#include "base/text.h"

// Deep enough for Hugging Face's onnx/model.onnx and Triton's 1/model.onnx.
enum { MOST_DEPTH = 1, MOST_NAMED = 8 };

static bool has_extension(const char *path, const char *const *extensions) {
  const char *dot = strrchr(path, '.');
  while (dot && *extensions && strcasecmp(dot + 1, *extensions) != 0) extensions++;
  return dot && *extensions;
}

static void collect(arena *arena, const char *folder, const char *const *extensions, int depth, os_path_list *found) {
  const os_path_list names = os_list_names(arena, folder);
  EACH (name, names) {
    if (*name == '.') continue;
    const char *path = format(arena, "%s/%s", folder, name);
    if (os_is_folder(path)) {
      if (depth < MOST_DEPTH) collect(arena, path, extensions, depth + 1, found);
    } else if (has_extension(name, extensions)) {
      PUSH(arena, *found, path);
    }
  }
}

static int by_text(const void *a, const void *b) { return strcmp(*(const char *const *)a, *(const char *const *)b); }

const char *find_model_file(arena *arena, const char *path, bool must_be_engine) {
  static const char *const extensions[] = {"onnx", "engine", "stoker", "plan", "trt", NULL};
  if (!os_is_folder(path)) return path;
  os_path_list found = {0};
  collect(arena, path, extensions + must_be_engine, 0, &found);
  if (found.count == 1) return found.items[0];
  if (!found.count && must_be_engine)
    fail(STOKER_IO_ERROR, "Give the path of an engine, which `stoker build MODEL -o ENGINE` makes.",
         "'%s' is a folder with no .engine file", path);
  if (!found.count)
    fail(STOKER_IO_ERROR, "Give the path of an ONNX model or an engine. A checkpoint must first be exported to ONNX.",
         "'%s' is a folder with no .onnx or .engine file", path);

  qsort(found.items, (size_t)found.count, sizeof *found.items, by_text);
  text names = {.arena = arena};
  for (int i = 0; i < MIN(found.count, MOST_NAMED); i++)
    text_add(&names, "%s'%s'", i ? ", " : "", found.items[i] + strlen(path) + 1);
  fail(STOKER_INVALID_ARGUMENT, "Give the path of one of them.", "'%s' is a folder with %d models: %s%s", path,
       found.count, text_get(&names), found.count > MOST_NAMED ? " and more" : "");
}
