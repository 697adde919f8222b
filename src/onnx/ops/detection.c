// Non-maximum suppression: ONNX's, and TensorRT's stock plugins for it. The plugins' results have a fixed number of
// slots, so nothing is read back from the device.
#include <math.h>

#include "onnx/ops/boxes.h"
#include "onnx/ops/stock.h"

// ---- Suppression within each class ----

typedef struct candidates {
  value *order, *scores;  // [B,C,n], best first
  value *boxes;           // [B,C,n,4]
} candidates;

// The best `count` of each class, from boxes [B,1 or C,N,4] and scores [B,C,N]. `least_score` may be NULL.
static candidates best_of_each_class(graph *g, value *boxes, value *scores, value *least_score, dim count) {
  ir_require_equal(g, dim_of(boxes, 2), dim_of(scores, 2), "the number of boxes");
  ir_require_equal(g, dim_of(boxes, 0), dim_of(scores, 0), "the batch size of the boxes");
  // NaN sorts first, and must not take the place of a real score.
  value *keys = least_score ? or_lowest(g, less(g, least_score, scores), scores) : scores;
  candidates best = {.order = ir_sort(g, keys, 2, count, true)};
  best.scores = in_order(g, scores, 2, best.order);
  best.boxes = in_order(g, boxes, 2, ir_unsqueeze(g, best.order, 3));
  return best;
}

// From rows of a centre, a size and an angle, to those of graph/rotated_box.h.
static value *rotated_boxes(graph *g, value *rows) {
  ir_require_equal(g, dim_of(rows, 3), ir_dim(g, 5), "the number of coordinates of a rotated box");
  value *box = ir_slice_axis(g, rows, 3, ir_dim(g, 0), ir_dim(g, 4)), *angle = pick(g, rows, 3, 4);
  value *parts[] = {pair(g, box, 0), times(g, ir_unary(g, FN_ABS, pair(g, box, 1)), 0.5), ir_unary(g, FN_COS, angle),
                    ir_unary(g, FN_SIN, angle)};
  return ir_concat(g, parts, COUNT_OF(parts), 3);
}

// As OP_NMS takes them.
static value *prepared(graph *g, value *boxes, nms_rule rule) {
  return (rule.rotated ? rotated_boxes : low_corner_first)(g, boxes);
}

// Whether each is kept.
static value *suppress(graph *g, value *boxes, value *eligible, value *threshold, value *enough, nms_rule rule) {
  value *kept = ir_nms(g, merge_axes(g, boxes, 0, 2), ir_integer(g, STOKER_INT64, 0), merge_axes(g, eligible, 0, 2),
                       threshold, enough, rule);
  return ir_reshape(g, kept, shape_of(eligible));
}

// Rows of a batch entry, a class and a box. Any of the three limits may be NULL.
static value *list_survivors(call *c, value *boxes, value *scores, value *most, value *overlap, value *least_score,
                             nms_rule rule) {
  enum { MANY_CLASSES = 16 };
  graph *g = c->g;
  ir_require_rank(boxes, 3, "the tensor of boxes");
  ir_require_rank(scores, 3, "the tensor of scores");
  dim count = dim_of(scores, 2);
  if (least_score) {
    // Few scores pass as a rule, so it pays to learn how many, and to sort only those.
    value *passes = ir_cast(g, less(g, least_score, merge_axes(g, scores, 0, 2)), STOKER_INT32);
    value *passing = ir_reduce(g, COMBINE_MAX, ir_reduce(g, COMBINE_SUM, passes, AXIS(1)), AXIS(0));
    count = dim_min(count, *ir_read_dims(g, ir_binary_number(g, FN_MAX, passing, 0), 0, DIM_LARGEST_SIZE));
  }
  // Many classes choose more boxes than there are.
  const bool prepares_all = dim_of(scores, 1)->low >= MANY_CLASSES;
  boxes = ir_unsqueeze(g, boxes, 1);
  candidates best = best_of_each_class(g, prepares_all ? prepared(g, boxes, rule) : boxes, scores, least_score, count);
  if (!prepares_all) best.boxes = prepared(g, best.boxes, rule);
  value *eligible = least_score ? less(g, least_score, best.scores) : ir_full(g, STOKER_BOOL, shape_of(best.scores), 1);
  value *kept = suppress(g, best.boxes, eligible, overlap ? overlap : number_like(g, boxes, 0), most, rule);

  value *place = ir_prefix(g, COMBINE_SUM, ir_cast(g, kept, STOKER_INT64), 2);
  value *chosen = most ? both(g, kept, at_most(g, place, most)) : kept;
  value *position = true_positions(c, ir_along(g, chosen, 0, 1)), *classes = ir_dim_value(g, dim_of(scores, 1));
  value *row = ir_unsqueeze(g, divide(g, position, ir_dim_value(g, count)), 1);
  value *box = ir_unsqueeze(g, in_order(g, ir_along(g, best.order, 0, 1), 0, position), 1);
  return ir_concat(g, (value *[]){divide(g, row, classes), ir_binary(g, FN_MOD, row, classes), box}, 3, 1);
}

