// Layers that choose elements by indices, or find indices.
#include <math.h>

#include "../lower.h"

static void require_explicit_batch(const lowering *l) {
  if (l->lead) REFUSE("Create the network with the flag EXPLICIT_BATCH.", "it cannot have an implicit batch");
}

// ---- Gather ----

static bool leads_with_ones(lowering *l, onnx_value x, int count) {
  const trt_dims leading = trt_make_dims(trt_shape(l, x).d, count);
  return trt_volume(&leading) == 1;
}

static onnx_value drop_leading(lowering *l, onnx_value x, int count) {
  return count ? trt_reshape(l, x, trt_sizes(l, x, count, trt_rank(l, x))) : x;
}

static onnx_value ones(lowering *l, int count) { return trt_list(l, trt_filled_dims(count, 1)); }

// The first `shared` axes of the data and of the indices go together, and broadcast.
static onnx_value gather_in_batches(lowering *l, onnx_value x, onnx_value indices, int axis, int shared) {
  const int rank = trt_rank(l, x), index_rank = trt_rank(l, indices);
  if (axis < shared || index_rank < shared)
    REFUSE("Gather along an axis after the elementwise ones.", "its axis is among its elementwise dimensions");
  if (leads_with_ones(l, indices, shared))
    return OP("Gather", IN(x, drop_leading(l, indices, shared)), INT("axis", axis));
  if (leads_with_ones(l, x, shared) && axis == shared) return OP("Gather", IN(drop_leading(l, x, shared), indices));
  const onnx_value batch = trt_sizes(l, indices, 0, shared), each = trt_sizes(l, indices, shared, index_rank);
  onnx_value flat = trt_reshape(
      l, indices,
      JOIN(batch, ones(l, axis - shared), OP("ReduceProd", IN(JOIN(LIST(1), each))), ones(l, rank - axis - 1)));
  flat = OP("Expand", IN(flat, JOIN(trt_sizes(l, x, 0, axis), LIST(1), trt_sizes(l, x, axis + 1, rank))));
  const onnx_value y =
      OP("GatherElements", IN(OP("Expand", IN(x, JOIN(batch, ones(l, rank - shared)))), flat), INT("axis", axis));
  return trt_reshape(l, y, JOIN(trt_sizes(l, y, 0, axis), each, trt_sizes(l, y, axis + 1, rank)));
}

onnx_value trt_lower_gather(lowering *l) {
  enum { DEFAULT, ELEMENT, ND };
  const int64_t mode = trt_get_integer(l, "mode");
  const int shared = (int)trt_get_integer(l, "num_elementwise_dims") + l->lead;
  if (mode != DEFAULT) trt_share_batch(l, l->in, 2);
  if (mode == ND) return OP("GatherND", IN(l->in[0], trt_cast(l, l->in[1], STOKER_INT64)), INT("batch_dims", shared));
  const int axis = trt_get_axis(l, "axis", trt_rank(l, l->in[0]));
  return mode == ELEMENT ? OP("GatherElements", l->in, INT("axis", axis))
                         : gather_in_batches(l, l->in[0], l->in[1], axis, shared);
}

onnx_value trt_lower_scatter(lowering *l) {
  const onnx_value updates = trt_cast(l, l->in[2], trt_type(l, l->in[0]));
  require_explicit_batch(l);
  if (trt_get_integer(l, "mode")) return OP("ScatterND", IN(l->in[0], trt_cast(l, l->in[1], STOKER_INT64), updates));
  return OP("ScatterElements", IN(l->in[0], l->in[1], updates),
            INT("axis", trt_get_axis(l, "axis", trt_rank(l, l->in[0]))));
}

onnx_value trt_lower_one_hot(lowering *l) {
  const int axis = trt_get_axis(l, "axis", trt_rank(l, l->in[0]) + 1);
  return OP("OneHot", IN(l->in[0], trt_as_list(l, l->in[2]), trt_reshape(l, l->in[1], LIST(2))), INT("axis", axis));
}

onnx_value trt_lower_reverse_sequence(lowering *l) {
  require_explicit_batch(l);
  const int rank = trt_require_rank(l, 0, 2, 8), batch = trt_get_axis(l, "batch_axis", rank),
            sequence = trt_get_axis(l, "sequence_axis", rank);
  if (batch == sequence) REFUSE("Name two different axes.", "its batch and its sequence are both axis %d", batch);
  const int moved = sequence + (sequence < batch);
  const onnx_value x = trt_move_axis(l, trt_move_axis(l, l->in[0], batch, 0), moved, 1);
  const onnx_value y =
      OP("ReverseSequence", IN(x, trt_cast(l, l->in[1], STOKER_INT64)), INT("batch_axis", 0), INT("time_axis", 1));
  return trt_move_axis(l, trt_move_axis(l, y, 1, moved), 0, batch);
}

