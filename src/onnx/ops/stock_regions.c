// TensorRT's stock plugins that cut regions out of feature maps.
#include "onnx/ops/boxes.h"
#include "onnx/ops/delegate.h"
#include "onnx/ops/stock.h"
#include "onnx/ops/taps.h"

// [B,R,4], whatever axes of size 1 follow.
static value *regions_input(call *c, int index, const value *features) {
  graph *g = c->g;
  value *regions = real_input(c, index, 3);
  ir_require_rank(features, 4, "a feature map");
  const dim batch = ir_require_equal(g, dim_of(regions, 0), dim_of(features, 0), "the batch size of the regions");
  return ir_reshape(g, regions, SHAPE(batch, dim_of(regions, 1), ir_dim(g, 4)));
}

// ---- TensorFlow's crop_and_resize. Samples lie along [image, region, channel, row, column] ----

// Evenly from one edge of the region to the other, and zeros outside the map.
static taps crop_taps(graph *g, value *regions, int side, dim length, int64_t count) {
  value *last = dim_like(g, regions, dim_plus(length, -1));
  value *from = multiply(g, pick(g, regions, 4, side), last), *to = multiply(g, pick(g, regions, 4, side + 2), last);
  value *share = count > 1 ? ir_binary_number(g, FN_DIV, positions(g, STOKER_FLOAT32, ir_dim(g, count), 3 + side, 5),
                                              (double)(count - 1))
                           : number_like(g, from, 0.5);
  value *position = add(g, from, multiply(g, share, subtract(g, to, from)));
  position = minimum(g, maximum(g, position, minimum(g, from, to)), maximum(g, from, to));  // against rounding
  value *inside = both(g, at_most(g, number_like(g, position, 0), position), at_most(g, position, last));
  taps near = confine_taps(g, linear_taps(g, position), length, OUTSIDE_EDGE);
  for (int i = 0; i < near.count; i++) near.weight[i] = or_zero(g, inside, near.weight[i]);
  return near;
}

static value *crop_and_resize(call *c) {
  graph *g = c->g;
  value *x = input(c, 0), *regions = ir_unsqueeze(g, ir_unsqueeze(g, regions_input(c, 1, x), 2), 2);
  const taps per_axis[5] = {[3] = crop_taps(g, regions, 0, dim_of(x, 2), positive_attribute(c, "crop_height", 0)),
                            [4] = crop_taps(g, regions, 1, dim_of(x, 3), positive_attribute(c, "crop_width", 0))};
  return ir_cast(g, blend_taps(g, ir_unsqueeze(g, x, 1), per_axis, FN_ADD), element_of(x));
}

// ---- Through ONNX's RoiAlign ----

static value *roi_align(call *c) {
  delegate to = delegate_to(c, "RoiAlign");
  pass_string(&to, "mode", integer_attribute(c, "mode", 1) ? "avg" : "max");
  pass_string(&to, "coordinate_transformation_mode",
              integer_attribute(c, "coordinate_transformation_mode", 1) ? "half_pixel" : "output_half_pixel");
  pass_integer(&to, "output_height", positive_attribute(c, "output_height", 1));
  pass_integer(&to, "output_width", positive_attribute(c, "output_width", 1));
  pass_integer(&to, "sampling_ratio", integer_attribute(c, "sampling_ratio", 0));
  pass_float(&to, "spatial_scale", float_attribute(c, "spatial_scale", 1));
  return LOWER_DELEGATE(&to, input(c, 0), input(c, 1), ir_cast(c->g, input(c, 2), STOKER_INT64));
}

// Regions go to the first level whose limit their area does not pass. Each limit is four times the one before.
typedef struct pyramid {
  int levels;
  value *areas;  // [B,R,1]
  double first_limit;
  int64_t bins, samples;  // along a side, and along a side of a bin; with 0 samples, one for each element that it spans
  value *pooled;          // [B,R,C,bins,bins], so far
} pyramid;