static value *non_max_suppression(call *c) {
  graph *g = c->g;
  value *boxes = input_of_rank(c, 0, 1), *most = scalar_input(c, 2);
  if (integer_attribute(c, "center_point_box", 0)) boxes = corners_around(g, pair(g, boxes, 0), pair(g, boxes, 1));
  return list_survivors(c, boxes, input(c, 1), most ? most : ir_integer(g, STOKER_INT64, 0), scalar_input(c, 3),
                        scalar_input(c, 4), (nms_rule){0});
}

// MMDeploy's.
static value *rotated_nms(call *c) {
  value *boxes = real_input(c, 0, 3), *scores = real_input(c, 1, 3);
  return list_survivors(c, boxes, scores, NULL, number_like(c->g, boxes, required_float(c, "iou_threshold")),
                        number_like(c->g, scores, required_float(c, "score_threshold")), (nms_rule){.rotated = true});
}

static const operator_entry entries[] = {
    {"NonMaxSuppression", non_max_suppression, 0},
};
OPERATOR_FAMILY(detection, "", entries);

// ---- TensorRT's plugins ----

static value *is_foreground(call *c, value *class, const char *background) {
  return differs(c->g, class, ir_integer(c->g, STOKER_INT64, integer_attribute(c, background, -1)));
}

typedef struct class_search {
  double least_score, overlap;
  int64_t candidates, slots, background;  // the first is for each class
  nms_rule rule;
} class_search;

// From FP32 boxes [B,N,1 or C,4] and scores [B,N,C]. An empty slot's class is -1, and so is its entry in `locations`,
// which tells which of the N each slot holds, and may be NULL.
static detections search_classes(graph *g, value *boxes, value *scores, class_search how, value **locations) {
  value *least_score = number_like(g, scores, how.least_score);
  scores = ir_move_axis(g, scores, 2, 1);
  const dim count = dim_min(ir_dim(g, how.candidates), dim_of(scores, 2));
  candidates best = best_of_each_class(g, ir_move_axis(g, boxes, 2, 1), scores, least_score, count);
  value *class = ir_broadcast(g, positions(g, STOKER_INT64, dim_of(scores, 1), 1, 3), shape_of(best.scores));
  value *foreground = differs(g, class, ir_integer(g, STOKER_INT64, how.background));
  value *kept = suppress(g, prepared(g, best.boxes, how.rule), both(g, less(g, least_score, best.scores), foreground),
                         number_like(g, boxes, how.overlap), ir_integer(g, STOKER_INT64, how.slots), how.rule);

  value *none = number_like(g, class, -1);
  kept = merge_axes(g, kept, 1, 3);
  boxes = merge_axes(g, best.boxes, 1, 3);
  scores = merge_axes(g, best.scores, 1, 3);
  detections found = fill_slots(g, kept, boxes, scores, merge_axes(g, class, 1, 3), how.slots);
  found.class = ir_select(g, found.filled, found.class, none);
  if (locations) {
    value *chosen = fill_slots(g, kept, boxes, scores, merge_axes(g, best.order, 1, 3), how.slots).class;
    *locations = ir_select(g, found.filled, chosen, none);
  }
  return found;
}

