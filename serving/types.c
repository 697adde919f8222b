#include "types.h"

// Indexed by Triton's number.
static const struct {
  stoker_type type;
  const char *config_name;
} TYPES[] = {
    [1] = {STOKER_BOOL, "TYPE_BOOL"},      [2] = {STOKER_UINT8, "TYPE_UINT8"},   [3] = {STOKER_UINT16, "TYPE_UINT16"},
    [4] = {STOKER_UINT32, "TYPE_UINT32"},  [5] = {STOKER_UINT64, "TYPE_UINT64"}, [6] = {STOKER_INT8, "TYPE_INT8"},
    [7] = {STOKER_INT16, "TYPE_INT16"},    [8] = {STOKER_INT32, "TYPE_INT32"},   [9] = {STOKER_INT64, "TYPE_INT64"},
    [10] = {STOKER_FLOAT16, "TYPE_FP16"},  [11] = {STOKER_FLOAT32, "TYPE_FP32"}, [12] = {STOKER_FLOAT64, "TYPE_FP64"},
    [14] = {STOKER_BFLOAT16, "TYPE_BF16"},
};
enum { TYPE_COUNT = sizeof TYPES / sizeof *TYPES };

stoker_type type_from_triton(triton_type type) {
  return type > 0 && type < TYPE_COUNT ? TYPES[type].type : STOKER_NO_TYPE;
}

triton_type type_to_triton(stoker_type type) {
  for (triton_type candidate = 0; candidate < TYPE_COUNT; candidate++)
    if (TYPES[candidate].type == type) return candidate;
  return 0;
}

const char *type_config_name(stoker_type type) { return TYPES[type_to_triton(type)].config_name; }
