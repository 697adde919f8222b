// TensorRT's stock plugins for PointPillars. Where theirs come in whatever order the threads ran, pillars here come in
// the order of their cells, points in the order given, and boxes in the order of their anchors.
#include "onnx/ops/boxes.h"
#include "onnx/ops/stock.h"

// A stretch of the last axis.
static value *columns_of(graph *g, value *x, int64_t first, int64_t count) {
  return ir_slice_axis(g, x, rank_of(x) - 1, ir_dim(g, first), ir_dim(g, count));
}

static value *column_of(graph *g, value *x, int64_t index) {
  return ir_squeeze(g, columns_of(g, x, index, 1), rank_of(x) - 1);
}

// bool [B,n]: whether a position along axis 1 of x is below its image's entry in `counts`.
static value *is_counted(graph *g, const value *x, value *counts) {
  counts = ir_along(g, ir_cast(g, counts, STOKER_INT64), 0, 2);
  ir_require_equal(g, dim_of(counts, 0), dim_of(x, 0), "the number of counts");
  return less(g, positions(g, STOKER_INT64, dim_of(x, 1), 1, 2), counts);
}

// The positions along axis 1 of the true elements, in order, and then those of the others.
static value *true_ones_first(graph *g, value *mask, dim count) {
  return ir_sort(g, ir_cast(g, mask, STOKER_INT32), 1, count, true);
}

static value *count_true(graph *g, value *mask) {
  return ir_squeeze(g, ir_reduce(g, COMBINE_SUM, ir_cast(g, mask, STOKER_INT32), AXIS(1)), 1);
}

// ---- From points to pillars ----

typedef struct ground {
  const double *low, *high, *step;  // x, y and z
  int64_t columns, rows;
} ground;

static ground read_ground(const call *c) {
  const double *range = required_numbers(c, "point_cloud_range", 6).items,
               *step = required_numbers(c, "voxel_size", 3).items;
  const double columns = nearbyint((range[3] - range[0]) / step[0]), rows = nearbyint((range[4] - range[1]) / step[1]);
  if (!(columns >= 1 && rows >= 1 && columns * rows < INT32_MAX))
    fail_invalid_model("'point_cloud_range' must span from 1 to 2^31 cells of 'voxel_size'");
  return (ground){range, range + 3, step, (int64_t)columns, (int64_t)rows};
}

// INT32 [B,P]. A point that does not count is in the cell after the last.
static value *cells_of_points(graph *g, value *points, value *counted, ground on) {
  value *steps[2];
  for (int axis = 0; axis < 3; axis++) {
    value *place = column_of(g, points, axis), *low = number_like(g, place, on.low[axis]);
    counted = both(g, counted, both(g, at_most(g, low, place), less(g, place, number_like(g, place, on.high[axis]))));
    if (axis == 2) break;
    value *step = ir_unary(g, FN_FLOOR, ir_binary_number(g, FN_DIV, subtract(g, place, low), on.step[axis]));
    steps[axis] = ir_cast(g, clamp(g, step, 0, (double)(axis ? on.rows : on.columns) - 1), STOKER_INT32);
  }
  value *cell = add(g, times(g, steps[1], (double)on.columns), steps[0]);
  return ir_select(g, counted, cell, number_like(g, cell, (double)(on.columns * on.rows)));
}

// [B,P,3]. These are small, so unlike the places themselves they lose little if they are stored in 16 bits.
static value *offsets_from_centres(graph *g, value *points, value *cells, ground on) {
  cells = ir_unsqueeze(g, cells, 2);
  value *steps[] = {ir_binary_number(g, FN_MOD, cells, (double)on.columns),
                    ir_binary_number(g, FN_DIV, cells, (double)on.columns),
                    ir_full(g, STOKER_INT32, shape_of(cells), 0)};
  value *centres =
      multiply(g, plus(g, ir_cast(g, ir_concat(g, steps, 3, 2), STOKER_FLOAT32), 0.5), real_list(g, on.step, 3));
  return subtract(g, columns_of(g, points, 0, 3), add(g, centres, real_list(g, on.low, 3)));
}

// For the points at `members` [B,V,M,1]: their own values, then their offsets from their pillar's mean and from its
// centre.
static value *describe_points(graph *g, value *points, value *offsets, value *members, value *is_member) {
  offsets = or_zero(g, is_member, in_order(g, ir_unsqueeze(g, offsets, 2), 1, members));
  value *count = ir_reduce(g, COMBINE_SUM, ir_cast(g, is_member, STOKER_FLOAT32), AXIS(2));
  value *mean = divide(g, ir_reduce(g, COMBINE_SUM, offsets, AXIS(2)), ir_binary_number(g, FN_MAX, count, 1));
  value *parts[] = {in_order(g, ir_unsqueeze(g, points, 2), 1, members), subtract(g, offsets, mean), offsets};
  return or_zero(g, is_member, ir_concat(g, parts, 3, 3));
}

