#include "cuda/codegen/writer.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

// Leaves room for a kernel to step past the end of what it indexes.
#define LARGEST_INT_INDEX (INT32_MAX - (1 << 24))

const char *stored_type_code(stoker_type type) {
  static const char *const names[] = {
      [STOKER_BOOL] = "bool",
      [STOKER_INT2] = "SubByte<i8, 2>",
      [STOKER_INT4] = "SubByte<i8, 4>",
      [STOKER_INT8] = "i8",
      [STOKER_INT16] = "i16",
      [STOKER_INT32] = "i32",
      [STOKER_INT64] = "i64",
      [STOKER_UINT2] = "SubByte<u8, 2>",
      [STOKER_UINT4] = "SubByte<u8, 4>",
      [STOKER_UINT8] = "u8",
      [STOKER_UINT16] = "u16",
      [STOKER_UINT32] = "u32",
      [STOKER_UINT64] = "u64",
      [STOKER_FLOAT64] = "double",
      [STOKER_FLOAT32] = "float",
      [STOKER_FLOAT16] = "F16",
      [STOKER_BFLOAT16] = "BF16",
      [STOKER_FLOAT8_E4M3FN] = "Minifloat<4, 3, 7, FINITE>",
      [STOKER_FLOAT8_E4M3FNUZ] = "Minifloat<4, 3, 8, ONE_ZERO>",
      [STOKER_FLOAT8_E5M2] = "Minifloat<5, 2, 15, IEEE>",
      [STOKER_FLOAT8_E5M2FNUZ] = "Minifloat<5, 2, 16, ONE_ZERO>",
      [STOKER_FLOAT8_E8M0FNU] = "Minifloat<8, 0, 127, POWER_OF_TWO>",
      [STOKER_FLOAT4_E2M1FN] = "Minifloat<2, 1, 1, NO_NAN>",
  };
  return names[type];
}

const char *computed_type_code(stoker_type type) {
  if (type_is_float(type)) return type == STOKER_FLOAT64 ? "double" : "float";
  return type_bits(type) >= 8 ? stored_type_code(type) : type_class_of(type) == CLASS_SIGNED ? "i8" : "u8";
}

// By their bits, which is exact and knows no locale.
const char *scalar_code(writer *w, stoker_type type, scalar value) {
  if (!type_is_float(type)) return format(w->arena, "%s(0x%" PRIx64 "ull)", computed_type_code(type), value.u);
  if (type == STOKER_FLOAT64) return format(w->arena, "__longlong_as_double(0x%" PRIx64 "ull)", value.u);
  uint32_t bits;
  scalar_store(STOKER_FLOAT32, &bits, 0, value);
  return format(w->arena, "__uint_as_float(0x%" PRIx32 "u)", bits);
}

static int add_parameter(writer *w, parameter fresh) {
  for (int i = 0; i < w->parameters.count; i++)
    if (w->parameters.items[i].kind == fresh.kind &&
        !memcmp(w->parameters.items[i].fields, fresh.fields, sizeof fresh.fields))
      return i;
  PUSH(w->arena, w->parameters, fresh);
  return w->parameters.count - 1;
}

static const char *integer_code(writer *w, dim value, const char *type, int64_t largest) {
  if (dim_is_constant(value) && value->value <= largest) return format(w->arena, "(%" PRId64 ")", value->value);
  return format(w->arena, "((%s)p.a%d)", type,
                add_parameter(w, (parameter){PARAMETER_INTEGER, {value, writer_dim(w, largest)}}));
}

const char *dim_code(writer *w, dim value) { return integer_code(w, value, "i64", INT64_MAX); }

const char *float_argument_code(writer *w, float value) {
  int32_t bits;
  memcpy(&bits, &value, sizeof bits);
  const parameter argument = {PARAMETER_INTEGER, {writer_dim(w, bits), writer_dim(w, INT32_MAX)}};
  return format(w->arena, "__int_as_float((int)p.a%d)", add_parameter(w, argument));
}

