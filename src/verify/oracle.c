#include "verify/oracle.h"
#include "engine/compile.h"
#include "engine/variants.h"

#include <math.h>

// ---- From the context to the reference ----

static tensor copy_to_host(arena *arena, queue *on, const placed *from) {
  if (from->bytes && !from->data)
    fail(STOKER_INVALID_ARGUMENT, "Give it the address of its elements.", "an input has no data");
  tensor copy = {from->type, from->shape.rank, .data = arena_bytes(arena, (size_t)from->bytes)};
  memcpy(copy.sizes, from->shape.extents, sizeof copy.sizes);
  const placed to = placed_like(from, copy.data, STOKER_MEMORY_HOST);
  transfer(on, &to, from);
  return copy;
}

datum *copy_inputs(arena *arena, stoker_context *context) {
  const signature *ports = &context->engine->signature;
  datum *copies = NEW_ARRAY(arena, datum, ports->inputs.count);
  for (int i = 0; i < ports->inputs.count; i++) {
    const input_binding *input = &context->inputs[i];
    if (!input->is_set) continue;
    if (ports->inputs.items[i].kind == STOKER_TENSOR) {
      copies[i] = (datum){DATUM_TENSOR, .tensor = copy_to_host(arena, context->queue, &input->tensor.place)};
      continue;
    }
    copies[i].kind = DATUM_SEQUENCE;
    EACH (item, input->items) PUSH(arena, copies[i].elements, copy_to_host(arena, context->queue, &item.place));
  }
  return copies;
}

static tensor copy_cell(arena *arena, queue *on, const cell *cell) {
  placed from;
  place_cell(&from, cell, on->device);
  return copy_to_host(arena, on, &from);
}

datum *copy_outputs(arena *arena, stoker_context *context) {
  const int count = context->engine->signature.outputs.count;
  datum *copies = NEW_ARRAY(arena, datum, count);
  for (int i = 0; i < count; i++) {
    const cell *result = &context->outputs[i].result;
    if (result->kind == CELL_TENSOR)
      copies[i] = (datum){DATUM_TENSOR, .tensor = copy_cell(arena, context->queue, result)};
    if (result->kind != CELL_SEQUENCE) continue;
    copies[i].kind = DATUM_SEQUENCE;
    for (int64_t item = 0; item < result->length; item++)
      PUSH(arena, copies[i].elements, copy_cell(arena, context->queue, sequence_item(result, item)));
  }
  return copies;
}

static span contents_of(void *inputs, int index) {
  const tensor *x = &((const datum *)inputs)[index].tensor;
  return (span){x->data, tensor_bytes(x)};
}

static module *import_as_needed(arena *arena, const stoker_engine *engine, const run_inputs *inputs) {
  const int count = engine->signature.inputs.count;
  pin *pins = NEW_ARRAY(arena, pin, count);
  pin_level *needed = arena_copy(arena, engine->signature.needed, (size_t)count * sizeof *needed);
  module *imported = NULL;
  while (!imported) {  // an import that gives none has raised what is needed
    pin_as_found(arena, engine, needed, inputs, pins);
    imported = import_source(arena, engine, pins, needed, NULL);
  }
  return imported;
}

module *import_for(arena *arena, stoker_context *context, const datum *inputs) {
  const run_inputs given = {context->input_shapes, contents_of, (void *)inputs, NULL};
  module *imported = NULL;
  WITH_ENGINE_LOCKED(context->engine, imported = import_as_needed(arena, context->engine, &given));
  return imported;
}

static void refuse_entropy(const graph *g) {
  EACH (current, g->nodes) {
    if (current->op == OP_ENTROPY)
      fail(STOKER_UNSUPPORTED, "Give the node a `seed` attribute.",
           "node '%s' (%s) draws new random numbers on every run, so its results cannot be compared",
           current->origin->name, current->origin->op_type);
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++) refuse_entropy(current->bodies[i]);
  }
}

void require_repeatable(const module *imported) { refuse_entropy(imported->main); }

void fail_if_cancelled(const stoker_context *context) {
  if (context->cancelled)
    fail(STOKER_CANCELLED, "Verify again when the results are wanted.", "the comparison was cancelled");
}

// ---- Comparing ----

static deviation unmatched(const char *problem) { return (deviation){INFINITY, INFINITY, problem}; }

static deviation compare_floats(const tensor *found, const tensor *expected) {
  double difference = 0, magnitude = 0;
  for (int64_t position = tensor_count(expected) - 1; position >= 0; position--) {
    const double x = tensor_get(found, position).f, y = tensor_get(expected, position).f;
    if (isfinite(x) && isfinite(y)) {
      difference = fmax(difference, fabs(x - y));
      magnitude = fmax(magnitude, fabs(y));
    } else if (x != y && !(isnan(x) && isnan(y))) {
      return unmatched(isnan(x)   ? "a NaN where the reference has none"
                       : isinf(x) ? "an infinity where the reference has none"
                                  : "a finite number where the reference has none");
    }
  }
  return (deviation){magnitude ? difference / magnitude : difference, difference, NULL};
}

static deviation compare_integers(const tensor *found, const tensor *expected) {
  const int64_t count = tensor_count(expected);
  double differing = 0, difference = 0;
  for (int64_t position = 0; position < count; position++) {
    const scalar x = tensor_get(found, position), y = tensor_get(expected, position);
    differing += x.i != y.i;
    difference = fmax(difference, fabs(scalar_cast(found->type, STOKER_FLOAT64, x).f -
                                       scalar_cast(expected->type, STOKER_FLOAT64, y).f));
  }
  return (deviation){differing / (double)MAX(count, 1), difference, NULL};
}

deviation compare_tensors(const tensor *found, const tensor *expected) {
  if (found->rank != expected->rank ||
      memcmp(found->sizes, expected->sizes, (size_t)found->rank * sizeof(int64_t)) != 0)
    return unmatched("another shape than the reference's");
  return type_is_float(expected->type) ? compare_floats(found, expected) : compare_integers(found, expected);
}

deviation compare_data(const datum *found, const datum *expected) {
  if (found->kind != expected->kind || found->elements.count != expected->elements.count)
    return unmatched("another number of tensors than the reference's");
  if (found->kind == DATUM_TENSOR) return compare_tensors(&found->tensor, &expected->tensor);
  deviation worst = {0};
  for (int i = 0; i < found->elements.count; i++)
    worst = worse_of(worst, compare_tensors(&found->elements.items[i], &expected->elements.items[i]));
  return worst;
}
