// Each term of an expression becomes a whole tensor, so that the reference's own ops do all the arithmetic.
#include "stage/evaluate.h"

typedef struct evaluation {
  arena *arena;
  const host_memory *memory;
} evaluation;

static tensor new_tensor(const evaluation *e, stoker_type type, const shape *space) {
  tensor fresh = {.type = type, .rank = space->rank};
  shape_evaluate(space, e->memory->symbols, fresh.sizes);
  fresh.data = arena_bytes(e->arena, tensor_bytes(&fresh));
  return fresh;
}

// Where each element of the view lies.
static tensor addresses_of(const evaluation *e, const view *view) {
  const tensor found = new_tensor(e, STOKER_INT64, &view->shape);
  const int64_t count = tensor_count(&found), offset = dim_evaluate(view->offset, e->memory->symbols);
  int64_t strides[MAX_RANK], position[MAX_RANK] = {0}, *addresses = found.data;
  for (int axis = 0; axis < found.rank; axis++) strides[axis] = dim_evaluate(view->strides[axis], e->memory->symbols);
  for (int64_t place = 0; place < count; place++, next_position(position, found.sizes, found.rank)) {
    addresses[place] = offset;
    for (int axis = 0; axis < found.rank; axis++) addresses[place] += position[axis] * strides[axis];
  }
  return found;
}

static tensor load(const evaluation *e, const view *from, stoker_type type, const tensor *addresses) {
  const tensor found = new_tensor(e, type, &from->shape);
  for (int64_t position = tensor_count(&found) - 1; position >= 0; position--) {
    const scalar address = {.i = ((const int64_t *)addresses->data)[position]};
    scalar_store(type, found.data, position,
                 from->buffer ? scalar_load(from->type, e->memory->buffers[from->buffer->id], address.i)
                              : scalar_cast(STOKER_INT64, type, address));
  }
  return found;
}

static tensor evaluate_load(const evaluation *e, const term *term, const tensor *operands) {
  const tensor addresses = addresses_of(e, &term->view);
  for (int k = 0; k < term->operand_count; k++) {
    const int64_t stride = dim_evaluate(term->index_strides[k], e->memory->symbols);
    const int64_t limit = dim_evaluate(term->index_limits[k], e->memory->symbols);
    for (int64_t position = tensor_count(&addresses) - 1; position >= 0; position--)
      ((int64_t *)addresses.data)[position] += reference_index(tensor_get(&operands[k], position).i, limit) * stride;
  }
  return load(e, &term->view, term->type, &addresses);
}

static tensor evaluate_term(const evaluation *e, const term *term, const shape *space, const tensor *earlier) {
  tensor operands[COUNT_OF(term->operands)] = {0};
  for (int k = 0; k < term->operand_count; k++) operands[k] = earlier[term->operands[k]];
  if (term->kind == TERM_LOAD || term->kind == TERM_GATHER) return evaluate_load(e, term, operands);
  const tensor found = new_tensor(e, term->type, space);
  if (term->kind == TERM_CALL)
    reference_apply(OP_MAP, &(attributes){.map = term->fn}, operands, term->operand_count, &found, NULL);
  else
    for (int64_t position = tensor_count(&found) - 1; position >= 0; position--)
      scalar_store(found.type, found.data, position, term->literal);
  return found;
}

static const tensor *evaluate_terms(const evaluation *e, const expression *expression, tensor result) {
  tensor *found = NEW_ARRAY(e->arena, tensor, expression->terms.count);
  for (int i = 0; i < expression->terms.count; i++) {
    const term *next = &expression->terms.items[i];
    found[i] = next->kind == TERM_RESULT ? result : evaluate_term(e, next, &expression->space, found);
  }
  return found;
}

static tensor read_as(const evaluation *e, const view *from, stoker_type type) {
  const tensor addresses = addresses_of(e, from);
  return load(e, from, type, &addresses);
}

tensor view_read(arena *arena, const view *view, const host_memory *memory) {
  return read_as(&(evaluation){arena, memory}, view, view->type);
}

static tensor evaluate_skeleton(const evaluation *e, const stage *stage) {
  VEC(tensor) inputs = {0};
  if (stage->op == OP_SCATTER)
    PUSH(e->arena, inputs, read_as(e, &stage->epilogue.stores.items->view, stage->result_type));
  EACH (operand, stage->operands)
    PUSH(e->arena, inputs, evaluate_terms(e, &operand, (tensor){0})[operand.terms.count - 1]);
  const tensor result = new_tensor(e, stage->result_type, &stage->epilogue.space);
  reference_apply(stage->op, &stage->as, inputs.items, inputs.count, &result, e->memory->symbols);
  return result;
}

tensor *stage_evaluate(arena *arena, const stage *stage, const host_memory *memory) {
  const evaluation e = {arena, memory};
  const tensor *terms =
      evaluate_terms(&e, &stage->epilogue, stage->op == OP_MAP ? (tensor){0} : evaluate_skeleton(&e, stage));
  tensor *stored = NEW_ARRAY(arena, tensor, stage->epilogue.stores.count);
  for (int i = 0; i < stage->epilogue.stores.count; i++) {
    const store *out = &stage->epilogue.stores.items[i];
    const tensor addresses = addresses_of(&e, &out->view);
    stored[i] = terms[out->term];
    for (int64_t position = tensor_count(&addresses) - 1; position >= 0; position--)
      scalar_store(out->view.type, memory->buffers[out->view.buffer->id], ((const int64_t *)addresses.data)[position],
                   tensor_get(&stored[i], position));
  }
  return stored;
}
