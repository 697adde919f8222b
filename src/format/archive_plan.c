// Plans as sections. A change to this layout needs a new PLAN_VERSION, and no reader for the old one.
//
// Dimensions, buffers, images and origins are written where they are first met, and by number from then on. So what
// the tuner tried and dropped leaves no trace, not even in the numbering.
#include "base/compress.h"
#include "base/hash.h"
#include "base/size.h"
#include "cpu/cpu.h"
#include "format/archive.h"
#include "format/packers.h"
#include "format/targets.h"
#include "format/variant.h"

// A field that is added to one of these needs a line below too, or it will be 0 when the plan runs.
#define ARCHIVED_SIZE(type, size) _Static_assert(sizeof(type) == (size), "archive the new field of " #type)
ARCHIVED_SIZE(buffer, 40);
ARCHIVED_SIZE(view, 224);
ARCHIVED_SIZE(term, 312);
ARCHIVED_SIZE(store, 232);
ARCHIVED_SIZE(expression, 136);
ARCHIVED_SIZE(stage, 384);
ARCHIVED_SIZE(port, 152);
ARCHIVED_SIZE(check, 40);
ARCHIVED_SIZE(segment, 88);
ARCHIVED_SIZE(step, 264);
ARCHIVED_SIZE(kernel, 176);
ARCHIVED_SIZE(schedule, 24);
ARCHIVED_SIZE(target, 48);
ARCHIVED_SIZE(plan, 168);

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

// ---- Shared objects ----

// Archives a reference, which may be NULL. True if the object itself must follow, and then be enrolled.
static bool refer(plan_archive *p, registry *known, void *pointer_to_object) {
  enum { NONE = -2, FOLLOWS = -1 };
  void *object;
  memcpy(&object, pointer_to_object, sizeof object);
  int64_t number = READING(p) || !object ? NONE : (intptr_t)table_get(&known->numbers, &object, sizeof object) - 1;
  FIELD(p, number);
  archive_require(number >= NONE && number < known->objects.count);
  if (READING(p) && number >= 0) memcpy(pointer_to_object, &known->objects.items[number], sizeof object);
  return number == FOLLOWS;
}

static void enrol(plan_archive *p, registry *known, const void *object) {
  PUSH(p->scratch, known->objects, (void *)object);
  known->numbers.arena = p->scratch;
  if (!READING(p)) *table_at(&known->numbers, &object, sizeof object) = (void *)(intptr_t)known->objects.count;
}

static dim combine(dim_kind kind, dim a, dim b) {
  archive_require(a && b);
  switch (kind) {
    case DIM_PRODUCT: return dim_mul(a, b);
    case DIM_DIV: return dim_div(a, b);
    case DIM_MIN: return dim_min(a, b);
    case DIM_MAX: return dim_max(a, b);
    case DIM_LESS: return dim_less(a, b);
    case DIM_EQUAL: return dim_equal(a, b);
    case DIM_BROADCAST: return dim_broadcast(a, b);
    default: UNREACHABLE();
  }
}

// Symbols are all enrolled beforehand. Other dimensions are made again by the algebra, which interns them.
static void archive_dim(plan_archive *p, dim *size) {
  if (!refer(p, &p->dims, size)) return;
  struct dim_node node = READING(p) ? (struct dim_node){0} : **size;
  FIELD(p, node.kind);
  if (node.kind == DIM_CONSTANT || node.kind == DIM_SUM) {
    FIELD(p, node.value);
    FIELD(p, node.term_count);
    if (READING(p)) *size = dim_constant(p->plan->program->dims, node.value);
    for (int i = 0; i < node.term_count; i++) {
      dim_term term = READING(p) ? (dim_term){0} : node.terms[i];
      FIELD(p, term.coefficient);
      archive_dim(p, &term.monomial);
      archive_require(term.monomial);
      if (READING(p)) *size = dim_add(*size, dim_times(term.monomial, term.coefficient));
    }
  } else {
    archive_dim(p, &node.a);
    archive_dim(p, &node.b);
    if (READING(p)) *size = combine(node.kind, node.a, node.b);
  }
  enrol(p, &p->dims, *size);
}

