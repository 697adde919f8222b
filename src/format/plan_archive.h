// Writing and reading a plan, for the archive_*.c files. A change to the layout needs a new PLAN_VERSION, and no reader
// for the old one.
//
// Dimensions, buffers, images and origins are written where they are first met, and by number from then on. So what
// the tuner tried and dropped leaves no trace, not even in the numbering.
#pragma once

#include "format/archive.h"
#include "format/variant.h"

// A field that is added to such a struct must be archived too, or it will be 0 when the plan runs.
#define ARCHIVED_SIZE(type, size) _Static_assert(sizeof(type) == (size), "archive the new field of " #type)

typedef struct registry {
  table numbers;        // when writing: by address
  VEC(void *) objects;  // by number
} registry;

typedef struct plan_archive {
  archive a;
  arena *scratch;
  const signature *ports;
  plugin_list plugins;
  plan *plan;
  registry dims, buffers, recipes, images, origins, segments;
  bool *needed;      // when writing, by buffer: a kernel or a port reads it; or NULL for all
  span_list pieces;  // when writing: the data section
  span data;         // its size so far, or when reading, all of it
  span_list code;    // when writing: the images
  uint64_t code_size;
} plan_archive;

#define READING(p) ((p)->a.reading)
#define FIELD(p, field) ARCHIVE(&(p)->a, field)
#define FIELD_ARRAY(p, array, count)                            \
  do {                                                          \
    archive_require((count) <= COUNT_OF(array));                \
    for (int i_ = 0; i_ < (count); i_++) FIELD(p, (array)[i_]); \
  } while (0)
#define ITEMS(p, item, vec) ARCHIVE_EACH (&(p)->a, item, vec)
// When reading, points `pointer` at a new object. Yields it.
#define OWNED(p, pointer) (READING(p) ? ((pointer) = arena_allocate((p)->a.arena, 1, sizeof *(pointer))) : (pointer))

// ---- archive_shared.c ----

// Archives a reference, which may be NULL. True if the object itself must follow, and then be enrolled.
bool archive_reference(plan_archive *p, registry *known, void *pointer_to_object);
void archive_enrol(plan_archive *p, registry *known, const void *object);
// Bytes that lie in the data section, and are used where they are.
void archive_data(plan_archive *p, span *bytes);
void archive_symbols(plan_archive *p, dim_table *table);
void archive_dim(plan_archive *p, dim *size);
void archive_dims(plan_archive *p, dim *dims, int count);
void archive_buffer(plan_archive *p, buffer **memory);
void archive_image(plan_archive *p, image **code);
void archive_origin(plan_archive *p, const origin **from);

// ---- archive_attributes.c and archive_program.c ----

void archive_attributes(plan_archive *p, op op, attributes *as);
void archive_program(plan_archive *p, program *code);
