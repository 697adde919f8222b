// Values at run time, and the device memory that they share.
#pragma once

#include "plan/device.h"

// Counted device memory. With no references it returns to its pool, so a repeated run allocates nothing.
typedef struct storage {
  void *data;
  size_t capacity;
  int references;
  struct storage_pool *pool;  // NULL for memory that someone else owns
  struct storage *next_free;
} storage;

typedef struct storage_pool {
  arena *arena;
  device *device;
  storage *free[64 * 4];  // by size class
} storage_pool;

// The result has one reference.
storage *storage_take(storage_pool *pool, int64_t bytes);

// All zeros is an empty optional. A cell owns one reference to its storage.
typedef struct cell {
  enum { CELL_NOTHING, CELL_TENSOR, CELL_SEQUENCE } kind;
  stoker_type type;
  int rank;
  int64_t sizes[MAX_RANK];
  storage *storage;  // a tensor's elements, dense and row-major
} cell;

int64_t cell_bytes(const cell *tensor);
void cell_clear(cell *of);
// Shares what `from` holds.
void cell_assign(cell *to, const cell *from);
