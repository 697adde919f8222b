// TensorRT's stock plugins that decode and choose the boxes of Faster R-CNN and Mask R-CNN.
#include "onnx/ops/boxes.h"
#include "onnx/ops/stock.h"

typedef struct suppression {
  int64_t candidates, slots;
  double overlap;
  double margin;  // what each side of a box counts more than the distance of its corners
} suppression;

// Of boxes [B,n,4] with scores and classes [B,n]. A score of minus infinity rules a box out.
static detections choose_boxes(graph *g, value *boxes, value *scores, value *classes, suppression how) {
  value *order = ir_sort(g, scores, 1, dim_min(ir_dim(g, how.candidates), dim_of(scores, 1)), true);
  boxes = in_order(g, boxes, 1, ir_unsqueeze(g, order, 2));
  classes = in_order(g, ir_broadcast(g, classes, shape_of(scores)), 1, order);
  scores = in_order(g, scores, 1, order);
  value *extents = add(g, low_corner_first(g, boxes), real_list(g, (double[]){0, 0, how.margin, how.margin}, 4));
  value *kept = ir_nms(g, extents, classes, less(g, number_like(g, scores, -INFINITY), scores),
                       number_like(g, boxes, how.overlap), NULL, (nms_rule){0});
  return fill_slots(g, kept, boxes, scores, classes, how.slots);
}

static value *one_class(graph *g) { return ir_integer(g, STOKER_INT64, 0); }

// NaN is ruled out too.
static value *from_threshold(graph *g, value *scores, double least) {
  return or_lowest(g, at_most(g, number_like(g, scores, least), scores), scores);
}

static value *last_pixels(graph *g, double first, double second) {
  return real_list(g, (double[]){first - 1, second - 1, first - 1, second - 1}, 4);
}

static value *clip_boxes(graph *g, value *boxes, value *limits) {
  return minimum(g, ir_binary_number(g, FN_MAX, boxes, 0), limits);
}

// ---- Faster R-CNN: x comes first, until the end ----

// [anchors,1,1,2]: the width and height for each size, and each aspect ratio within it.
static value *proposal_anchor_sizes(call *c) {
  graph *g = c->g;
  const number_list sizes = required_numbers(c, "anchor_sizes", 0), ratios = required_numbers(c, "anchor_ratios", 0);
  value *side = ir_along(g, real_list(g, sizes.items, sizes.count), 0, 5);
  value *stretch = ir_unary(g, FN_SQRT, ir_along(g, real_list(g, ratios.items, ratios.count), 1, 5));
  return merge_axes(g, join(g, multiply(g, side, stretch), divide(g, side, stretch)), 0, 2);
}

static value *proposal(call *c) {
  graph *g = c->g;
  value *scores = real_input(c, 0, 4), *deltas = real_input(c, 1, 4), *sizes = proposal_anchor_sizes(c);
  ir_require_rank(scores, 4, "the tensor of scores");
  const dim anchors = ir_require_equal(g, dim_of(scores, 1), dim_of(sizes, 0), "the number of anchors");
  const dim rows = dim_of(scores, 2), columns = dim_of(scores, 3);
  deltas = ir_move_axis(g, ir_reshape(g, deltas, SHAPE(dim_of(scores, 0), anchors, ir_dim(g, 4), rows, columns)), 2, 4);
  value *centres =
      times(g, ir_reverse(g, cell_centres(g, rows, columns), 2), (double)positive_attribute(c, "rpn_stride", 0));
  value *limits =
      last_pixels(g, (double)positive_attribute(c, "input_width", 0), (double)positive_attribute(c, "input_height", 0));
  value *boxes = merge_axes(g, clip_boxes(g, corners_from_anchor(g, deltas, centres, sizes), limits), 1, 4);

  value *shorter =
      ir_squeeze(g, ir_reduce(g, COMBINE_MIN, subtract(g, pair(g, boxes, 1), pair(g, boxes, 0)), AXIS(2)), 2);
  value *is_large = less(g, number_like(g, shorter, float_attribute(c, "roi_min_size", 0)), shorter);
  scores = or_lowest(g, is_large, from_threshold(g, by_image(g, scores), -INFINITY));
  const suppression how = {positive_attribute(c, "pre_nms_top_n", 0), positive_attribute(c, "post_nms_top_n", 0),
                           required_float(c, "nms_iou_threshold"), .margin = 1};
  // Rounding must not push an edge beyond 1, where CropAndResize reads zeros.
  boxes = clamp(g, divide(g, choose_boxes(g, boxes, scores, one_class(g), how).boxes, limits), 0, 1);
  boxes = join(g, ir_reverse(g, pair(g, boxes, 0), 2), ir_reverse(g, pair(g, boxes, 1), 2));
  return ir_cast(g, ir_unsqueeze(g, boxes, 3), element_of(input(c, 0)));
}

// ---- Mask R-CNN: y comes first, and a box includes its last pixel ----

static value *refine_boxes(graph *g, value *anchors, value *deltas, const double *image) {
  value *size = plus(g, subtract(g, pair(g, anchors, 1), pair(g, anchors, 0)), 1);
  value *centre = add(g, pair(g, anchors, 0), times(g, size, 0.5));
  const double most_growth = log(1000.0 / 16);
  deltas = minimum(g, deltas, real_list(g, (double[]){INFINITY, INFINITY, most_growth, most_growth}, 4));
  value *boxes = subtract(g, corners_from_anchor(g, deltas, centre, size), real_list(g, (double[]){0, 0, 1, 1}, 4));
  return clip_boxes(g, boxes, last_pixels(g, image[0], image[1]));
}

