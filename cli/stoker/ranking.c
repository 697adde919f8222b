#include "stoker/ranking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/process.h"

strings read_labels(const char *path) {
  static const char byte_order_mark[] = "\xEF\xBB\xBF", hint[] = "Save it as UTF-8 text, with one label a line.";
  file_contents file = read_file(path);
  const char *text = (const char *)file.data;
  if (strlen(text) != file.size) fail(STOKER_INVALID_ARGUMENT, hint, "'%s' is UTF-16, or not text", path);
  if (file_starts_with(file, byte_order_mark)) text += strlen(byte_order_mark);

  strings labels = split(text, strchr(text, '\n') ? "\n" : "\r");
  for (size_t i = 0; i < labels.count; i++) {
    for (const char *cursor = labels.items[i] = trimmed(labels.items[i]); *cursor;) {
      if (next_character(&cursor) == NOT_UTF8)
        fail(STOKER_INVALID_ARGUMENT, hint, "line %zu of '%s' is not UTF-8", i + 1, path);
    }
  }
  while (labels.count && !*labels.items[labels.count - 1]) labels.count--;
  if (!labels.count) fail(STOKER_INVALID_ARGUMENT, hint, "'%s' holds no labels", path);
  return labels;
}

size_t class_count(array scores) {
  if (is_opaque_type(scores.type) || !scores.count) return 0;
  for (int axis = scores.shape.rank - 1; axis > 0; axis--) {
    if (scores.shape.dims[axis] != 1) return (size_t)scores.shape.dims[axis];
  }
  return scores.shape.rank == 1 ? scores.count : 1;
}

typedef struct candidate {
  double score;
  size_t index;
} candidate;

// Best first; NaN last; ties by index.
static int compare_candidates(const void *left, const void *right) {
  const candidate *a = left, *b = right;
  if (!isnan(a->score) != !isnan(b->score)) return isnan(a->score) ? 1 : -1;
  int order = (a->score < b->score) - (a->score > b->score);
  return order ? order : (a->index > b->index) - (a->index < b->index);
}

json *rank_classes(array scores, size_t top, strings labels) {
  size_t classes = class_count(scores);
  candidate *candidates = NEW_ARRAY(candidate, classes);
  json *rows = json_array();
  for (size_t start = 0; start < scores.count; start += classes) {
    for (size_t i = 0; i < classes; i++) candidates[i] = (candidate){get_element(scores, start + i), i};
    qsort(candidates, classes, sizeof *candidates, compare_candidates);
    json *row = json_append(rows, json_array());
    for (size_t place = 0; place < top && place < classes; place++) {
      size_t index = candidates[place].index;
      json *entry = json_append(row, json_object());
      json_set(entry, "index", json_integer((int64_t)index));
      json_set(entry, "score", element_as_json(scores, start + index));
      if (labels.count) json_set(entry, "label", json_string(labels.items[index]));
    }
  }
  return rows;
}
