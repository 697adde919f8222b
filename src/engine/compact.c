#include "engine/compact.h"

#include "engine/restage.h"
#include "engine/variants.h"
#include "passes/quantize/weight_codes.h"

// What a weight's uses ask of it, from the least to the most.
typedef enum demand { UNUSED, AS_CODES, NARROW, EXACT } demand;

typedef struct use {
  demand demand;
  int axis;  // with a scale for each position, if as codes
} use;

typedef struct survey {
  use *uses;  // by weight
  table seen;
  bool narrow_plan;
} survey;

// The axis of a view's input that is its own `axis`, or -1.
static int axis_before_view(const recipe *view, int axis) {
  const strided whole = strided_dense(&view->inputs.items[0]->result);
  for (int i = 0; i < whole.rank; i++)
    if (whole.strides[i] == view->view.strides[axis] && whole.sizes[i] == view->result.sizes[axis]) return i;
  return -1;
}

static void note_use(survey *state, const recipe *x, use wanted) {
  void **seen = table_at(&state->seen, (int64_t[]){(intptr_t)x, wanted.demand, wanted.axis}, 3 * sizeof(int64_t));
  if (*seen) return;
  *seen = state;
  if (x->kind == RECIPE_WEIGHT) {
    use *known = &state->uses[x->weight.index];
    if (known->demand == AS_CODES && wanted.demand == AS_CODES && known->axis != wanted.axis) wanted.demand = NARROW;
    if (wanted.demand > known->demand) *known = wanted;
    return;
  }
  const int filters = quantized_filter_axis(x);
  const bool keeps_axes =
      x->kind == RECIPE_OP && (x->apply.op == OP_CONCAT || (x->apply.op == OP_MAP && x->apply.as.map == FN_MUL));
  if (filters >= 0)
    wanted = (use){AS_CODES, filters};
  else if (wanted.demand == AS_CODES && !keeps_axes)
    wanted.axis = x->kind == RECIPE_VIEW ? axis_before_view(x, wanted.axis) : -1;
  if (wanted.axis < 0) wanted = (use){NARROW, 0};
  EACH (input, x->inputs) note_use(state, input, wanted);
}

static void note_expression(survey *state, const expression *expression, demand of_loads, demand of_tables) {
  EACH (next, expression->terms)
    if (has_view(&next) && next.view.buffer && next.view.buffer->recipe)
      note_use(state, next.view.buffer->recipe, (use){next.kind == TERM_GATHER ? of_tables : of_loads, 0});
}

// Products that were kept in FP32 keep their weights so, and so does whatever is added or compared.
static void note_stage(survey *state, const stage *next) {
  const bool narrow = op_is_product(next->op) && (!state->narrow_plan || next->precision >= STOKER_PRECISION_FP16);
  EACH (operand, next->operands) note_expression(state, &operand, narrow ? NARROW : EXACT, NARROW);
  note_expression(state, &next->epilogue, EXACT, NARROW);
}

static void note_port(const buffer *read, void *state) {
  if (read->recipe) note_use(state, read->recipe, (use){EXACT, 0});
}

static const use *find_uses(arena *scratch, const stoker_engine *engine, const target *target) {
  const settings *kept = &engine->source.settings;
  survey state = {NEW_ARRAY(scratch, use, engine->source.weights->weights.count),
                  {.arena = scratch},
                  target->backend->resolve_precision(target, kept->precision) >= STOKER_PRECISION_FP16};
  const program *code = program_as_hinted(scratch, engine, target);
  if (!code) return state.uses;
  block_for_each_read(code->main, note_port, &state);
  EACH (part, code->segments)
    EACH (next, part->stages) note_stage(&state, next);
  return state.uses;
}

static void compact_in(arena *scratch, stoker_engine *engine, const target *target) {
  enum { FEWEST_ELEMENTS = 1024 };
  const stoker_precision permitted = engine->source.settings.precision;
  const use *next = find_uses(scratch, engine, target);
  weight_store *fresh = weight_store_create(scratch);
  EACH (x, engine->source.weights->weights) {
    const use found = *next++;
    const bool narrows = x.shape.type == STOKER_FLOAT32 && x.shape.rank > 1 &&
                         tensor_count(&x.shape) >= FEWEST_ELEMENTS && x.encoding == WEIGHT_EXACT &&
                         (found.demand == AS_CODES || found.demand == NARROW);
    const weight_encoding encoding = found.demand == AS_CODES             ? WEIGHT_INT8
                                     : permitted == STOKER_PRECISION_BF16 ? WEIGHT_BFLOAT16
                                                                          : WEIGHT_FLOAT16;
    const weight narrowed = narrows ? weight_encode(scratch, &x, encoding, found.axis) : x;
    weight_store_add(fresh, narrowed);
    // The old store is about to go, and both together would be half as much again as the model.
    if (x.stored && narrowed.stored != x.stored && x.stored->references == 1)
      os_discard(x.stored->data, x.stored->size);
  }
  set_weights(engine, fresh);
}

void compact_weights(stoker_engine *engine, const target *target) {
  if (engine->source.settings.precision >= STOKER_PRECISION_FP16)
    IN_SCRATCH(scratch, compact_in(scratch, engine, target));
}
