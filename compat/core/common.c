#include "common.h"

#include <stdio.h>

// ---- Ownership ----

#define ADOPT(kind)                                                         \
  static void release_##kind(void *held) { stoker_##kind##_release(held); } \
  stoker_##kind *trt_adopt_##kind(arena *arena, stoker_##kind *held) {      \
    arena_defer(arena, release_##kind, held);                               \
    return held;                                                            \
  }
ADOPT(model)
ADOPT(graph)
ADOPT(engine)
ADOPT(context)

static void release_bytes(void *held) { stoker_bytes_release(held); }

span trt_adopt_bytes(arena *arena, stoker_bytes *bytes) {
  arena_defer(arena, release_bytes, bytes);
  return (span){stoker_bytes_data(bytes), stoker_bytes_size(bytes)};
}

const json *trt_parse_json(arena *arena, const char *text) {
  const size_t size = strlen(text);
  return json_parse(text, size, arena_bytes(arena, json_parse_size(text, size)), NULL);
}

// ---- Types ----

static const stoker_type types[] = {STOKER_FLOAT32, STOKER_FLOAT16, STOKER_INT8,          STOKER_INT32,
                                    STOKER_BOOL,    STOKER_UINT8,   STOKER_FLOAT8_E4M3FN, STOKER_BFLOAT16,
                                    STOKER_INT64,   STOKER_INT4,    STOKER_FLOAT4_E2M1FN};

stoker_type trt_to_type(int64_t data_type) {
  if (data_type < 0 || data_type >= COUNT_OF(types))
    REFUSE("Use one of DataType's values.", "there is no type %" PRId64, data_type);
  return types[data_type];
}

int32_t trt_from_type(stoker_type type, bool narrow) {
  if (type_is_integer(type) && type != STOKER_INT32 && type_bits(type) >= 32) return narrow ? TRT_INT32 : TRT_INT64;
  for (int i = 0; i < COUNT_OF(types); i++)
    if (types[i] == type) return i;
  return type_is_integer(type) ? TRT_INT32 : TRT_FLOAT;
}

// ---- Shapes ----

static void check_rank(int rank) {
  if (rank > STOKER_TRT_MAX_RANK)
    fail(STOKER_UNSUPPORTED, "Merge some of its dimensions.", "a tensor would have %d dimensions", rank);
}

trt_dims trt_make_dims(const int64_t *sizes, int rank) {
  check_rank(rank);
  trt_dims dims = {rank, {0}};
  for (int axis = 0; axis < rank; axis++) dims.d[axis] = sizes[axis];
  return dims;
}

trt_dims trt_filled_dims(int rank, int64_t size) {
  check_rank(rank);
  trt_dims dims = {rank, {0}};
  for (int axis = 0; axis < rank; axis++) dims.d[axis] = size;
  return dims;
}

trt_dims trt_insert_axis(trt_dims dims, int axis, int64_t size) {
  check_rank(dims.rank + 1);
  for (int i = dims.rank++; i > axis; i--) dims.d[i] = dims.d[i - 1];
  dims.d[axis] = size;
  return dims;
}

trt_dims trt_remove_axis(trt_dims dims, int axis) {
  for (dims.rank--; axis < dims.rank; axis++) dims.d[axis] = dims.d[axis + 1];
  return dims;
}

bool trt_same_dims(const trt_dims *a, const trt_dims *b) {
  return a->rank == b->rank && !memcmp(a->d, b->d, (size_t)MAX(a->rank, 0) * sizeof *a->d);
}

int64_t trt_volume(const trt_dims *dims) {
  for (int axis = 0; axis < dims->rank; axis++)
    if (dims->d[axis] < 0) return -1;
  return dims->rank < 0 ? -1 : size_product(dims->d, dims->rank);
}

trt_dims_text trt_show(const trt_dims *dims) {
  trt_dims_text shown = {"("};
  size_t length = 1;
  for (int axis = 0; axis < dims->rank; axis++)
    length += (size_t)snprintf(shown.text + length, sizeof shown.text - length, "%s%" PRId64, axis ? ", " : "",
                               dims->d[axis]);
  shown.text[length] = ')';
  return shown;
}

// ---- Formats ----

const trt_format *trt_find_format(int format) {
  static const trt_format formats[] = {
      {"LINEAR", 1, 0, false}, {"CHW2", 2, 2, false},         {"HWC8", 8, 2, true},  {"CHW4", 4, 2, false},
      {"CHW16", 16, 2, false}, {"CHW32", 32, 2, false},       {"DHWC8", 8, 3, true}, {"CDHW32", 32, 3, false},
      {"HWC", 1, 2, true},     [11] = {"HWC16", 16, 2, true}, {"DHWC", 1, 3, true},
  };
  return format >= 0 && format < COUNT_OF(formats) && formats[format].name ? &formats[format] : NULL;
}

trt_dims trt_stored_shape(int format, trt_dims shape) {
  if (!format) return shape;
  const trt_format *layout = trt_find_format(format);
  const int axis = trt_channel_axis(layout, shape.rank);
  const int64_t vectors = ceil_div(shape.d[axis], layout->vector);
  if (layout->channels_last)
    return trt_insert_axis(trt_remove_axis(shape, axis), shape.rank - 1, vectors * layout->vector);
  shape.d[axis] = vectors;
  return trt_insert_axis(shape, shape.rank, layout->vector);
}

trt_dims trt_logical_shape(int format, trt_dims stored, int64_t channels) {
  if (!format) return stored;
  const trt_format *layout = trt_find_format(format);
  stored.rank--;
  if (layout->channels_last) return trt_insert_axis(stored, stored.rank - layout->spatial_rank, channels);
  stored.d[trt_channel_axis(layout, stored.rank)] = channels;
  return stored;
}