// [n,4]: three for each cell of the level, whose centre must be in the image.
static value *level_anchors(graph *g, int64_t stride, const double *image) {
  const dim rows = ir_dim(g, ((int64_t)image[0] + stride / 2 - 1) / stride);
  const dim columns = ir_dim(g, ((int64_t)image[1] + stride / 2 - 1) / stride);
  value *centres = ir_unsqueeze(g, times(g, cell_centres(g, rows, columns), (double)stride), 2);
  value *shapes = split_axis(g, real_list(g, (double[]){1, 1, 0.7, 1.4, 1.4, 0.7}, 6), 0, ir_dim(g, 3));
  return merge_axes(g, corners_around(g, centres, times(g, shapes, 8 * (double)stride)), 0, 3);
}

static value *multilevel_propose(call *c) {
  enum { LEVELS = 5, FINEST_STRIDE = 4 };
  graph *g = c->g;
  double image[] = MASK_RCNN_IMAGE_SIZE;
  read_image_size(c, image);
  const suppression how = {positive_attribute(c, "prenms_topk", 0), positive_attribute(c, "keep_topk", 0),
                           .overlap = required_float(c, "iou_threshold")};
  value *filled[LEVELS], *boxes[LEVELS], *scores[LEVELS];
  for (int level = 0; level < LEVELS; level++) {
    value *anchors = level_anchors(g, FINEST_STRIDE << level, image),
          *given = by_image(g, real_input(c, 2 * level + 1, 2));
    const dim count = ir_require_equal(g, dim_of(given, 1), dim_of(anchors, 0),
                                       "the number of scores of a level of that 'image_size'");
    value *deltas = ir_reshape(g, real_input(c, 2 * level, 2), SHAPE(dim_of(given, 0), count, ir_dim(g, 4)));
    const detections best =
        choose_boxes(g, refine_boxes(g, anchors, deltas, image),
                     from_threshold(g, given, required_float(c, "fg_threshold")), one_class(g), how);
    filled[level] = best.filled;
    boxes[level] = best.boxes;
    scores[level] = best.scores;
  }
  value *all = ir_concat(g, scores, LEVELS, 1);
  const detections best = fill_slots(g, ir_concat(g, filled, LEVELS, 1), ir_concat(g, boxes, LEVELS, 1), all,
                                     ir_broadcast(g, one_class(g), shape_of(all)), how.slots);
  return ir_cast(g, best.boxes, element_of(input(c, 0)));
}

// Each region stands for its best class but the background, which is class 0.
static value *generate_detections(call *c) {
  const double negligible_score = 0.01;
  graph *g = c->g;
  double image[] = MASK_RCNN_IMAGE_SIZE;
  read_image_size(c, image);
  value *regions = real_input(c, 2, 3);
  const dim batch = dim_of(regions, 0), count = dim_of(regions, 1), four = ir_dim(g, 4);
  const dim classes = ir_dim(g, positive_attribute(c, "num_classes", 0));
  value *deltas = ir_reshape(g, real_input(c, 0, 3), SHAPE(batch, count, classes, four));
  value *scores = ir_reshape(g, real_input(c, 1, 3), SHAPE(batch, count, classes));
  value *is_object =
      both(g, ir_cast(g, ir_iota(g, classes), STOKER_BOOL), less(g, number_like(g, scores, negligible_score), scores));
  scores = or_lowest(g, is_object, from_threshold(g, scores, required_float(c, "score_threshold")));
  value *class = ir_reduce(g, COMBINE_ARGMAX, scores, AXIS(2));

  deltas = ir_squeeze(g, in_order(g, deltas, 2, ir_unsqueeze(g, class, 3)), 2);
  deltas = divide(g, deltas, real_list(g, (double[]){10, 10, 5, 5}, 4));
  value *boxes = refine_boxes(g, ir_reshape(g, regions, SHAPE(batch, count, four)), deltas, image);
  const suppression how = {INT32_MAX, positive_attribute(c, "keep_topk", 0),
                           .overlap = required_float(c, "iou_threshold")};
  const detections found =
      choose_boxes(g, boxes, ir_squeeze(g, in_order(g, scores, 2, class), 2), ir_squeeze(g, class, 2), how);

  value *label = ir_select(g, found.filled, ir_cast(g, found.class, STOKER_FLOAT32), number_like(g, boxes, -1));
  value *columns[] = {found.boxes, ir_unsqueeze(g, label, 2), ir_unsqueeze(g, found.scores, 2)};
  return ir_cast(g, ir_concat(g, columns, 3, 2), element_of(input(c, 0)));
}

static const operator_entry entries[] = {
    {"GenerateDetection_TRT", generate_detections, 0},
    {"MultilevelProposeROI_TRT", multilevel_propose, 0},
    {"Proposal", proposal, 0},
    {"ProposalDynamic", proposal, 0},
};
OPERATOR_FAMILY(stock_proposals, ANY_DOMAIN, entries);
