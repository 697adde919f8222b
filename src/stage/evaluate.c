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
static tensor addresses_of(const evaluation *e, const view *of) {
  const tensor found = new_tensor(e, STOKER_INT64, &of->shape);
  const int64_t count = tensor_count(&found), offset = dim_evaluate(of->offset, e->memory->symbols);
  int64_t strides[MAX_RANK], position[MAX_RANK] = {0}, *addresses = found.data;
  for (int axis = 0; axis < found.rank; axis++) strides[axis] = dim_evaluate(of->strides[axis], e->memory->symbols);
  for (int64_t at = 0; at < count; at++, next_position(position, found.sizes, found.rank)) {
    addresses[at] = offset;
    for (int axis = 0; axis < found.rank; axis++) addresses[at] += position[axis] * strides[axis];
  }
  return found;
}

static tensor load(const evaluation *e, const view *from, stoker_type type, const tensor *addresses) {
  const tensor found = new_tensor(e, type, &from->shape);
  for (int64_t at = tensor_count(&found) - 1; at >= 0; at--) {
    const scalar address = {.i = ((const int64_t *)addresses->data)[at]};
    scalar_store(type, found.data, at,
                 from->buffer ? scalar_load(from->type, e->memory->buffers[from->buffer->id], address.i)
                              : scalar_cast(STOKER_INT64, type, address));
  }
  return found;
}

static tensor evaluate_load(const evaluation *e, const term *of, const tensor *operands) {
  const tensor addresses = addresses_of(e, &of->view);
  for (int k = 0; k < of->operand_count; k++) {
    const int64_t stride = dim_evaluate(of->index_strides[k], e->memory->symbols);
    const int64_t limit = dim_evaluate(of->index_limits[k], e->memory->symbols);
    for (int64_t at = tensor_count(&addresses) - 1; at >= 0; at--)
      ((int64_t *)addresses.data)[at] += reference_index(tensor_get(&operands[k], at).i, limit) * stride;
  }
  return load(e, &of->view, of->type, &addresses);
}

static tensor evaluate_term(const evaluation *e, const term *of, const shape *space, const tensor *earlier) {
  tensor operands[COUNT_OF(of->operands)] = {0};
  for (int k = 0; k < of->operand_count; k++) operands[k] = earlier[of->operands[k]];
  if (of->kind == TERM_LOAD || of->kind == TERM_GATHER) return evaluate_load(e, of, operands);
  const tensor found = new_tensor(e, of->type, space);
  if (of->kind == TERM_CALL)
    reference_apply(OP_MAP, &(attributes){.map = of->fn}, operands, of->operand_count, &found, NULL);
  else
    for (int64_t at = tensor_count(&found) - 1; at >= 0; at--) scalar_store(found.type, found.data, at, of->literal);
  return found;
}

static const tensor *evaluate_terms(const evaluation *e, const expression *of, tensor result) {
  tensor *found = NEW_ARRAY(e->arena, tensor, of->terms.count);
  for (int i = 0; i < of->terms.count; i++) {
    const term *next = &of->terms.items[i];
    found[i] = next->kind == TERM_RESULT ? result : evaluate_term(e, next, &of->space, found);
  }
  return found;
}

static tensor read_as(const evaluation *e, const view *from, stoker_type type) {
  const tensor addresses = addresses_of(e, from);
  return load(e, from, type, &addresses);
}

tensor view_read(arena *arena, const view *of, const host_memory *memory) {
  return read_as(&(evaluation){arena, memory}, of, of->type);
}

static tensor evaluate_skeleton(const evaluation *e, const stage *of) {
  VEC(tensor) inputs = {0};
  if (of->op == OP_SCATTER) PUSH(e->arena, inputs, read_as(e, &of->epilogue.stores.items->view, of->result_type));
  EACH (operand, of->operands)
    PUSH(e->arena, inputs, evaluate_terms(e, &operand, (tensor){0})[operand.terms.count - 1]);
  const tensor result = new_tensor(e, of->result_type, &of->epilogue.space);
  reference_apply(of->op, &of->as, inputs.items, inputs.count, &result, e->memory->symbols);
  return result;
}

tensor *stage_evaluate(arena *arena, const stage *of, const host_memory *memory) {
  const evaluation e = {arena, memory};
  const tensor *terms = evaluate_terms(&e, &of->epilogue, of->op == OP_MAP ? (tensor){0} : evaluate_skeleton(&e, of));
  tensor *stored = NEW_ARRAY(arena, tensor, of->epilogue.stores.count);
  for (int i = 0; i < of->epilogue.stores.count; i++) {
    const store *out = &of->epilogue.stores.items[i];
    const tensor addresses = addresses_of(&e, &out->view);
    stored[i] = terms[out->term];
    for (int64_t at = tensor_count(&addresses) - 1; at >= 0; at--)
      scalar_store(out->view.type, memory->buffers[out->view.buffer->id], ((const int64_t *)addresses.data)[at],
                   tensor_get(&stored[i], at));
  }
  return stored;
}