// Sorting the points by cell makes each pillar a run, of which the first few are taken.
static value *generate_voxels(call *c) {
  graph *g = c->g;
  const ground on = read_ground(c);
  value *points = real_input(c, 0, 3);
  ir_require_rank(points, 3, "the tensor of points");
  ir_require_at_least(g, dim_of(points, 2), ir_dim(g, 3), "the number of values of a point");
  const dim count = dim_of(points, 1), slots = ir_dim(g, positive_attribute(c, "max_voxels", 0));
  value *cells = cells_of_points(g, points, is_counted(g, points, input(c, 1)), on);
  value *offsets = offsets_from_centres(g, points, cells, on);
  value *order = ir_sort(g, cells, 1, count, false), *place = positions(g, STOKER_INT64, count, 1, 2);
  cells = in_order(g, cells, 1, order);
  value *follows = both(g, ir_cast(g, place, STOKER_BOOL),
                        equal(g, cells, in_order(g, cells, 1, clamp_index(g, plus(g, place, -1), count))));
  value *starts_run =
      both(g, ir_unary(g, FN_NOT, follows), ir_binary_number(g, FN_LESS, cells, (double)(on.columns * on.rows)));
  value *start = true_ones_first(g, starts_run, dim_min(slots, count));
  value *filled = in_order(g, starts_run, 1, start), *cell = or_zero(g, filled, in_order(g, cells, 1, start));

  value *wanted =
      add(g, ir_unsqueeze(g, start, 2), ir_iota(g, ir_dim(g, positive_attribute(c, "max_num_points_per_voxel", 0))));
  value *taken = clamp_index(g, wanted, count);
  value *is_member = both(g, both(g, ir_unsqueeze(g, filled, 2), equal(g, wanted, taken)),
                          equal(g, in_order(g, ir_unsqueeze(g, cells, 2), 1, taken), ir_unsqueeze(g, cell, 2)));
  value *members = ir_unsqueeze(g, in_order(g, ir_unsqueeze(g, order, 2), 1, taken), 3);

  cell = ir_unsqueeze(g, cell, 2);
  value *row = ir_binary_number(g, FN_DIV, cell, (double)on.columns),
        *zero = ir_full(g, STOKER_INT32, shape_of(cell), 0);
  value *coordinates =
      ir_concat(g, (value *[]){zero, zero, row, ir_binary_number(g, FN_MOD, cell, (double)on.columns)}, 4, 2);
  value *features = describe_points(g, points, offsets, members, ir_unsqueeze(g, is_member, 3));
  const int64_t width = positive_attribute(c, "voxel_feature_num", 0);
  ir_require_at_most(g, ir_dim(g, width), dim_of(features, 3), "attribute 'voxel_feature_num'");
  set_output(c, 1, pad_slots(g, coordinates, slots));
  set_output(c, 2, count_true(g, filled));
  return ir_cast(g, pad_slots(g, columns_of(g, features, 0, width), slots), element_of(input(c, 0)));
}

// ---- From pillars to an image ----

// Only the pillars' numbers are scattered. Each cell then fetches its own pillar's features.
static value *scatter_pillars(call *c) {
  graph *g = c->g;
  value *features = input(c, 0), *coordinates = ir_cast(g, input(c, 1), STOKER_INT64);
  ir_require_rank(features, 3, "the tensor of features");
  const dim batch = dim_of(features, 0), pillars = dim_of(features, 1);
  coordinates = ir_reshape(g, coordinates, SHAPE(batch, pillars, ir_dim(g, 4)));
  const double *size = required_numbers(c, "dense_shape", 2).items;
  if (!(size[0] >= 1 && size[1] >= 1 && size[0] * size[1] < INT32_MAX))
    fail_invalid_model("'dense_shape' must be the size of an image");
  const dim rows = ir_dim(g, (int64_t)size[0]), columns = ir_dim(g, (int64_t)size[1]), cells = dim_mul(rows, columns);

  value *row = column_of(g, coordinates, 2), *column = column_of(g, coordinates, 3);
  value *used =
      both(g, is_counted(g, features, input(c, 2)), both(g, is_within(g, row, rows), is_within(g, column, columns)));
  value *number = ir_broadcast(g, positions(g, STOKER_INT64, pillars, 1, 2), shape_of(row));
  // Each unused pillar has a cell of its own beyond the image, since updates that meet are slow.
  value *target = ir_select(g, used, add(g, multiply(g, row, ir_dim_value(g, columns)), column),
                            add(g, number, ir_dim_value(g, cells)));
  value *owner = ir_scatter(g, COMBINE_REPLACE, ir_full(g, STOKER_INT64, SHAPE(batch, dim_add(cells, pillars)), -1), 1,
                            target, number);
  owner = ir_unsqueeze(g, ir_slice_axis(g, owner, 1, ir_dim(g, 0), cells), 1);
  value *image = in_order(g, ir_move_axis(g, features, 2, 1), 2, ir_binary_number(g, FN_MAX, owner, 0));
  return split_axis(g, or_zero(g, ir_unary(g, FN_NOT, is_negative(g, owner)), image), 2, rows);
}