static detections detect_by_class(call *c, value *boxes, value *scores, double least_score, double overlap) {
  const bool pixels = !integer_attribute(c, "isNormalized", 1);
  const class_search how = {
      least_score,
      overlap,
      positive_attribute(c, "topK", 0),
      positive_attribute(c, "keepTopK", 0),
      integer_attribute(c, "backgroundLabelId", -1),
      {.pixel_areas = pixels, .pixel_overlap = pixels && integer_attribute(c, "caffeSemantics", 1)}};
  return search_classes(c->g, boxes, scores, how, NULL);
}

// Boxes as [B,N,1 or C,4] and scores as [B,N,C], whatever axes of size 1 they come with.
static void read_boxes_and_scores(call *c, value **boxes, value **scores) {
  graph *g = c->g;
  *boxes = real_input(c, 0, 3);
  if (rank_of(*boxes) == 3) *boxes = ir_unsqueeze(g, *boxes, 2);
  ir_require_rank(*boxes, 4, "the tensor of boxes");
  *scores = real_input(c, 1, 3);
  *scores = squeeze_axes(g, *scores, axis_range(3, rank_of(*scores)));
  ir_require_equal(g, dim_of(*boxes, 0), dim_of(*scores, 0), "the batch size of the boxes");
  ir_require_equal(g, dim_of(*boxes, 1), dim_of(*scores, 1), "the number of boxes");
  if (!dim_is(dim_of(*boxes, 2), 1))
    ir_require_equal(g, dim_of(*boxes, 2), dim_of(*scores, 2), "the number of boxes for each location");
}

static void set_detection_outputs(call *c, const detections *found, stoker_type class_type) {
  set_output(c, 1, ir_cast(c->g, found->boxes, element_of(input(c, 0))));
  set_output(c, 2, ir_cast(c->g, found->scores, element_of(input(c, 0))));
  set_output(c, 3, ir_cast(c->g, found->class, class_type));
}

enum { IMPLICIT_BATCH, DYNAMIC };

static value *batched_nms(call *c) {
  graph *g = c->g;
  value *boxes, *scores;
  read_boxes_and_scores(c, &boxes, &scores);
  ir_require_equal(g, dim_of(scores, 2), ir_dim(g, positive_attribute(c, "numClasses", 0)), "the number of classes");
  detections found =
      detect_by_class(c, boxes, scores, required_float(c, "scoreThreshold"), required_float(c, "iouThreshold"));
  if (integer_attribute(c, "clipBoxes", 1)) found.boxes = clamp(g, found.boxes, 0, 1);
  set_detection_outputs(c, &found, element_of(input(c, 0)));
  return c->variant == DYNAMIC ? found.count : ir_squeeze(g, found.count, 1);
}

enum { UPRIGHT, ROTATED };

// MMDeploy's gives rows of a box and a score, their classes, and their boxes' numbers. A limit of -1 is none.
static value *mmdeploy_nms(call *c) {
  graph *g = c->g;
  value *boxes, *scores, *locations;
  read_boxes_and_scores(c, &boxes, &scores);
  ir_require_equal(g, dim_of(scores, 2), ir_dim(g, positive_attribute(c, "num_classes", 0)), "the number of classes");
  const class_search how = {required_float(c, "score_threshold"),
                            required_float(c, "iou_threshold"),
                            integer_attribute(c, "topk", -1) < 0 ? INT32_MAX : positive_attribute(c, "topk", 0),
                            positive_attribute(c, "keep_topk", 0),
                            integer_attribute(c, "background_label_id", -1),
                            {.rotated = c->variant == ROTATED}};
  detections found = search_classes(g, boxes, scores, how, &locations);
  if (integer_attribute(c, "clip_boxes", 1)) found.boxes = clamp(g, found.boxes, 0, 1);
  set_output(c, 1, ir_cast(g, found.class, STOKER_INT32));
  set_output(c, 2, ir_cast(g, locations, STOKER_INT32));
  return ir_cast(g, join(g, found.boxes, ir_unsqueeze(g, found.scores, 2)), element_of(input(c, 0)));
}

