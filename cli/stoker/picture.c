#include "stoker/picture.h"

#include <math.h>
#include <string.h>

#include "common/process.h"
#include "stoker/picture_layout.h"

static flag resize_flag = {.name = "resize",
                           .placeholder = "N|HxW",
                           .help =
                               "Scale the shorter side to N, or stretch to HxW.\n"
                               "With neither --resize nor --crop: stretch to the input's size."};
static flag crop_flag = {
    .name = "crop", .placeholder = "N|HxW", .help = "Then keep the centre. Default: the input's size."};
static flag range_flag = {
    .name = "range", .placeholder = "MAX", .help = "Values run from 0 to MAX. Default: 1, or 255 for integers."};
static flag mean_flag = {.name = "mean", .placeholder = "R,G,B", .help = "Then subtract this; one number serves all."};
static flag std_flag = {.name = "std", .placeholder = "R,G,B", .help = "Then divide by this."};
static flag bgr_flag = {.name = "bgr", .help = "Put blue first, as OpenCV does; --mean and --std follow."};
const flag_group picture_flags =
    FLAG_GROUP("Pictures", &resize_flag, &crop_flag, &range_flag, &mean_flag, &std_flag, &bgr_flag);

enum { MAX_SIDE = 1 << 20 };

typedef struct levels {
  double values[3];
  size_t count;
} levels;

static shape resize, crop;  // of rank 0 where not given
static levels mean, deviation;
static double range;

static shape read_size(const flag *flag) {
  if (!is_given(flag)) return (shape){0};
  shape size = parse_shape(flag, flag_text(flag));
  bool valid = size.rank == 1 || size.rank == 2;
  for (int i = 0; i < size.rank; i++) valid &= size.dims[i] >= 1 && size.dims[i] <= MAX_SIDE;
  if (!valid) reject_value(flag, flag_text(flag), "a size in pixels, such as 224 or 480x640");
  return size;
}

static levels read_levels(const flag *flag, double otherwise) {
  if (!is_given(flag)) return (levels){{otherwise, otherwise, otherwise}, 1};
  strings pieces = split(flag_text(flag), ",");
  if (pieces.count != 1 && pieces.count != 3) reject_value(flag, flag_text(flag), "one number or three");
  levels result = {.count = pieces.count};
  for (size_t c = 0; c < 3; c++) result.values[c] = parse_number(flag, pieces.items[c % pieces.count]);
  return result;
}

void read_picture_flags(void) {
  resize = read_size(&resize_flag);
  crop = read_size(&crop_flag);
  range = flag_number(&range_flag, 0, 1);
  mean = read_levels(&mean_flag, 0);
  deviation = read_levels(&std_flag, 1);
  for (int c = 0; c < 3; c++) {
    if (deviation.values[c] == 0) reject_value(&std_flag, flag_text(&std_flag), "numbers other than 0");
  }
}

static bool pictures_expected;

void expect_pictures(void) { pictures_expected = true; }

void check_picture_flags(void) {
  for (flag *const *each = picture_flags.flags; *each && !pictures_expected; each++) {
    if (is_given(*each)) fail_usage("Leave it out.", "--%s applies to pictures, and no input is one", (*each)->name);
  }
}

// ---- Resampling ----

// Along one side, `original` pixels are scaled to `scaled`, of which the middle `kept` are used.
typedef struct side {
  int64_t original, scaled, kept;
} side;

static side plan_side(int axis, pixels picture, int64_t wanted) {
  int64_t original = axis == Y ? picture.height : picture.width;
  int64_t shorter = picture.height < picture.width ? picture.height : picture.width;
  int64_t scaled = crop.rank || wanted < 0 ? original : wanted;
  if (resize.rank) scaled = resize.rank == 2 ? resize.dims[axis] : original * resize.dims[0] / shorter;
  return (side){original, scaled, crop.rank ? crop.dims[axis % crop.rank] : wanted < 0 ? scaled : wanted};
}

static double cubic(double distance) {
  double d = fabs(distance);
  return d < 1 ? (1.5 * d - 2.5) * d * d + 1 : d < 2 ? ((-0.5 * d + 2.5) * d - 4) * d + 2 : 0;
}

// The original pixels that one result is a weighted sum of.
typedef struct taps {
  int64_t first, count;
  float *weights;
} taps;