const char *pointer_code(writer *w, buffer *memory, const char *element_type) {
  const dim index = writer_dim(w, kernel_use(w->plan, w->kernel, memory));
  return format(w->arena, "((%s *)p.a%d)", element_type, add_parameter(w, (parameter){PARAMETER_POINTER, {index}}));
}

const char *fault_code(writer *w) {
  return format(w->arena, "((i64 *)p.a%d)", add_parameter(w, (parameter){.kind = PARAMETER_FAULT}));
}

const char *overflow_code(writer *w, int stage) {
  const int blamed = add_parameter(w, (parameter){PARAMETER_STAGE, {writer_dim(w, stage)}});
  return format(w->arena, "%s, p.a%d", fault_code(w), blamed);
}

void define_text(writer *w, const char *name, const char *format, ...) {
  char body[1024];
  va_list args;
  va_start(args, format);
  const int length = vsnprintf(body, sizeof body, format, args);
  va_end(args);
  ASSERT(length < (int)sizeof body);
  text_add(&w->text, "#define %s %s\n", name, body);
}

void define_number(writer *w, const char *name, int64_t value) { define_text(w, name, "%" PRId64, value); }
void define_dim(writer *w, const char *name, dim value) { define_text(w, name, "%s", dim_code(w, value)); }

void define_variable(writer *w, const char *name, dim value) {
  define_text(w, name, "((i64)p.a%d)",
              add_parameter(w, (parameter){PARAMETER_INTEGER, {value, writer_dim(w, INT64_MAX)}}));
}

void define_int(writer *w, const char *name, dim value) {
  define_text(w, name, "%s", integer_code(w, value, "int", LARGEST_INT_INDEX));
}

void define_list(writer *w, const char *name, const dim *items, int count) {
  text list = {.arena = w->arena};
  for (int i = 0; i < count; i++) text_add(&list, "(Index)%s, ", dim_code(w, items[i]));
  define_text(w, name, "{%s}", text_get(&list));
}

void define_sizes(writer *w, const char *name, const int64_t *sizes, int count) {
  define_list(w, name, shape_from_sizes(w->plan->program->dims, sizes, count).dims, count);
}

void define_direction(writer *w) {
  define_text(w, "BACKWARD", "((int)p.a%d)", add_parameter(w, (parameter){.kind = PARAMETER_DIRECTION}));
}

void define_turn(writer *w, dim turns) {
  define_text(w, "TURN", "((int)p.a%d)", add_parameter(w, (parameter){PARAMETER_TURN, {turns}}));
}

void define_pointer(writer *w, const char *name, buffer *memory, const char *element_type) {
  define_text(w, name, "%s", pointer_code(w, memory, element_type));
}

void define_tensor_map(writer *w, const char *name, const view *from, parameter map) {
  const int rank = from->shape.rank;
  map.kind = PARAMETER_TENSOR_MAP;
  map.fields[MAP_BUFFER] = writer_dim(w, kernel_use(w->plan, w->kernel, from->buffer));
  map.fields[MAP_OFFSET_BYTES] = dim_times(from->offset, type_size(from->type));
  map.fields[MAP_TYPE] = writer_dim(w, from->type);
  map.fields[MAP_RANK] = writer_dim(w, rank);
  for (int i = 0; i < rank; i++) {
    map.fields[MAP_SIZES + i] = from->shape.dims[rank - 1 - i];
    if (i) map.fields[MAP_STRIDE_BYTES + i - 1] = dim_times(from->strides[rank - 1 - i], type_size(from->type));
  }
  for (int i = 0; i < MAP_FIELD_COUNT; i++)
    if (!map.fields[i]) map.fields[i] = writer_dim(w, 0);
  define_text(w, name, "(&p.a%d)", add_parameter(w, map));
}

// ---- What the stages say about the whole launch ----

bool is_large_stream(const view *view) {
  enum { LARGE = 4 << 20 };
  for (int axis = 0; axis < view->shape.rank; axis++)
    if (dim_is(view->strides[axis], 0) && !dim_is(view->shape.dims[axis], 1)) return false;
  return !view->buffer->bytes || view->buffer->bytes->high >= LARGE;
}