// `boxes` and `anchors` are [B,n,4]; there may be no anchors.
static value *decode_efficient(call *c, value *boxes, value *anchors) {
  graph *g = c->g;
  if (!integer_attribute(c, "box_coding", 0))
    return anchors ? add(g, low_corner_first(g, boxes), low_corner_first(g, anchors)) : boxes;
  return anchors ? corners_from_anchor(g, boxes, pair(g, anchors, 0), pair(g, anchors, 1))
                 : corners_around(g, pair(g, boxes, 0), pair(g, boxes, 1));
}

static value *efficient_nms(call *c) {
  enum { MOST_CANDIDATES = 5000 };
  graph *g = c->g;
  value *boxes, *scores, *anchors = optional_input(c, 2) ? real_input(c, 2, 3) : NULL;
  read_boxes_and_scores(c, &boxes, &scores);
  if (integer_attribute(c, "score_activation", 0)) scores = ir_unary(g, FN_SIGMOID, scores);
  value *least_score = number_like(g, scores, required_float(c, "score_threshold"));
  value *foreground = is_foreground(c, ir_iota(g, dim_of(scores, 2)), "background_class");
  value *pairs = merge_axes(g, or_lowest(g, both(g, at_most(g, least_score, scores), foreground), scores), 1, 3);

  value *order = ir_sort(g, pairs, 1, dim_min(ir_dim(g, MOST_CANDIDATES), dim_of(pairs, 1)), true);
  value *classes = ir_dim_value(g, dim_of(scores, 2)), *class = ir_binary(g, FN_MOD, order, classes);
  value *location = ir_unsqueeze(g, divide(g, order, classes), 2), *best = in_order(g, pairs, 1, order);
  boxes =
      in_order(g, merge_axes(g, boxes, 1, 3), 1, dim_is(dim_of(boxes, 2), 1) ? location : ir_unsqueeze(g, order, 2));
  boxes = decode_efficient(c, boxes, anchors ? in_order(g, anchors, 1, location) : NULL);

  value *rivals = integer_attribute(c, "class_agnostic", 0) ? number_like(g, class, 0) : class;
  value *kept =
      ir_nms(g, low_corner_first(g, boxes), rivals, less(g, number_like(g, best, -INFINITY), best),
             number_like(g, boxes, required_float(c, "iou_threshold")), NULL, (nms_rule){.at_threshold_too = true});
  const detections found = fill_slots(g, kept, boxes, best, class, positive_attribute(c, "max_output_boxes", 0));
  set_detection_outputs(c, &found, STOKER_INT32);
  return found.count;
}

// SSD's box codings. `deltas` is [B,N,1 or C,4], and `priors` [B,2,N,1,4]: corners, then variances.
static value *decode_ssd(call *c, value *deltas, value *priors) {
  enum { CORNER, CENTRE_SIZE, CORNER_SIZE, TENSORFLOW_CENTRE };
  graph *g = c->g;
  const int64_t coding = integer_attribute(c, "codeType", TENSORFLOW_CENTRE);
  if (coding < CORNER || coding > TENSORFLOW_CENTRE) fail_invalid_model("attribute 'codeType' must be from 0 to 3");
  value *prior = ir_squeeze(g, pick(g, priors, 1, 0), 1), *low = pair(g, prior, 0), *high = pair(g, prior, 1);
  value *size = subtract(g, high, low);
  if (coding == TENSORFLOW_CENTRE)
    deltas = join(g, ir_reverse(g, pair(g, deltas, 0), 3), ir_reverse(g, pair(g, deltas, 1), 3));
  if (coding == TENSORFLOW_CENTRE || !integer_attribute(c, "varianceEncodedInTarget", 0))
    deltas = multiply(g, deltas, ir_squeeze(g, pick(g, priors, 1, 1), 1));
  if (coding == CORNER) return add(g, prior, deltas);
  if (coding == CORNER_SIZE) return add(g, prior, multiply(g, deltas, join(g, size, size)));
  return corners_from_anchor(g, deltas, times(g, add(g, low, high), 0.5), size);
}

