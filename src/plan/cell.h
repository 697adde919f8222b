// Values at run time, and the device memory that they share.
#pragma once

#include "plan/device.h"

// Counted device memory. With no references it returns to its pool, so a repeated run allocates nothing.
typedef struct storage {
  void *data;
  size_t capacity;
  int references;
  struct storage_pool *pool;   // NULL for memory that someone else owns
  int age;                     // how many the pool made before it
  struct storage *younger[2];  // while it is free: a heap by age
} storage;

typedef struct storage_pool {
  arena *arena;
  device *device;
  const queue *queue;     // once an executor uses the pool
  storage *free[64 * 4];  // by size class
  int storage_count;
  struct cell_list *free_lists[48];  // by the logarithm of their capacity
} storage_pool;

// The result has one reference. It is the oldest that fits, so a repeated run finds the same addresses.
storage *storage_take(storage_pool *pool, int64_t bytes);

// Fails if the queue is being captured. `need` completes "this run has to ...".
void refuse_if_capturing(const queue *on, const char *need);

// All zeros is an empty optional. A cell owns one reference to its storage or its list.
typedef struct cell {
  enum { CELL_NOTHING, CELL_TENSOR, CELL_SEQUENCE } kind;
  stoker_type type;
  int rank;
  int64_t sizes[MAX_RANK];
  storage *storage;  // a tensor's elements, dense and row-major
  // A sequence is the start of a list, which longer sequences may share.
  int64_t length;
  struct cell_list *list;
} cell;

int64_t cell_bytes(const cell *tensor);
void cell_clear(cell *cell);
// Shares what `from` holds.
void cell_assign(cell *to, const cell *from);
// Makes `to` a tensor of its type, rank and sizes, in new storage.
void cell_allocate(storage_pool *pool, cell *to);

// Makes `to` an empty sequence.
void sequence_start(cell *to, stoker_type type);
// Shares `tensor`. Other cells that hold the sequence do not change.
void sequence_append(storage_pool *pool, cell *sequence, const cell *tensor);
const cell *sequence_item(const cell *sequence, int64_t index);
