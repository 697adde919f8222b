// What all of the TensorRT core shares. It is linked into the library, whose errors and arenas it uses, but it reaches
// the compiler only through stoker.h.
#pragma once

#include <inttypes.h>

#include "base/boundary.h"
#include "base/size.h"
#include "base/table.h"
#include "base/type.h"
#include "stoker_tensorrt/core.h"

typedef stoker_trt_dims trt_dims;
typedef VEC(const char *) trt_names;

#define NOTES_KEY "stoker.tensorrt"  // in an engine's metadata: what the program said beyond Stoker's options

#define IMPLICIT_BATCH_HINT "If the program has an implicit batch, state its generation: STOKER_TENSORRT_MAJOR=7 or 8."

static inline void trt_check(stoker_error *error) {
  if (error) fail_with(error);
}

static inline bool trt_same(const char *a, const char *b) { return !strcmp(a, b); }

static inline void trt_warn(stoker_trt_logger logger, const char *message) {
  if (logger.log) logger.log(logger.user, STOKER_LOG_WARNING, message);
}

// Each returns its argument, which the arena releases.
stoker_model *trt_adopt_model(arena *arena, stoker_model *model);
stoker_graph *trt_adopt_graph(arena *arena, stoker_graph *graph);
stoker_engine *trt_adopt_engine(arena *arena, stoker_engine *engine);
stoker_context *trt_adopt_context(arena *arena, stoker_context *context);
span trt_adopt_bytes(arena *arena, stoker_bytes *bytes);
// NULL if it is not JSON.
const json *trt_parse_json(arena *arena, const char *text);

// ---- Types ----

enum { TRT_FLOAT, TRT_HALF, TRT_INT8, TRT_INT32, TRT_BOOL, TRT_UINT8, TRT_FP8, TRT_BF16, TRT_INT64, TRT_INT4, TRT_FP4 };

// Fails if there is no such DataType.
stoker_type trt_to_type(int64_t data_type);
// The DataType in which a program sees a tensor: the nearest that TensorRT has and, if `narrow`, INT32 for INT64.
int32_t trt_from_type(stoker_type type, bool narrow);
static inline bool trt_is_old(int generation) { return generation == 7 || generation == 8; }

// ---- Shapes ----

trt_dims trt_make_dims(const int64_t *sizes, int rank);
trt_dims trt_filled_dims(int rank, int64_t size);
trt_dims trt_insert_axis(trt_dims dims, int axis, int64_t size);
trt_dims trt_remove_axis(trt_dims dims, int axis);
bool trt_same_dims(const trt_dims *a, const trt_dims *b);
// -1 where a size or the rank is unknown.
int64_t trt_volume(const trt_dims *dims);
// As "(1, -1, 3)", for a message. The text is in the result.
typedef struct trt_dims_text {
  char text[24 * STOKER_TRT_MAX_RANK];
} trt_dims_text;
trt_dims_text trt_show(const trt_dims *dims);

// ---- Formats ----

// How a TensorFormat lays out [..., C, spatial...]: channels are padded to whole vectors, and then either all of them
// or each vector comes last.
typedef struct trt_format {
  const char *name;
  int vector, spatial_rank;
  bool channels_last;
} trt_format;

// NULL for a format that only a DLA has.
const trt_format *trt_find_format(int format);
static inline int trt_channel_axis(const trt_format *format, int rank) { return rank - format->spatial_rank - 1; }
// The dense shape that a tensor has in memory, and back.
trt_dims trt_stored_shape(int format, trt_dims shape);
trt_dims trt_logical_shape(int format, trt_dims stored, int64_t channels);
