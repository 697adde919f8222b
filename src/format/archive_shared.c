// The objects that several parts of a plan refer to.
#include "format/packers.h"
#include "format/plan_archive.h"

ARCHIVED_SIZE(buffer, 40);

bool archive_reference(plan_archive *p, registry *known, void *pointer_to_object) {
  enum { NONE = -2, FOLLOWS = -1 };
  void *object;
  memcpy(&object, pointer_to_object, sizeof object);
  int64_t number = READING(p) || !object ? NONE : (intptr_t)table_get(&known->numbers, &object, sizeof object) - 1;
  FIELD(p, number);
  archive_require(number >= NONE && number < known->objects.count);
  if (READING(p) && number >= 0) memcpy(pointer_to_object, &known->objects.items[number], sizeof object);
  return number == FOLLOWS;
}

void archive_enrol(plan_archive *p, registry *known, const void *object) {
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
void archive_dim(plan_archive *p, dim *size) {
  if (!archive_reference(p, &p->dims, size)) return;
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
  archive_enrol(p, &p->dims, *size);
}

void archive_dims(plan_archive *p, dim *dims, int count) {
  for (int i = 0; i < count; i++) archive_dim(p, &dims[i]);
}

void archive_symbols(plan_archive *p, dim_table *table) {
  int count = table->symbols.count;
  FIELD(p, count);
  for (int i = 0; i < count; i++) {
    struct dim_node symbol = READING(p) ? (struct dim_node){0} : *table->symbols.items[i];
    archive_text(&p->a, &symbol.name);
    archive_text(&p->a, &symbol.source);
    FIELD(p, symbol.low);
    FIELD(p, symbol.high);
    archive_require(symbol.name);
    archive_enrol(p, &p->dims,
                  READING(p) ? dim_symbol(table, symbol.name, symbol.low, symbol.high) : table->symbols.items[i]);
    if (READING(p)) dim_set_source(LAST(table->symbols), symbol.source);
  }
}

void archive_data(plan_archive *p, span *bytes) {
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
  if (!archive_reference(p, &p->recipes, made)) return;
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
  archive_enrol(p, &p->recipes, r);
}

void archive_buffer(plan_archive *p, buffer **memory) {
  if (!archive_reference(p, &p->buffers, memory)) return;
  if (READING(p)) *memory = program_add_buffer(p->plan->program, BUFFER_LOCAL, NULL);
  buffer *b = *memory;
  archive_enrol(p, &p->buffers, b);
  FIELD(p, b->kind);
  archive_dim(p, &b->bytes);
  const recipe *made = !READING(p) && (!p->needed || p->needed[b->id]) ? b->recipe : NULL;
  archive_recipe(p, &made);
  if (READING(p)) b->recipe = made;
}

void archive_image(plan_archive *p, image **code) {
  if (!archive_reference(p, &p->images, code)) return;
  archive_enrol(p, &p->images, OWNED(p, *code));
  uint64_t offset = READING(p) ? 0 : append_aligned(p->scratch, &p->code, &p->code_size, (*code)->bytes);
  FIELD(p, offset);
  FIELD(p, (*code)->bytes.size);
  if (!READING(p)) return;
  (*code)->offset = offset;
  (*code)->id = p->plan->images.count;
  PUSH(p->a.arena, p->plan->images, *code);
}

void archive_origin(plan_archive *p, const origin **from) {
  if (!archive_reference(p, &p->origins, from)) return;
  origin *o = (origin *)OWNED(p, *from);
  archive_enrol(p, &p->origins, o);
  archive_text(&p->a, &o->name);
  archive_text(&p->a, &o->op_type);
}