static value *ssd_input(call *c, int role) {
  static const int usual_order[] = {0, 2, 1};
  const integer_list order = integers_attribute(c, "inputOrder");
  if (order.count && order.count != 3) fail_invalid_model("attribute 'inputOrder' must have 3 entries");
  return real_input(c, order.count ? normalise_axis(order.items[role], 3) : usual_order[role], 2);
}

static value *ssd_nms(call *c) {
  graph *g = c->g;
  value *deltas = ssd_input(c, 0), *scores = ssd_input(c, 1), *priors = ssd_input(c, 2);
  // As GridAnchor_TRT gives them, for every image.
  if (c->variant == IMPLICIT_BATCH && rank_of(priors) == 3 && dim_is(dim_of(priors, 0), 2) &&
      dim_is(dim_of(priors, 2), 1))
    priors = ir_unsqueeze(g, priors, 0);
  const dim one = ir_dim(g, 1), four = ir_dim(g, 4), classes = ir_dim(g, positive_attribute(c, "numClasses", 0));
  const dim batch = dim_of(scores, 0),
            count = dim_over(shape_product(g->module->dims, &priors->type.shape, 1, rank_of(priors)), 8);
  priors = ir_reshape(g, priors, SHAPE(dim_of(priors, 0), ir_dim(g, 2), count, one, four));
  deltas = ir_reshape(g, deltas, SHAPE(batch, count, integer_attribute(c, "shareLocation", 1) ? one : classes, four));
  scores = ir_reshape(g, scores, SHAPE(batch, count, classes));
  if (integer_attribute(c, "confSigmoid", 0)) scores = ir_unary(g, FN_SIGMOID, scores);
  const detections found = detect_by_class(c, decode_ssd(c, deltas, priors), scores,
                                           required_float(c, "confidenceThreshold"), required_float(c, "nmsThreshold"));

  value *image = ir_broadcast(g, positions(g, STOKER_FLOAT32, batch, 0, 2), shape_of(found.scores));
  value *columns[] = {image, ir_cast(g, found.class, STOKER_FLOAT32), found.scores, clamp(g, found.boxes, 0, 1)};
  for (int i = 0; i < 3; i++) columns[i] = ir_unsqueeze(g, columns[i], 2);
  set_output(c, 1, ir_along(g, ir_bitcast(g, found.count, STOKER_FLOAT32), 0, 4));
  return ir_cast(g, ir_unsqueeze(g, ir_concat(g, columns, 4, 2), 1), element_of(input(c, 0)));
}

static const operator_entry plugin_entries[] = {
    {"BatchedNMSDynamic_TRT", batched_nms, DYNAMIC},
    {"BatchedNMS_TRT", batched_nms, IMPLICIT_BATCH},
    {"EfficientNMS_TRT", efficient_nms, 0},
    {"NMSDynamic_TRT", ssd_nms, DYNAMIC},
    {"NMS_TRT", ssd_nms, IMPLICIT_BATCH},
    {"NMSRotated", rotated_nms, 0},
    {"TRTBatchedNMS", mmdeploy_nms, UPRIGHT},
    {"TRTBatchedRotatedNMS", mmdeploy_nms, ROTATED},
};
OPERATOR_FAMILY(detection_plugin, ANY_DOMAIN, plugin_entries);