// Averages one level's regions, which start at `start` [B,R,2] as x and y, where the centre of element i is at i + 0.5.
static void pool_level(call *c, pyramid *over, int level, value *start, value *extent) {
  graph *g = c->g;
  const double limit = ldexp(over->first_limit, 2 * level);
  value *reaches = level ? less(g, number_like(g, start, limit / 4), over->areas) : ir_number(g, STOKER_BOOL, 1);
  value *is_here =
      level + 1 < over->levels ? both(g, reaches, at_most(g, over->areas, number_like(g, start, limit))) : reaches;
  // The other levels' regions shrink to nothing, which costs least.
  value *boxes = or_zero(g, is_here, join(g, start, add(g, start, extent)));
  value *images = ir_broadcast(g, positions(g, STOKER_INT64, dim_of(boxes, 0), 0, 3), shape_of(over->areas));

  delegate to = delegate_to(c, "RoiAlign");
  pass_integer(&to, "output_height", over->bins);
  pass_integer(&to, "output_width", over->bins);
  pass_integer(&to, "sampling_ratio", over->samples);
  value *pooled = LOWER_DELEGATE(&to, input(c, 1 + level), merge_axes(g, boxes, 0, 2), ir_along(g, images, 0, 1));
  pooled = ir_reshape(g, pooled, shape_insert(shape_with(shape_of(pooled), 0, dim_of(boxes, 1)), 0, dim_of(boxes, 0)));
  over->pooled = level ? ir_select(g, ir_unsqueeze(g, ir_unsqueeze(g, reaches, 3), 3), pooled, over->pooled) : pooled;
}

static value *area_of(graph *g, value *extent) { return ir_reduce(g, COMBINE_PRODUCT, extent, AXIS(2)); }

// Regions are in pixels, with y first. One that is empty or leaves the image gives zeros.
static value *multilevel_crop(call *c) {
  enum { LEVELS = 5, FINEST_STRIDE = 4, FIRST_SIDE = 112 };
  graph *g = c->g;
  double image[] = MASK_RCNN_IMAGE_SIZE;
  read_image_size(c, image);
  value *regions = regions_input(c, 0, input(c, 1));
  value *low = ir_reverse(g, pair(g, regions, 0), 2), *high = ir_reverse(g, pair(g, regions, 1), 2);
  value *fits = both(g, both(g, at_most(g, number_like(g, low, 0), low), less(g, low, high)),
                     at_most(g, high, real_pair(g, image[1], image[0])));
  value *is_valid = both(g, pick(g, fits, 2, 0), pick(g, fits, 2, 1)), *extent = subtract(g, high, low);

  pyramid over = {LEVELS, area_of(g, extent), FIRST_SIDE * FIRST_SIDE, positive_attribute(c, "pooled_size", 0),
                  .samples = 1};
  for (int level = 0; level < LEVELS; level++) {
    const double scale = 1.0 / (FINEST_STRIDE << level);
    pool_level(c, &over, level, plus(g, times(g, low, scale), 0.5), times(g, extent, scale));
  }
  return or_zero(g, ir_unsqueeze(g, ir_unsqueeze(g, is_valid, 3), 3), over.pooled);
}

// The values of PyramidROIAlign_TRT's "roi_coords_transform".
typedef enum transform { CORNER_TO_CORNER = -1, UNSHIFTED, SHIFTED_SAMPLES, HALF_PIXEL } transform;

