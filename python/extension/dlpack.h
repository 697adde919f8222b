/* The parts of DLPack's binary interface, major version 1, that the binding uses. */
#ifndef STOKER_PYTHON_DLPACK_H
#define STOKER_PYTHON_DLPACK_H

#include <stdint.h>

enum { DLPACK_MAJOR = 1, DLPACK_READ_ONLY = 1, DLPACK_IS_COPIED = 2 };
enum { DLPACK_CPU = 1, DLPACK_CUDA = 2, DLPACK_CUDA_HOST = 3, DLPACK_CUDA_MANAGED = 13 };

typedef struct dlpack_type {
  uint8_t code, bits;
  uint16_t lanes;
} dlpack_type;

typedef struct dlpack_tensor {
  void *data;
  int32_t device_type, device_index;
  int32_t rank;
  dlpack_type type;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} dlpack_tensor;

/* In a capsule named "dltensor". */
typedef struct dlpack_legacy {
  dlpack_tensor tensor;
  void *owner;
  void (*release)(struct dlpack_legacy *self);
} dlpack_legacy;

/* In a capsule named "dltensor_versioned". */
typedef struct dlpack_versioned {
  uint32_t major, minor;
  void *owner;
  void (*release)(struct dlpack_versioned *self);
  uint64_t flags;
  dlpack_tensor tensor;
} dlpack_versioned;

/* In a capsule named "dlpack_exchange_api", which is the attribute __dlpack_c_exchange_api__ of an array's class.
 * The functions return 0, or raise an exception. */
typedef struct dlpack_exchange {
  uint32_t major, minor;
  const struct dlpack_exchange *older;
  void *allocate, *export_owned, *import_owned;
  int (*borrow)(void *object, dlpack_tensor *tensor); /* may be NULL */
  int (*current_stream)(int32_t device_type, int32_t device_index, void **stream);
} dlpack_exchange;

#endif