// ---- From the head's maps to boxes. Tensors lie along [image, row, column, anchor, value] ----

// From the least to the greatest of the range, both included.
static value *spread_over(graph *g, dim count, int axis, double low, double high) {
  value *index = positions(g, STOKER_FLOAT32, count, axis, 5);
  return plus(g, divide(g, times(g, index, high - low), dim_like(g, index, dim_max(dim_plus(count, -1), ir_dim(g, 1)))),
              low);
}

// The angle is known up to a turn by one bin, and the two scores say which.
static value *decode_yaw(const call *c, value *angle, value *scores) {
  graph *g = c->g;
  const double period = 2 * M_PI / (double)positive_attribute(c, "num_dir_bins", 2),
               offset = float_attribute(c, "dir_offset", 0.78539);
  value *turns = ir_binary_number(g, FN_DIV, plus(g, angle, -offset), period);
  turns = ir_unary(g, FN_FLOOR, plus(g, turns, float_attribute(c, "dir_limit_offset", 0)));
  value *bin = ir_cast(g, at_most(g, columns_of(g, scores, 0, 1), columns_of(g, scores, 1, 1)), STOKER_FLOAT32);
  return add(g, angle, times(g, subtract(g, bin, turns), period));
}

// Each class has two anchors, given as length, width, height and angle.
static value *decode_boxes_3d(call *c) {
  graph *g = c->g;
  const number_list bottoms = required_numbers(c, "anchor_bottom_height", 0);
  const double *range = required_numbers(c, "point_cloud_range", 6).items;
  const dim anchor_count = ir_dim(g, 2 * bottoms.count);
  value *anchors = split_axis(
      g, real_list(g, required_numbers(c, "anchors", 8 * bottoms.count).items, 8 * bottoms.count), 0, anchor_count);
  value *logits = real_input(c, 0, 4);
  const shape each = SHAPE(dim_of(logits, 0), dim_of(logits, 1), dim_of(logits, 2), anchor_count);
  value *scores = ir_unary(g, FN_SIGMOID, ir_reshape(g, logits, shape_append(each, ir_dim(g, bottoms.count))));
  value *deltas = ir_reshape(g, real_input(c, 1, 4), shape_append(each, ir_dim(g, 7)));
  value *directions = ir_reshape(g, real_input(c, 2, 4), shape_append(each, ir_dim(g, 2)));

  value *diagonal = ir_unary(g, FN_SQRT, ir_reduce(g, COMBINE_SUM, square(g, columns_of(g, anchors, 0, 2)), AXIS(1)));
  value *bottom = ir_unsqueeze(g, repeat_elements(g, real_list(g, bottoms.items, bottoms.count), 0, ir_dim(g, 2)), 1);
  value *best = ir_reduce(g, COMBINE_MAX, scores, AXIS(4));
  value *parts[] = {
      add(g, multiply(g, columns_of(g, deltas, 0, 1), diagonal), spread_over(g, each.dims[2], 2, range[0], range[3])),
      add(g, multiply(g, columns_of(g, deltas, 1, 1), diagonal), spread_over(g, each.dims[1], 1, range[1], range[4])),
      add(g, multiply(g, plus(g, columns_of(g, deltas, 2, 1), 0.5), columns_of(g, anchors, 2, 1)), bottom),
      multiply(g, ir_unary(g, FN_EXP, columns_of(g, deltas, 3, 3)), columns_of(g, anchors, 0, 3)),
      decode_yaw(c, add(g, columns_of(g, deltas, 6, 1), columns_of(g, anchors, 3, 1)), directions),
      ir_cast(g, ir_reduce(g, COMBINE_ARGMAX, scores, AXIS(4)), STOKER_FLOAT32),
      best};
  value *boxes = merge_axes(g, ir_concat(g, parts, COUNT_OF(parts), 4), 1, 4);
  value *passes = by_image(g, at_most(g, number_like(g, best, float_attribute(c, "score_thresh", 0)), best));
  value *order = ir_unsqueeze(g, true_ones_first(g, passes, dim_of(passes, 1)), 2);
  set_output(c, 1, count_true(g, passes));
  return ir_cast(g, in_order(g, or_zero(g, ir_unsqueeze(g, passes, 2), boxes), 1, order), element_of(input(c, 0)));
}

static const operator_entry entries[] = {
    {"DecodeBbox3DPlugin", decode_boxes_3d, 0},
    {"PillarScatterPlugin", scatter_pillars, 0},
    {"VoxelGeneratorPlugin", generate_voxels, 0},
};
OPERATOR_FAMILY(stock_pillars, ANY_DOMAIN, entries);