// `low` and `extent` are shares of the image.
static void pool_transformed(call *c, pyramid *over, int level, transform how, value *low, value *extent) {
  graph *g = c->g;
  value *map = input(c, 1 + level);
  ir_require_rank(map, 4, "a feature map");
  value *size = ir_cast(g, ir_dims(g, STOKER_INT64, SHAPE(ir_dim(g, 2)), (dim[]){dim_of(map, 3), dim_of(map, 2)}),
                        STOKER_FLOAT32);
  if (how == CORNER_TO_CORNER) size = plus(g, size, -1);
  value *start = plus(g, multiply(g, low, size), how == HALF_PIXEL ? 0 : 0.5);
  extent = multiply(g, extent, size);
  if (how == CORNER_TO_CORNER) extent = times(g, extent, (double)over->bins / (double)(over->bins - 1));
  // An empty region still takes a sample.
  if (!over->samples) extent = maximum(g, extent, times(g, size, 0x1p-22));
  if (how <= UNSHIFTED) {
    value *bin = ir_binary_number(g, FN_DIV, extent, (double)over->bins);
    value *samples = over->samples ? number_like(g, bin, (double)over->samples) : ir_unary(g, FN_CEIL, bin);
    start = subtract(g, start, times(g, divide(g, bin, samples), 0.5));
  }
  pool_level(c, over, level, start, extent);
}

static value *pyramid_roi_align(call *c) {
  enum { LEVELS = 4, USUAL_IMAGE_SIDE = 1024, USUAL_SCALE = 224 };
  graph *g = c->g;
  const bool legacy = integer_attribute(c, "legacy", 0);
  double image[] = {USUAL_IMAGE_SIDE, USUAL_IMAGE_SIDE};
  if (!legacy) read_image_size(c, image);
  const double scale = legacy ? USUAL_SCALE * sqrt(0.5) : (double)positive_attribute(c, "fpn_scale", USUAL_SCALE);
  const int64_t how = legacy ? CORNER_TO_CORNER : integer_attribute(c, "roi_coords_transform", HALF_PIXEL);
  pyramid over = {LEVELS, .first_limit = scale * scale / 4 / (image[0] * image[1]),
                  .bins = positive_attribute(c, "pooled_size", 7),
                  .samples = legacy ? 1 : integer_attribute(c, "sampling_ratio", 0)};
  if (how < CORNER_TO_CORNER || how > HALF_PIXEL)
    fail_invalid_model("attribute 'roi_coords_transform' must be from -1 to 2");
  if (over.samples < 0) fail_invalid_model("attribute 'sampling_ratio' must not be negative");
  if (how == CORNER_TO_CORNER && (over.samples != 1 || over.bins < 2))
    fail(STOKER_UNSUPPORTED, "Use a 'roi_coords_transform' from 0 to 2.",
         "sampling from corner to corner needs a 'sampling_ratio' of 1 and a 'pooled_size' above 1");

  value *regions = low_corner_first(g, regions_input(c, 0, input(c, 1))), *pixels = real_pair(g, image[1], image[0]),
        *ends[2];
  for (int i = 0; i < 2; i++) {
    ends[i] = pair(g, regions, i);
    if (legacy || integer_attribute(c, "roi_coords_swap", 0)) ends[i] = ir_reverse(g, ends[i], 2);
    if (!legacy && integer_attribute(c, "roi_coords_absolute", 1)) ends[i] = divide(g, ends[i], pixels);
    ends[i] = clamp(g, ends[i], 0, 1);
  }
  value *extent = subtract(g, ends[1], ends[0]);
  const bool plus_one = !legacy && integer_attribute(c, "roi_coords_plusone", 0);
  over.areas = area_of(g, plus_one ? add(g, extent, real_pair(g, 1 / image[1], 1 / image[0])) : extent);
  for (int level = 0; level < LEVELS; level++) pool_transformed(c, &over, level, (transform)how, ends[0], extent);
  return over.pooled;
}

static const operator_entry entries[] = {
    {"CropAndResize", crop_and_resize, 0},
    {"CropAndResizeDynamic", crop_and_resize, 0},
    {"MultilevelCropAndResize_TRT", multilevel_crop, 0},
    {"PyramidROIAlign_TRT", pyramid_roi_align, 0},
    {"ROIAlign_TRT", roi_align, 0},
};
OPERATOR_FAMILY(stock_regions, ANY_DOMAIN, entries);