// The filter widens when shrinking, so that every pixel counts.
static taps *find_taps(side side) {
  double step = (double)side.original / (double)side.scaled, width = fmax(step, 1);
  double skipped = nearbyint((double)(side.scaled - side.kept) / 2);
  taps *all = NEW_ARRAY(taps, side.kept);
  for (int64_t i = 0; i < side.kept; i++) {
    double centre = (skipped + (double)i + 0.5) * step, sum = 0;
    int64_t first = (int64_t)fmax(centre - 2 * width + 0.5, 0);
    int64_t count = (int64_t)fmin(centre + 2 * width + 0.5, (double)side.original) - first;
    float *weights = NEW_ARRAY(float, count);
    for (int64_t k = 0; k < count; k++) sum += weights[k] = (float)cubic(((double)(first + k) + 0.5 - centre) / width);
    for (int64_t k = 0; k < count; k++) weights[k] /= (float)sum;
    all[i] = (taps){first, count, weights};
  }
  return all;
}

static float clamp_level(float level) { return fminf(fmaxf(level, 0), 1); }

// Gives rows of RGB from 0 to 1.
static float *resample(pixels picture, side rows, side columns) {
  const taps *across = find_taps(columns), *down = find_taps(rows);
  int64_t row_size = columns.kept * 3;
  float *narrow = allocate((size_t)rows.original, (size_t)row_size * sizeof(float));
  float *result = allocate((size_t)rows.kept, (size_t)row_size * sizeof(float));
  for (int64_t y = 0; y < rows.original; y++) {
    for (int64_t i = 0; i < row_size; i++) {
      taps taps = across[i / 3];
      const uint16_t *first = picture.samples + (y * picture.width + taps.first) * SAMPLES_PER_PIXEL + i % 3;
      float sum = 0;
      for (int64_t k = 0; k < taps.count; k++) sum += taps.weights[k] * (float)first[k * SAMPLES_PER_PIXEL];
      narrow[y * row_size + i] = clamp_level(sum / FULL_LEVEL);
    }
  }
  for (int64_t y = 0; y < rows.kept; y++) {
    for (int64_t i = 0; i < row_size; i++) {
      float sum = 0;
      for (int64_t k = 0; k < down[y].count; k++)
        sum += down[y].weights[k] * narrow[(down[y].first + k) * row_size + i];
      result[y * row_size + i] = clamp_level(sum);
    }
  }
  return result;
}

// ---- Values ----

static double channel_level(const float *rgb, int channel, int channels) {
  if (channels == 1) return 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2];
  return rgb[is_given(&bgr_flag) ? 2 - channel : channel];
}

array picture_as_input(file_contents file, const stoker_port *input) {
  pixels picture = decode_picture(file);
  const int64_t offered[] = {plan_side(Y, picture, -1).kept, plan_side(X, picture, -1).kept};
  picture_layout layout = find_picture_layout(file.path, input, offered, crop.rank || resize.rank == 2);
  int channels = (int)layout.sizes[CHANNEL];
  bool integers = is_integer_type(input->type);
  if (integers && (is_given(&range_flag) || is_given(&mean_flag) || is_given(&std_flag))) {
    fail(STOKER_INVALID_ARGUMENT, "Leave out --range, --mean and --std.", "input '%s' takes raw %s pixels",
         escaped(input->name), stoker_type_name(input->type));
  }
  if (channels == 1 && (mean.count > 1 || deviation.count > 1)) {
    fail(STOKER_INVALID_ARGUMENT, "Give --mean and --std one number each.", "input '%s' is grey", escaped(input->name));
  }

  side rows = plan_side(Y, picture, layout.sizes[Y]), columns = plan_side(X, picture, layout.sizes[X]);
  if (rows.kept > rows.scaled || columns.kept > columns.scaled) {
    fail(STOKER_INVALID_ARGUMENT, "Give a larger --resize.", "cannot crop %s out of '%s', which is %s at that point",
         describe_shape((shape){2, (int64_t[]){rows.kept, columns.kept}}), file.path,
         describe_shape((shape){2, (int64_t[]){rows.scaled, columns.scaled}}));
  }
  int64_t *dims = NEW_ARRAY(int64_t, layout.rank);
  const int64_t sizes[] = {[Y] = rows.kept, [X] = columns.kept, [CHANNEL] = channels};
  for (int axis = 0; axis < layout.rank; axis++) {
    dims[axis] = 1;
    for (int i = Y; i <= CHANNEL; i++) dims[axis] *= layout.axes[i] == axis ? sizes[i] : 1;
  }
  array result = new_array(input->type, (shape){layout.rank, dims});

  const float *rgb = resample(picture, rows, columns);
  size_t area = result.count / (size_t)channels;
  bool channels_last = layout.axes[CHANNEL] > layout.axes[X];
  for (size_t pixel = 0; pixel < area; pixel++) {
    for (int c = 0; c < channels; c++) {
      double level = channel_level(rgb + 3 * pixel, c, channels) * (integers ? 255 : range);
      size_t index = channels_last ? pixel * (size_t)channels + (size_t)c : (size_t)c * area + pixel;
      set_element(result, index, (level - mean.values[c]) / deviation.values[c]);
    }
  }
  return result;
}
