#include "graph/recipe.h"

#include "base/convert.h"
#include "base/parallel.h"
#include "graph/arrangement.h"
#include "graph/bulk.h"

strided strided_dense(const tensor *x) {
  strided dense = {.data = x->data, .type = x->type, .rank = x->rank};
  uint64_t stride = 1;
  for (int axis = x->rank - 1; axis >= 0; axis--) {
    dense.sizes[axis] = x->sizes[axis];
    dense.strides[axis] = x->sizes[axis] == 1 ? 0 : (int64_t)stride;
    stride *= (uint64_t)x->sizes[axis];
  }
  return dense;
}

bool strided_is_dense(const strided *x) {
  uint64_t stride = 1;
  for (int axis = x->rank - 1; axis >= 0; stride *= (uint64_t)x->sizes[axis--])
    if (x->sizes[axis] != 1 && (uint64_t)x->strides[axis] != stride) return false;
  return true;
}

void pack_run(const pack_job *job, int64_t to, int64_t to_step, int64_t from, int64_t from_step, int64_t count) {
  const element_run packed = {(char *)job->to + to * type_size(job->type), job->type, to_step};
  const element_run plain = {(char *)job->from.data + from * type_size(job->from.type), job->from.type, from_step};
  convert_run(job->reversed ? plain : packed, job->reversed ? packed : plain, count);
}

// ---- Making recipes ----

recipe *recipe_create(arena *arena, recipe draft, const recipe *const *inputs, int count) {
  draft.uses_weights = draft.kind == RECIPE_WEIGHT;
  for (int i = 0; i < count; i++) {
    PUSH(arena, draft.inputs, inputs[i]);
    draft.depth = MAX(draft.depth, inputs[i]->depth + 1);
    draft.uses_weights |= inputs[i]->uses_weights;
  }
  return arena_copy(arena, &draft, sizeof draft);
}

recipe *recipe_view(arena *arena, const recipe *x, int64_t offset, const strided *layout) {
  recipe draft = {.kind = RECIPE_VIEW, .result = {.type = x->result.type, .rank = layout->rank}, .view.offset = offset};
  memcpy(draft.result.sizes, layout->sizes, sizeof layout->sizes);
  memcpy(draft.view.strides, layout->strides, sizeof layout->strides);
  return recipe_create(arena, draft, &x, 1);
}

strided recipe_strides(const recipe *x) {
  strided layout = strided_dense(&x->result);
  if (x->kind == RECIPE_VIEW) memcpy(layout.strides, x->view.strides, sizeof layout.strides);
  layout.data = NULL;
  return layout;
}

bool strided_keep_strides(const strided *from, strided *to) {
  for (int i = 0, j = 0;; i++, j++) {
    while (i < from->rank && from->sizes[i] == 1) i++;
    while (j < to->rank && to->sizes[j] == 1) j++;
    if (i == from->rank || j == to->rank) return i == from->rank && j == to->rank;
    if (from->sizes[i] != to->sizes[j]) return false;
    to->strides[j] = from->strides[i];
  }
}

recipe *recipe_move(arena *arena, const recipe *x, op op, const attributes *as, tensor result) {
  const strided from = recipe_strides(x), dense = strided_dense(&result);
  strided to = dense;
  if (op == OP_RESHAPE && !strided_is_dense(&from) && !strided_keep_strides(&from, &to))
    return recipe_view(arena, x, 0, &dense);

  int64_t offset = x->kind == RECIPE_VIEW ? x->view.offset : 0;
  for (int axis = 0; op != OP_RESHAPE && axis < to.rank; axis++) {
    const int source = op == OP_TRANSPOSE ? as->transpose.permutation[axis] : axis;
    to.strides[axis] = from.sizes[source] == 1 ? 0 : from.strides[source];
    if (op != OP_SLICE || !tensor_count(&result)) continue;
    offset += as->slice.start[axis]->value * to.strides[axis];
    to.strides[axis] *= as->slice.step[axis]->value;
  }
  return recipe_view(arena, recipe_viewed(x), offset, &to);
}

recipe *recipe_pack(arena *arena, packing how, tensor result, const recipe *const *inputs, int count) {
  ASSERT(count >= 1 && count <= MOST_PACKER_INPUTS);
  how.settings = arena_copy(arena, how.settings, how.settings_size);
  return recipe_create(arena, (recipe){.kind = RECIPE_PACK, .result = result, .packing = how}, inputs, count);
}