static void archive_dims(plan_archive *p, dim *dims, int count) {
  for (int i = 0; i < count; i++) archive_dim(p, &dims[i]);
}

static void archive_symbols(plan_archive *p, dim_table *table) {
  int count = table->symbols.count;
  FIELD(p, count);
  for (int i = 0; i < count; i++) {
    struct dim_node symbol = READING(p) ? (struct dim_node){0} : *table->symbols.items[i];
    archive_text(&p->a, &symbol.name);
    archive_text(&p->a, &symbol.source);
    FIELD(p, symbol.low);
    FIELD(p, symbol.high);
    archive_require(symbol.name);
    enrol(p, &p->dims, READING(p) ? dim_symbol(table, symbol.name, symbol.low, symbol.high) : table->symbols.items[i]);
    if (READING(p)) dim_set_source(LAST(table->symbols), symbol.source);
  }
}

// Bytes that lie in the data section, and are used where they are.
static void archive_data(plan_archive *p, span *bytes) {
  uint64_t offset = 0, end = p->data.size;
  if (!READING(p)) {
    offset = append_aligned(p->scratch, &p->pieces, &end, *bytes);
    p->data.size = end;
  }
  FIELD(p, offset);
  FIELD(p, bytes->size);
  archive_require(offset <= end && bytes->size <= end - offset);
  if (READING(p)) bytes->data = p->data.data + offset;
}

static void archive_attributes(plan_archive *p, op op, attributes *as);

static void archive_packing(plan_archive *p, packing *how) {
  const char *name = READING(p) ? NULL : how->packer->name;
  archive_text(&p->a, &name);
  if (READING(p) && name) how->packer = find_packer(name);
  archive_require(how->packer);
  FIELD(p, how->parts);
  int count = (int)(how->settings_size / sizeof(int64_t));
  int64_t *settings = archive_array(&p->a, how->settings, &count, sizeof *settings);
  for (int i = 0; i < count; i++) FIELD(p, settings[i]);
  if (READING(p)) how->settings = settings, how->settings_size = (size_t)count * sizeof *settings;
}

static void archive_recipe(plan_archive *p, const recipe **made) {
  if (!refer(p, &p->recipes, made)) return;
  recipe *r = (recipe *)OWNED(p, *made);
  FIELD(p, r->kind);
  FIELD(p, r->result.type);
  FIELD(p, r->result.rank);
  FIELD_ARRAY(p, r->result.sizes, r->result.rank);
  ITEMS (p, input, r->inputs) archive_recipe(p, input);
  span literal = {r->result.data, tensor_bytes(&r->result)};
  switch (r->kind) {
    case RECIPE_LITERAL:
      archive_data(p, &literal);
      if (READING(p)) r->result.data = (void *)literal.data;
      break;
    case RECIPE_WEIGHT: FIELD(p, r->weight.index); break;
    case RECIPE_VIEW:
      FIELD(p, r->view.offset);
      FIELD_ARRAY(p, r->view.strides, r->result.rank);
      break;
    case RECIPE_OP:
      FIELD(p, r->apply.op);
      archive_attributes(p, r->apply.op, &r->apply.as);
      if (r->apply.op == OP_MAP) FIELD(p, r->apply.as.map);
      if (r->apply.op == OP_PAD) archive_dims(p, r->apply.as.pad.before, r->result.rank);
      break;
    case RECIPE_PACK: archive_packing(p, &r->packing); break;
  }
  enrol(p, &p->recipes, r);
}

