#include "stoker/picture_layout.h"

#include <inttypes.h>
#include <math.h>

#include "common/process.h"

// Beyond this, an input is more likely rows of features than a picture.
enum { MOST_DISTORTION = 16 };

typedef struct request {
  const char *path;
  const stoker_port *input;
  const int64_t *offered;
  bool is_asked_for;
} request;

static _Noreturn void refuse(const request *wanted, const char *hint, const char *why) {
  const stoker_port *input = wanted->input;
  fail(STOKER_INVALID_ARGUMENT, hint, "input '%s' (%s %s) cannot take the picture '%s': %s", escaped(input->name),
       stoker_type_name(input->type), describe_shape((shape){input->rank, input->shape}), wanted->path, why);
}

static bool is_channel_count(int64_t size) { return size == 1 || size == 3; }

// 0 unless the area is a square.
static int64_t side_of_square(int64_t area) {
  const int64_t side = area > 0 ? llround(sqrt((double)area)) : 0;
  return side * side == area ? side : 0;
}

static bool holds_colour_square(int64_t size) { return size % 3 == 0 && side_of_square(size / 3); }

// The whole picture, row after row, along one axis.
static picture_layout flat_layout(const request *wanted, int rank, int axis, int64_t size) {
  const int64_t *offered = wanted->offered, area = offered[Y] * offered[X], side = side_of_square(size);
  if (area == size) return (picture_layout){rank, {axis, axis, -1}, {offered[Y], offered[X], 1}};
  if (side && !wanted->is_asked_for) return (picture_layout){rank, {axis, axis, -1}, {side, side, 1}};
  if (3 * area == size || holds_colour_square(size))
    refuse(wanted, "Flatten it as in training, and give a .npy file.",
           "the order of the colours in a flat input is unknown");
  refuse(wanted, "Give --resize HxW with as many pixels as the input has values, or a .npy file.",
         format("it is flat, and not the size of %" PRId64 "x%" PRId64 " pixels", offered[Y], offered[X]));
}

static picture_layout layout_by_shape(int rank, const int64_t *dims) {
  picture_layout layout = {rank, {rank - 2, rank - 1, -1}, {0}};
  if (rank >= 3 && is_channel_count(dims[rank - 1]) && !(rank >= 4 && is_channel_count(dims[rank - 3]))) {
    layout = (picture_layout){rank, {rank - 3, rank - 2, rank - 1}, {0}};
  } else if (rank >= 3 && (is_channel_count(dims[rank - 3]) || (rank >= 4 && dims[rank - 3] < 0))) {
    layout.axes[CHANNEL] = rank - 3;
  }
  for (int i = Y; i <= CHANNEL; i++) layout.sizes[i] = layout.axes[i] < 0 ? 1 : dims[layout.axes[i]];
  if (layout.sizes[CHANNEL] < 0) layout.sizes[CHANNEL] = 3;
  return layout;
}

// Stretching to the input's size is a guess, which must be the only likely one.
static void check_stretch(const request *wanted, picture_layout layout) {
  const int64_t height = layout.sizes[Y], width = layout.sizes[X], *offered = wanted->offered;
  if (wanted->is_asked_for || height < 0 || width < 0) return;
  const double distortion = (double)width / (double)height * (double)offered[Y] / (double)offered[X];
  const char *hint =
      format("If it is one picture, add --resize %" PRId64 "x%" PRId64 ". Otherwise give a .npy file.", height, width);
  if (distortion > MOST_DISTORTION || distortion * MOST_DISTORTION < 1)
    refuse(wanted, hint, "it would be stretched into a strip");
  const bool may_be_batch = layout.axes[Y] == 0 && layout.sizes[CHANNEL] == 1 && height != width;
  if (may_be_batch && distortion != 1 && (side_of_square(width) || holds_colour_square(width)))
    refuse(wanted, hint, "it may be one picture, or a batch of flat ones");
}

picture_layout find_picture_layout(const char *path, const stoker_port *input, const int64_t *offered,
                                   bool is_asked_for) {
  const request wanted = {path, input, offered, is_asked_for};
  const int rank = input->rank < 0 ? 4 : input->rank;
  const int64_t *dims = input->rank < 0 ? (int64_t[]){-1, -1, -1, -1} : input->shape;
  const bool takes_levels = is_wide_float_type(input->type) || input->type == STOKER_UINT8 ||
                            (is_integer_type(input->type) && stoker_type_size(input->type) > 1);
  const picture_layout layout = layout_by_shape(rank, dims);
  if (!takes_levels || !rank || (rank >= 4 && layout.axes[CHANNEL] < 0))
    refuse(&wanted, "Give it a .npy file.", "that needs a height, a width and 1 or 3 channels, of at least 8 bits");

  const bool is_grey = layout.sizes[CHANNEL] == 1;
  const bool rows_are_batch = layout.axes[Y] == 0 && layout.sizes[Y] < 0 && layout.sizes[X] > 1;
  if (is_grey && (layout.sizes[Y] == 1 || rows_are_batch))
    return flat_layout(&wanted, rank, layout.axes[X], layout.sizes[X]);
  if (is_grey && layout.sizes[X] == 1) return flat_layout(&wanted, rank, layout.axes[Y], layout.sizes[Y]);
  check_stretch(&wanted, layout);
  return layout;
}