bool recipe_is_rearrangement(const recipe *x) {
  if (x->kind != RECIPE_VIEW) return true;
  int64_t covered = 1;
  for (int round = 0; round < x->result.rank; round++)
    for (int axis = 0; axis < x->result.rank; axis++)
      if (x->view.strides[axis] == covered) covered *= x->result.sizes[axis];
  return !x->view.offset && covered == tensor_count(&x->result) && covered == tensor_count(&recipe_viewed(x)->result);
}

// ---- Running them ----

static const void *read_weight(const recipe *x, const recipe_context *context, arena *scratch) {
  if (x->weight.origin) context = x->weight.origin;
  return context->reader->elements(context->store, x->weight.index, scratch);
}

const recipe *recipe_decoding(arena *scratch, const recipe *x, const recipe_context *context) {
  if (x->weight.origin) context = x->weight.origin;
  return x->result.data ? NULL : context->reader->decoding(context->store, x->weight.index, scratch);
}

typedef struct evaluation {
  arena *scratch;
  const recipe_context *context;
  table done;  // elements, by the address of their recipe
} evaluation;

static const void *elements_of(evaluation *e, const recipe *x);

strided recipe_layout(const recipe *x, const void *underlying) {
  strided view = recipe_strides(x);
  view.data = (const char *)underlying + (x->kind == RECIPE_VIEW ? x->view.offset * type_size(view.type) : 0);
  return view;
}

static strided dense_operand(evaluation *e, const recipe *x) {
  strided dense = strided_dense(&x->result);
  dense.data = elements_of(e, x);
  return dense;
}

static strided operand(evaluation *e, const recipe *x) {
  return x->kind == RECIPE_VIEW && !x->result.data ? recipe_layout(x, elements_of(e, x->inputs.items[0]))
                                                   : dense_operand(e, x);
}

// A sum of bytes reads them as they are, which spares a copy four times their size.
static const recipe *skip_widening(const recipe *x) {
  const bool is_cast = x->kind == RECIPE_OP && x->apply.op == OP_MAP && x->apply.as.map == FN_CAST;
  const stoker_type from = is_cast && !x->result.data ? x->inputs.items[0]->result.type : STOKER_NO_TYPE;
  return from == STOKER_INT8 || from == STOKER_UINT8 ? x->inputs.items[0] : x;
}

static void run_op(evaluation *e, const recipe *x, const tensor *result) {
  const int count = x->inputs.count;
  if (count && bulk_applies(x->apply.op, &x->apply.as, x->inputs.items[0]->result.type, result->type)) {
    strided *operands = NEW_ARRAY(e->scratch, strided, count);
    for (int i = 0; i < count; i++)
      operands[i] = operand(e, x->apply.op == OP_REDUCE ? skip_widening(x->inputs.items[i]) : x->inputs.items[i]);
    bulk_compute(x->apply.op, &x->apply.as, operands, count, result, e->context->threads);
    return;
  }
  tensor *operands = NEW_ARRAY(e->scratch, tensor, count);
  for (int i = 0; i < count; i++) {
    operands[i] = x->inputs.items[i]->result;
    operands[i].data = (void *)elements_of(e, x->inputs.items[i]);
  }
  reference_apply(x->apply.op, &x->apply.as, operands, count, result, NULL);
}

// Tasks take several parts each, so that none is too short to be worth its arena.
typedef struct pack_tasks {
  pack_job job;
  const packing *how;
  int count;
} pack_tasks;

static void pack_parts(arena *scratch, const pack_tasks *tasks, int index) {
  const int64_t parts = tasks->how->parts;
  for (int64_t part = parts * index / tasks->count; part < parts * (index + 1) / tasks->count; part++)
    tasks->how->packer->pack(&tasks->job, part, scratch);
}

static void pack_task(void *tasks, int index) { IN_SCRATCH(scratch, pack_parts(scratch, tasks, index)); }

static void run_packer(arena *scratch, const recipe *x, pack_job job, int threads) {
  enum { TASK_BYTES = 128 << 10, MOST_TASKS = 1 << 16 };
  const int64_t bytes = (int64_t)MAX(tensor_bytes(&x->result), tensor_bytes(&x->inputs.items[0]->result));
  job.settings = x->packing.settings;
  job.type = x->result.type;
  if (x->packing.packer->arrange) {
    const arrangement layout = arrangement_for(scratch, x);
    arrangement_follow(&layout, &job, threads);
    return;
  }
  pack_tasks tasks = {job, &x->packing, (int)MIN(MIN(x->packing.parts, ceil_div(bytes, TASK_BYTES)), MOST_TASKS)};
  parallel_for(&(parallel_job){.task = pack_task, .argument = &tasks, .count = tasks.count, .threads = threads});
}