static void archive_buffer(plan_archive *p, buffer **memory) {
  if (!refer(p, &p->buffers, memory)) return;
  if (READING(p)) *memory = program_add_buffer(p->plan->program, BUFFER_LOCAL, NULL);
  buffer *b = *memory;
  enrol(p, &p->buffers, b);
  FIELD(p, b->kind);
  archive_dim(p, &b->bytes);
  const recipe *made = !READING(p) && (!p->needed || p->needed[b->id]) ? b->recipe : NULL;
  archive_recipe(p, &made);
  if (READING(p)) b->recipe = made;
}

static void archive_image(plan_archive *p, image **code) {
  if (!refer(p, &p->images, code)) return;
  enrol(p, &p->images, OWNED(p, *code));
  uint64_t offset = READING(p) ? 0 : append_aligned(p->scratch, &p->code, &p->code_size, (*code)->bytes);
  FIELD(p, offset);
  FIELD(p, (*code)->bytes.size);
  if (!READING(p)) return;
  (*code)->offset = offset;
  (*code)->id = p->plan->images.count;
  PUSH(p->a.arena, p->plan->images, *code);
}

static void archive_origin(plan_archive *p, const origin **from) {
  if (!refer(p, &p->origins, from)) return;
  origin *o = (origin *)OWNED(p, *from);
  enrol(p, &p->origins, o);
  archive_text(&p->a, &o->name);
  archive_text(&p->a, &o->op_type);
}

// ---- Attributes ----

static void archive_window(plan_archive *p, window *w) {
  FIELD(p, w->rank);
  FIELD_ARRAY(p, w->size, w->rank);
  FIELD_ARRAY(p, w->stride, w->rank);
  FIELD_ARRAY(p, w->dilation, w->rank);
  archive_dims(p, w->before, w->rank);
}

static void archive_attribute_tensor(archive *a, stoker_tensor *t) {
  ARCHIVE(a, t->type);
  ARCHIVE(a, t->rank);
  archive_block(a, (const void **)&t->shape, (size_t)t->rank * sizeof *t->shape);
  archive_block(a, (const void **)&t->data, (size_t)size_mul(size_product(t->shape, t->rank), type_size(t->type)));
}

static void archive_plugin_attribute(plan_archive *p, stoker_attribute *given) {
  archive *a = &p->a;
  archive_text(a, &given->name);
  FIELD(p, given->count);
  archive_block(a, (const void **)&given->integers, given->count * sizeof *given->integers);
  archive_block(a, (const void **)&given->floats, given->count * sizeof *given->floats);
  archive_block(a, (const void **)&given->string_sizes, given->count * sizeof *given->string_sizes);
  if (READING(p) && given->string_sizes) given->strings = NEW_ARRAY(a->arena, const char *, given->count);
  for (size_t i = 0; given->strings && i < given->count; i++)
    archive_block(a, (const void **)&given->strings[i], given->string_sizes[i]);
  bool has_tensor = given->tensor;
  FIELD(p, has_tensor);
  if (has_tensor) archive_attribute_tensor(a, (stoker_tensor *)OWNED(p, given->tensor));
}

static void archive_custom(plan_archive *p, custom_call *custom) {
  stoker_plugin called = READING(p) ? (stoker_plugin){0} : custom->plugin->is;
  archive_text(&p->a, &called.name);
  archive_text(&p->a, &called.domain);
  if (READING(p) && called.name) custom->plugin = find_plugin(p->plugins, called.name, called.domain);
  archive_require(custom->plugin);
  ITEMS (p, given, custom->attributes) archive_plugin_attribute(p, given);
  ITEMS (p, omitted, custom->omitted) FIELD(p, *omitted);
}

