#include "stoker/ranking.h"

#include <math.h>
#include <stdlib.h>

#include "common/process.h"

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
