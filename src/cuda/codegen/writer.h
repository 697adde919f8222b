// Writing a kernel's source. A launch is a few definitions followed by a skeleton, which is a .cuh file.
// No text from the model ever goes in.
#pragma once

#include "base/size.h"
#include "cuda/launch.h"
#include "plan/device.h"

typedef struct parameter {
  parameter_kind kind;
  dim fields[MAP_FIELD_COUNT];
} parameter;

// Source that is waiting to be compiled into an image.
typedef struct translation {
  const char *source;
  image *image;
} translation;
typedef VEC(translation) translation_list;

typedef struct writer {
  arena *arena;  // lasts until the kernels are compiled
  plan *plan;
  kernel *kernel;
  stage *const *stages;  // the kernel's
  translation_list *translations;

  // The launch being written:
  text text;
  VEC(parameter) parameters;
  bool narrow_index;  // set it where the code indexes rows with `int`, whatever their number: see define_int
} writer;

static inline dim writer_dim(const writer *w, int64_t value) { return dim_constant(w->plan->program->dims, value); }

// Each makes `name` a macro. A dynamic value reads the parameters, so `p` must be in scope where it is used.
PRINTF_LIKE(3, 4) void define_text(writer *w, const char *name, const char *format, ...);
void define_number(writer *w, const char *name, int64_t value);
void define_dim(writer *w, const char *name, dim value);
// A parameter even if it is constant, so that launches that differ only in it share their code.
void define_variable(writer *w, const char *name, dim value);
// As an `int`. A run in which it would not fit fails.
void define_int(writer *w, const char *name, dim value);
// As the initialiser of an array of `Index`.
void define_list(writer *w, const char *name, const dim *items, int count);
void define_sizes(writer *w, const char *name, const int64_t *sizes, int count);
// Defines BACKWARD: see in_direction in prelude.cuh.
void define_direction(writer *w);
// Has the launch made that many times, and defines TURN, which counts them from 0.
void define_turn(writer *w, dim turns);
void define_pointer(writer *w, const char *name, buffer *memory, const char *element_type);
// A `const TensorMap *` that reads `from`, whose axes go from the outermost in and whose last has stride 1. The fields
// up to MAP_BOX_WIDTH are filled in here.
void define_tensor_map(writer *w, const char *name, const view *from, parameter map);

// Whether a view may be of a tensor too large for the nearer caches, and repeats none of its elements.
bool is_large_stream(const view *view);
// Whether it is also one that nothing reads after this kernel, so that it need not stay in the cache.
bool is_last_read(const writer *w, const view *view);

// C expressions.
const char *dim_code(writer *w, dim value);
// A number that is passed at the launch, so that kernels that differ in nothing else share their code.
const char *float_argument_code(writer *w, float value);
const char *pointer_code(writer *w, buffer *memory, const char *element_type);
const char *fault_code(writer *w);
// The last arguments of a watch in overflow.cuh, which blame one of the kernel's stages.
const char *overflow_code(writer *w, int stage);
const char *scalar_code(writer *w, stoker_type type, scalar value);
// The device's names for a type in memory, and for the type that it is computed in.
const char *stored_type_code(stoker_type type);
const char *computed_type_code(stoker_type type);

// Ends the launch; the kernel may go on to write another. Defines THREADS and `Index`. No blocks means no launch.
void finish_launch(writer *w, const char *skeleton, dim blocks, int threads, int shared_bytes);