static void archive_attributes(plan_archive *p, op op, attributes *as) {
  switch (op) {
    case OP_REDUCE:
    case OP_PREFIX:
      FIELD(p, as->reduce.combiner);
      FIELD(p, as->reduce.axes);
      break;
    case OP_GROUPED_MATMUL:
    case OP_PACKED_MATMUL:
      FIELD(p, as->packed.bits);
      FIELD(p, as->packed.block);
      FIELD(p, as->packed.codebook);
      FIELD(p, as->packed.byte_activations);
      break;
    case OP_POOL:
      archive_window(p, &as->pool.window);
      FIELD(p, as->pool.combiner);
      break;
    case OP_CONV:
      archive_window(p, &as->conv.window);
      FIELD(p, as->conv.groups);
      FIELD(p, as->conv.transposed);
      FIELD(p, as->conv.zero_point);
      break;
    case OP_ATTENTION:
      archive_bytes(&p->a, &as->attention.scale, sizeof(double));
      archive_bytes(&p->a, &as->attention.cap, sizeof(double));
      FIELD(p, as->attention.behind);
      FIELD(p, as->attention.ahead);
      FIELD(p, as->attention.extras);
      FIELD(p, as->attention.empty_is_nan);
      break;
    case OP_SOFTMAX:
      FIELD(p, as->softmax.axis);
      FIELD(p, as->softmax.logarithm);
      break;
    case OP_NORM:
      FIELD(p, as->norm.axes);
      FIELD(p, as->norm.centred);
      archive_bytes(&p->a, &as->norm.epsilon, sizeof(double));
      break;
    case OP_SCATTER:
      FIELD(p, as->scatter.axis);
      FIELD(p, as->scatter.combiner);
      FIELD(p, as->scatter.distinct);
      break;
    case OP_SORT:
      FIELD(p, as->sort.axis);
      FIELD(p, as->sort.descending);
      break;
    case OP_ROI_POOL:
      FIELD(p, as->roi.method);
      FIELD(p, as->roi.samples);
      break;
    case OP_NMS: archive_bytes(&p->a, &as->nms, sizeof as->nms); break;  // all bools
    case OP_BIND: {
      dim *symbols = archive_array(&p->a, as->dims.items, &as->dims.count, sizeof(dim));
      if (READING(p)) as->dims.items = symbols;
      archive_dims(p, symbols, as->dims.count);
      break;
    }
    case OP_IF: archive_dim(p, &as->branch.condition); break;
    case OP_LOOP:
      archive_dim(p, &as->loop.limit);
      archive_dim(p, &as->loop.turn);
      archive_dim(p, &as->loop.go_on);
      break;
    case OP_CONTAINER:
      FIELD(p, as->container.verb);
      FIELD(p, as->container.axis);
      archive_dim(p, &as->container.position);
      break;
    case OP_CUSTOM: archive_custom(p, (custom_call *)OWNED(p, as->custom)); break;
    case OP_RECURRENT: FIELD(p, as->recurrent.resets_first); break;
    case OP_GATHER: FIELD(p, as->gather.axes); break;
    case OP_CONCAT: FIELD(p, as->concat.axis); break;
    case OP_IOTA:
    case OP_QUANTIZE:
    case OP_DEQUANTIZE:
    case OP_PAD:
    case OP_MAP:
    case OP_MATMUL:
    case OP_SCALED_MATMUL:
    case OP_FFT:
    case OP_ENTROPY: break;
    default: UNREACHABLE();
  }
}

// ---- Stages ----

static void archive_shape(plan_archive *p, shape *shape) {
  FIELD(p, shape->rank);
  archive_require(shape->rank <= MAX_RANK);
  archive_dims(p, shape->dims, shape->rank);
}

static void archive_view(plan_archive *p, view *v) {
  archive_buffer(p, &v->buffer);
  FIELD(p, v->type);
  archive_shape(p, &v->shape);
  archive_dims(p, v->strides, v->shape.rank);
  archive_dim(p, &v->offset);
}