// ---- Finding ----

onnx_value trt_lower_non_zero(lowering *l) {
  require_explicit_batch(l);
  return trt_cast(l, OP("NonZero", l->in), STOKER_INT32);
}

onnx_value trt_lower_top_k(lowering *l) {
  const int64_t axis = trt_get_axes(l, "axes", trt_rank(l, l->in[0]), true).d[0];
  const onnx_value count = trt_optional(l, 1) ? trt_as_list(l, l->in[1]) : LIST(trt_get_integer(l, "k"));
  const onnx_value *found =
      OPS(2, "TopK", IN(l->in[0], count), INT("axis", axis), INT("largest", !trt_get_integer(l, "op")));
  l->out[1] = trt_cast(l, found[1], l->layer->node ? STOKER_INT64 : STOKER_INT32);
  return found[0];
}

// Only an image's best few candidates take part.
static onnx_value limit_candidates(lowering *l, onnx_value scores) {
  const int64_t limit = trt_get_integer(l, "topk_box_limit");
  const trt_dims each = trt_remove_axis(trt_shape(l, scores), 0);
  if (trt_volume(&each) >= 0 && trt_volume(&each) <= limit) return scores;
  const onnx_value flat = OP("Flatten", IN(scores));
  const onnx_value *best =
      OPS(2, "TopK", IN(flat, OP("Min", IN(trt_sizes(l, flat, 1, 2), LIST(limit)))), INT("axis", 1));
  const onnx_value nothing = OP("Expand", IN(trt_like(l, flat, -INFINITY), OP("Shape", IN(flat))));
  return trt_reshape(l, OP("ScatterElements", IN(nothing, best[1], best[0]), INT("axis", 1)), OP("Shape", IN(scores)));
}

static onnx_value sort_rows(lowering *l, onnx_value rows, onnx_value keys, bool descending) {
  return OP("Gather", IN(rows, OPS(2, "TopK", IN(keys, trt_sizes(l, rows, 0, 1)), INT("largest", descending))[1]));
}

static onnx_value column(lowering *l, onnx_value rows, int index) {
  return OP("Gather", IN(rows, LIST(index)), INT("axis", 1));
}

static onnx_value threshold(lowering *l, int input) {
  return trt_reshape(
      l, trt_optional(l, input) ? trt_cast(l, l->in[input], STOKER_FLOAT32) : trt_number(l, STOKER_FLOAT32, 0),
      LIST(1));
}

// Gives rows of image, class and box, by image and then by falling score.
onnx_value trt_lower_nms(lowering *l) {
  require_explicit_batch(l);
  trt_require_rank(l, 1, 3, 3);
  const bool box_per_class = trt_require_rank(l, 0, 3, 4) == 4;
  const onnx_value scores = trt_move_axis(l, limit_candidates(l, trt_cast(l, l->in[1], STOKER_FLOAT32)), 2, 1);
  onnx_value boxes = trt_cast(l, l->in[0], STOKER_FLOAT32), candidates = scores;
  if (box_per_class) {  // each class becomes an image of its own
    boxes = trt_merge_leading(
        l, OP("Expand", IN(trt_move_axis(l, boxes, 2, 1), JOIN(OP("Shape", IN(scores)), LIST(4)))), 2);
    candidates = OP("Unsqueeze", IN(trt_merge_leading(l, scores, 1), LIST(1)));
  }
  onnx_value rows =
      OP("NonMaxSuppression", IN(boxes, candidates, trt_as_list(l, l->in[2]), threshold(l, 3), threshold(l, 4)),
         INT("center_point_box", trt_get_integer(l, "bounding_box_format")));
  if (box_per_class) {
    const onnx_value group = column(l, rows, 0), classes = trt_sizes(l, scores, 1, 2);
    rows = OP("Concat", IN(OP("Div", IN(group, classes)), OP("Mod", IN(group, classes)), column(l, rows, 2)),
              INT("axis", 1));
  }
  rows = sort_rows(l, rows, OP("GatherND", IN(scores, rows)), true);
  rows = sort_rows(l, rows, OP("Squeeze", IN(column(l, rows, 0), LIST(1))), false);
  l->out[1] = trt_cast(l, OP("Squeeze", IN(trt_sizes(l, rows, 0, 1), LIST(0))), STOKER_INT32);
  return trt_cast(l, rows, STOKER_INT32);
}