static void run_pack(evaluation *e, const recipe *x, const tensor *result) {
  pack_job job = {.to = result->data};
  for (int i = 0; i < x->inputs.count; i++)
    *(i ? &job.others[i - 1] : &job.from) =
        (x->packing.packer->needs_dense ? dense_operand : operand)(e, x->inputs.items[i]);
  bulk_clear(result, e->context->threads);
  run_packer(e->scratch, x, job, e->context->threads);
}

static void write_elements(evaluation *e, const recipe *x, void *to) {
  tensor result = x->result;
  result.data = to;
  if (!tensor_count(&result)) return;
  if (x->kind == RECIPE_OP && !x->result.data) {
    run_op(e, x, &result);
  } else if (x->kind == RECIPE_PACK && !x->result.data) {
    run_pack(e, x, &result);
  } else {
    const strided from = operand(e, x);
    bulk_copy(&from, &result, e->context->threads);
  }
}

static bool is_dense_view(const recipe *x) {
  const strided layout = recipe_strides(x);
  return x->kind == RECIPE_VIEW && strided_is_dense(&layout);
}

static const void *make_elements(evaluation *e, const recipe *x) {
  if (x->kind == RECIPE_WEIGHT) return read_weight(x, e->context, e->scratch);
  if (is_dense_view(x)) return operand(e, x).data;
  void *made = arena_bytes(e->scratch, tensor_bytes(&x->result));
  write_elements(e, x, made);
  return made;
}

static const void *elements_of(evaluation *e, const recipe *x) {
  const void *found = x->result.data ? x->result.data : table_get(&e->done, &x, sizeof(recipe *));
  if (found) return found;
  found = make_elements(e, x);
  return *table_at(&e->done, &x, sizeof(recipe *)) = (void *)found;
}

const void *recipe_elements(arena *scratch, const recipe *x, const recipe_context *context) {
  return elements_of(&(evaluation){scratch, context, {.arena = scratch}}, x);
}

const void *recipe_at_hand(const recipe *x, const recipe_context *context) {
  if (x->result.data) return x->result.data;
  if (x->kind == RECIPE_WEIGHT) return read_weight(x, context, NULL);
  const char *underlying = is_dense_view(x) ? recipe_at_hand(x->inputs.items[0], context) : NULL;
  return underlying ? recipe_layout(x, underlying).data : NULL;
}

void recipe_write(arena *scratch, const recipe *x, const recipe_context *context, void *to) {
  write_elements(&(evaluation){scratch, context, {.arena = scratch}}, x, to);
}

static magnitudes measure_elements(arena *scratch, const recipe *x) {
  tensor whole = x->result;
  whole.data = (void *)recipe_elements(scratch, x, &(recipe_context){0});
  return bulk_magnitudes(&whole, 0);
}

// What is only moved or joined is measured where it lies.
magnitudes recipe_magnitudes(const recipe *x) {
  if (x->kind == RECIPE_WEIGHT) return x->weight.origin->reader->measure(x->weight.origin->store, x->weight.index);
  const bool joins = x->kind == RECIPE_OP && x->apply.op == OP_CONCAT;
  magnitudes found = {0, true};
  if (x->result.data || !(joins || (x->kind == RECIPE_VIEW && recipe_is_rearrangement(x)))) {
    IN_SCRATCH(scratch, found = measure_elements(scratch, x));
    return found;
  }
  EACH (part, x->inputs) found = magnitudes_join(found, recipe_magnitudes(part));
  return found;
}

bool recipe_is_reversible(arena *scratch, const recipe *packed) {
  const tensor *given = &packed->inputs.items[0]->result;
  if (packed->result.type != given->type) return false;
  if (!packed->packing.packer->arrange) return packed->packing.packer->reversible;
  const arrangement layout = arrangement_for(scratch, packed);
  return !rounds_to_tf32(&layout, given->type) && arrangement_count(&layout) == tensor_count(given);
}

void recipe_undo(arena *scratch, const recipe *x, const void *elements, void *underlying) {
  if (x->kind == RECIPE_PACK) {
    run_packer(scratch, x,
               (pack_job){recipe_layout(x->inputs.items[0], underlying), .to = (void *)elements, .reversed = true}, 0);
    return;
  }
  strided from = strided_dense(&x->result);
  from.data = elements;
  const strided to = recipe_layout(x, underlying);
  bulk_move(&to, &from, 0);
}