static void archive_term(plan_archive *p, term *t) {
  FIELD(p, t->kind);
  FIELD(p, t->type);
  FIELD(p, t->fn);
  FIELD(p, t->operand_count);
  FIELD_ARRAY(p, t->operands, t->operand_count);
  if (t->kind == TERM_LITERAL) FIELD(p, t->literal.i);
  if (t->kind == TERM_LOAD || t->kind == TERM_GATHER) archive_view(p, &t->view);
  if (t->kind != TERM_GATHER) return;
  archive_dims(p, t->index_strides, t->operand_count);
  archive_dims(p, t->index_limits, t->operand_count);
}

static void archive_expression(plan_archive *p, expression *e) {
  archive_shape(p, &e->space);
  ITEMS (p, t, e->terms) archive_term(p, t);
  ITEMS (p, out, e->stores) {
    FIELD(p, out->term);
    archive_view(p, &out->view);
  }
}

static void archive_stage(plan_archive *p, stage *s) {
  FIELD(p, s->op);
  archive_attributes(p, s->op, &s->as);
  FIELD(p, s->precision);
  ITEMS (p, operand, s->operands) archive_expression(p, operand);
  FIELD(p, s->result_type);
  archive_expression(p, &s->epilogue);
  ITEMS (p, from, s->origins) archive_origin(p, from);
}

// ---- Programs ----

static void archive_segment(plan_archive *p, segment *s) {
  enrol(p, &p->segments, s);
  FIELD(p, s->id);
  ITEMS (p, required, s->checks) {
    archive_dim(p, &required->found);
    archive_dim(p, &required->expected);
    archive_text(&p->a, &required->subject);
    archive_origin(p, &required->origin);
    FIELD(p, required->advisory);
  }
  ITEMS (p, part, s->stages) archive_stage(p, OWNED(p, *part));
  ITEMS (p, made, s->made) archive_buffer(p, made);
  ITEMS (p, symbol, s->symbols) FIELD(p, *symbol);
  ITEMS (p, shared, s->aliases) {
    FIELD(p, shared->stage);
    FIELD(p, shared->from_input);
    archive_dim(p, &shared->fits);
    archive_dim(p, &shared->in_place);
  }
}

static void archive_ports(plan_archive *p, port_vec *ports) {
  ITEMS (p, position, *ports) {
    archive_buffer(p, &position->buffer);
    FIELD(p, position->type.kind);
    FIELD(p, position->type.optional);
    FIELD(p, position->type.element);
    archive_shape(p, &position->type.shape);
    FIELD(p, position->binds);
    archive_dim(p, &position->room.size);
    FIELD(p, position->room.axis);
  }
}

static void archive_steps(plan_archive *p, block *b);

static void archive_step(plan_archive *p, step *s) {
  archive_require(!refer(p, &p->segments, &s->segment));
  if (s->segment) return;
  FIELD(p, s->op);
  archive_attributes(p, s->op, &s->as);
  archive_ports(p, &s->inputs);
  archive_ports(p, &s->outputs);
  for (int i = 0; i < COUNT_OF(s->bodies); i++) {
    bool present = s->bodies[i];
    FIELD(p, present);
    if (present) archive_steps(p, OWNED(p, s->bodies[i]));
  }
  archive_origin(p, &s->origin);
}

static void archive_steps(plan_archive *p, block *b) {
  archive_ports(p, &b->parameters);
  ITEMS (p, next, b->steps) archive_step(p, OWNED(p, *next));
  archive_ports(p, &b->results);
}

static void archive_program(plan_archive *p, program *code) {
  if (READING(p)) *code = (program){.arena = p->a.arena, .dims = dim_table_create(p->a.arena)};
  archive_symbols(p, code->dims);
  ITEMS (p, step, code->guard) {
    FIELD(p, step->kind);
    FIELD(p, step->value);
  }
  ITEMS (p, part, code->segments) archive_segment(p, OWNED(p, *part));
  archive_steps(p, OWNED(p, code->main));
}

// ---- Plans ----