bool is_last_read(const writer *w, const view *view) {
  return is_large_stream(view) && view->buffer->kind == BUFFER_LOCAL &&
         view->buffer->last_stage < w->kernel->first_stage + w->kernel->stage_count;
}

typedef struct survey {
  bool fits_int, stores_wide;
} survey;

static void survey_view(const view *used, bool written, void *context) {
  survey *found = context;
  const int64_t count = shape_static_count(&used->shape);
  const dim bytes = used->buffer ? used->buffer->bytes : NULL;
  found->fits_int &= count >= 0 && count <= LARGEST_INT_INDEX && (!bytes || bytes->high <= LARGEST_INT_INDEX);
  found->stores_wide |= written && type_bits(used->type) > 16;
}

static survey survey_stages(const writer *w) {
  survey found = {.fits_int = true};
  for (int i = 0; i < w->kernel->stage_count; i++) {
    const bool stored_wide = found.stores_wide;
    stage_for_each_view(w->stages[i], survey_view, &found);
    // The gain that a row's peak gives is wide for its range alone.
    if (i && w->stages[i]->op == OP_REDUCE && w->stages[i]->as.reduce.combiner == COMBINE_MAX)
      found.stores_wide = stored_wide;
    EACH (operand, w->stages[i]->operands) {
      const int64_t count = shape_static_count(&operand.space);
      found.fits_int &= count >= 0 && count <= LARGEST_INT_INDEX;
    }
  }
  return found;
}

static image *image_for(writer *w, const char *source) {
  void **known = table_at_name(&w->plan->shared, source);
  if (*known) return *known;
  image *fresh = plan_add_image(w->plan);
  PUSH(w->arena, *w->translations, (translation){source, fresh});
  return *known = fresh;
}

void finish_launch(writer *w, const char *skeleton, dim blocks, int threads, int shared_bytes) {
  const survey found = survey_stages(w);
  const bool narrow_plan = w->plan->precision != STOKER_PRECISION_FP32 && w->plan->precision != STOKER_PRECISION_TF32;
  if (!w->parameters.count) fault_code(w);

  arena *arena = w->plan->arena;
  kernel *owner = w->kernel;
  const dim header[LAUNCH_HEADER_SIZE] = {writer_dim(w, owner->images.count), blocks, writer_dim(w, threads),
                                          writer_dim(w, shared_bytes), writer_dim(w, w->parameters.count)};
  for (int i = 0; i < LAUNCH_HEADER_SIZE; i++) PUSH(arena, owner->dims, header[i]);

  text source = {.arena = w->arena};
  text_add(&source,
           "#define APPROXIMATE %d\n#include \"functions.cuh\"\ntypedef %s Index;\n"
           "typedef decltype(wrapping(Index())) Count;\nstruct Params {\n",
           narrow_plan && !found.stores_wide, found.fits_int || w->narrow_index ? "int" : "i64");
  // Tensor maps come first, so that the struct has no holes.
  for (parameter_kind kind = 0; kind <= PARAMETER_TURN; kind++)
    for (int i = 0; i < w->parameters.count; i++) {
      const parameter *next = &w->parameters.items[i];
      if (next->kind != kind) continue;
      text_add(&source, "  %s a%d;\n",
               kind == PARAMETER_TENSOR_MAP ? "TensorMap"
               : kind == PARAMETER_POINTER  ? "void *"
                                            : "i64",
               i);
      PUSH(arena, owner->dims, writer_dim(w, kind));
      for (int f = 0; f < parameter_field_count(kind); f++) PUSH(arena, owner->dims, next->fields[f]);
    }
  text_add(&source, "};\n#define THREADS %d\n%s#include \"%s\"\n", threads, text_get(&w->text), skeleton);
  PUSH(arena, owner->images, image_for(w, source.chars));

  w->text = (text){.arena = w->arena};
  w->parameters.count = 0;
  w->narrow_index = false;
}