static void archive_kernel(plan_archive *p, kernel *k) {
  FIELD(p, k->first_stage);
  FIELD(p, k->stage_count);
  FIELD(p, k->routine);
  FIELD_ARRAY(p, k->settings, KERNEL_SETTINGS);
  archive_text(&p->a, &k->name);
  archive_dim(p, &k->scratch_bytes);
  ITEMS (p, used, k->buffers) archive_buffer(p, used);
  archive_buffer(p, &k->scratch);
  ITEMS (p, size, k->dims) archive_dim(p, size);
  ITEMS (p, code, k->images) archive_image(p, code);
  archive_dim(p, &k->load);
  FIELD(p, k->realised);
  FIELD(p, k->picoseconds);
}

static void archive_schedule(plan_archive *p, schedule *s) {
  const program *code = p->plan->program;
  if (READING(p))
    *s = (schedule){.symbols = NEW_ARRAY(p->a.arena, int64_t, code->dims->symbols.count),
                    .segments = NEW_ARRAY(p->a.arena, kernel_list, code->segments.count),
                    .work = NEW_ARRAY(p->a.arena, int64_t, code->segments.count)};
  // Known already, but every item of an array must take a byte, and a schedule may hold nothing else.
  int symbol_count = code->dims->symbols.count;
  FIELD(p, symbol_count);
  archive_require(symbol_count == code->dims->symbols.count);
  for (int i = 0; i < symbol_count; i++) FIELD(p, s->symbols[i]);
  for (int i = 0; i < code->segments.count; i++) {
    ITEMS (p, chosen, s->segments[i]) archive_kernel(p, OWNED(p, *chosen));
    FIELD(p, s->work[i]);
  }
}

static void archive_pin(plan_archive *p, pin *pinned, stoker_type type) {
  FIELD(p, pinned->level);
  FIELD(p, pinned->rank);
  archive_require(pinned->rank <= MAX_RANK && (pinned->level < PIN_SHAPE || pinned->rank >= 0));
  if (pinned->level >= PIN_SHAPE)
    archive_block(&p->a, (const void **)&pinned->sizes, (size_t)pinned->rank * sizeof(int64_t));
  bool has_example = pinned->example && pinned->rank > 0;
  FIELD(p, has_example);
  archive_require(!has_example || pinned->rank > 0);
  if (has_example) archive_block(&p->a, (const void **)&pinned->example, (size_t)pinned->rank * sizeof(int64_t));
  if (pinned->level == PIN_VALUE)
    archive_block(&p->a, &pinned->data, (size_t)size_mul(size_product(pinned->sizes, pinned->rank), type_size(type)));
}

// Images are compressed together, since they are much alike. Only the plan that is loaded is ever expanded.
static void archive_code(plan_archive *p) {
  span compressed = {0};
  if (p->code_size > INT32_MAX)
    fail(STOKER_UNSUPPORTED, "Give fewer shape hints, or split the model.", "a plan would have over 2 GiB of code");
  if (p->code_size) compressed = compress_code(p->scratch, join_spans(p->scratch, p->code.items, p->code.count));
  FIELD(p, p->code_size);
  archive_data(p, &compressed);
  if (!READING(p)) return;
  archive_require(p->code_size <= INT32_MAX);
  EACH (code, p->plan->images)
    archive_require(code->offset <= p->code_size && code->bytes.size <= p->code_size - code->offset);
  p->plan->compressed_code = compressed;
}

// The label and the target's name come first in every release, so that any can say what a plan is for.
static void archive_plan(plan_archive *p, pin *pins, uint64_t *fingerprint) {
  plan *whole = p->plan;
  const char *label = whole->target.backend == &cpu_backend ? build_id : PLAN_VERSION, *name = whole->target.name;
  archive_text(&p->a, &label);
  archive_text(&p->a, &name);
  if (READING(p)) archive_require(name && parse_target(name, 1, &whole->target));
  FIELD(p, whole->target.architecture);
  FIELD(p, whole->target.processors);
  FIELD(p, whole->target.driver_version);
  FIELD(p, whole->precision);
  FIELD(p, whole->driver_needed);
  FIELD(p, *fingerprint);
  for (int i = 0; i < p->ports->inputs.count; i++) archive_pin(p, &pins[i], p->ports->inputs.items[i].type);
  archive_program(p, OWNED(p, whole->program));
  archive_image(p, &whole->recipe_code);  // before the others, since a load needs it first
  ITEMS (p, tuned, whole->schedules) archive_schedule(p, tuned);
  archive_code(p);
}

// ---- Variants ----

static void need(const buffer *used, void *needed) { ((bool *)needed)[used->id] = true; }

static bool *find_needed(arena *arena, const plan *plan) {
  bool *needed = NEW_ARRAY(arena, bool, plan->program->buffers.count);
  block_for_each_read(plan->program->main, need, needed);
  EACH (tuned, plan->schedules)
    for (int i = 0; i < plan->program->segments.count; i++)
      EACH (chosen, tuned.segments[i])
        EACH (used, chosen->buffers) needed[used->id] = true;
  return needed;
}

static uint64_t fingerprint_in(arena *scratch, const program *code) {
  plan_archive writer = {.a.arena = scratch, .scratch = scratch};
  archive_program(&writer, (program *)code);
  PUSH(scratch, writer.pieces, writer.a.bytes);
  return hash_pieces(writer.pieces.items, writer.pieces.count);
}

uint64_t program_fingerprint(const program *code) {
  uint64_t found = 0;
  IN_SCRATCH(scratch, found = fingerprint_in(scratch, code));
  return found;
}

static variant *read_variant(arena *own, const signature *ports, plugin_list plugins, section steps, section data) {
  archive_require(data.kind == SECTION_PLAN_DATA);
  variant *fresh = NEW(own, variant);
  *fresh = (variant){.references = 1,
                     .arena = own,
                     .steps = section_hold(own, steps),
                     .data = section_hold(own, data),
                     .pins = NEW_ARRAY(own, pin, ports->inputs.count),
                     .plan = NEW(own, plan)};
  fresh->plan->arena = fresh->plan->shared.arena = own;
  plan_archive reader = {.a = archive_reader(own, section_bytes(steps)),
                         .scratch = arena_create(own),
                         .ports = ports,
                         .plugins = plugins,
                         .plan = fresh->plan,
                         .data = section_bytes(data)};
  archive_plan(&reader, fresh->pins, &fresh->fingerprint);
  arena_destroy(reader.scratch);
  return fresh;
}

static variant *write_variant(arena *own, const signature *ports, plugin_list plugins, const pin *pins,
                              const plan *compiled) {
  arena *scratch = arena_create(own);
  plan_archive writer = {.a.arena = scratch,
                         .scratch = scratch,
                         .ports = ports,
                         .plugins = plugins,
                         .plan = (plan *)compiled,
                         .needed = find_needed(scratch, compiled)};
  archive_plan(&writer, (pin *)pins, &(uint64_t){program_fingerprint(compiled->program)});
  const section steps = section_create(own, SECTION_PLAN, writer.a.bytes);
  const section data = section_join(own, SECTION_PLAN_DATA, writer.pieces.items, writer.pieces.count);
  arena_destroy(scratch);
  return read_variant(own, ports, plugins, steps, data);
}

variant *archive_variant(const signature *ports, plugin_list plugins, const pin *pins, const plan *compiled) {
  variant *fresh = NULL;
  IN_NEW_ARENA(own, fresh = write_variant(own, ports, plugins, pins, compiled));
  return fresh;
}

variant *restore_variant(const signature *ports, plugin_list plugins, section steps, section data) {
  variant *fresh = NULL;
  IN_NEW_ARENA(own, fresh = read_variant(own, ports, plugins, steps, data));
  return fresh;
}
