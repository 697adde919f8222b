#include "cpu/cpu.h"

#include <stdio.h>

#include "base/heap.h"
#include "graph/reference.h"

target cpu_target(int threads) {
  return (target){.backend = &cpu_backend, .name = "cpu", .processors = threads ? threads : os_processor_count()};
}

static stoker_precision resolve_precision(const target *target, stoker_precision allowed) {
  (void)target, (void)allowed;
  return STOKER_PRECISION_FP32;
}

static operand_wish wish(const void *target, const node *skeleton, int operand) {
  (void)target, (void)skeleton, (void)operand;
  return (operand_wish){.accepts_expression = true};
}

static void propose(const site *at, kernel_list *proposals) { propose_kernel(at, proposals, 0, "scalar"); }

static void use_view(const view *used, bool written, void *context) {
  void **pair = context;
  (void)written;
  if (used->buffer) kernel_use(pair[0], pair[1], used->buffer);
}

static void realise(plan *of, const batch *batches, int count, const reporter *reporter) {
  (void)reporter;
  for (const batch *work = batches; work < batches + count; work++)
    for (int k = 0; k < work->count; k++)
      stage_for_each_view(work->segment->stages.items[work->kernels[k]->first_stage], use_view,
                          (void *[]){of, work->kernels[k]});
}

static device *open_device(arena *arena, int index, int threads) {
  device *fresh = NEW(arena, device);
  *fresh = (device){.backend = &cpu_backend, .target = cpu_target(threads), .index = index, .name = "cpu"};
  return fresh;
}

static queue *open_queue(arena *arena, device *on) { return arena_copy(arena, &(queue){.device = on}, sizeof(queue)); }
static void enter(queue *on, void *const *stream) { (void)on, (void)stream; }
static void nothing_to_do(queue *on) { (void)on; }

static void *allocate(device *on, size_t bytes) {
  (void)on;
  void *memory = heap_allocate(bytes);
  if (!memory) fail_out_of_memory();
  return memory;
}

static void free_memory(device *on, void *memory) {
  (void)on;
  heap_free(memory);
}

static void copy(queue *on, void *to, const void *from, size_t bytes, copy_direction direction) {
  (void)on, (void)direction;
  if (bytes) memmove(to, from, bytes);
}

struct recording {
  arena *arena;
  batch work;
};

static recording *record(queue *on, arena *arena, const batch *work, const binding *bound) {
  (void)on, (void)bound;
  return arena_copy(arena, &(recording){arena, *work}, sizeof(recording));
}

static int64_t address(const view *of, const int64_t *position, const binding *bound) {
  int64_t at = dim_evaluate(of->offset, bound->symbols);
  for (int axis = 0; axis < of->shape.rank; axis++)
    at += position[axis] * dim_evaluate(of->strides[axis], bound->symbols);
  return at;
}

static scalar evaluate(const expression *of, const int64_t *position, scalar result, const binding *bound) {
  scalar values[of->terms.count];
  for (int i = 0; i < of->terms.count; i++) {
    const term *t = &of->terms.items[i];
    if (t->kind == TERM_LITERAL || t->kind == TERM_RESULT) {
      values[i] = t->kind == TERM_RESULT ? result : t->literal;
    } else if (t->kind == TERM_CALL) {
      const scalar operands[] = {values[t->operands[0]], values[t->operands[1]], values[t->operands[2]]};
      values[i] = function_apply(t->fn, of->terms.items[t->operands[t->operand_count - 1]].type, t->type, operands);
    } else {
      int64_t at = address(&t->view, position, bound);
      for (int k = 0; k < t->operand_count; k++)
        at += reference_index(values[t->operands[k]].i, dim_evaluate(t->index_limits[k], bound->symbols)) *
              dim_evaluate(t->index_strides[k], bound->symbols);
      values[i] =
          t->view.buffer ? scalar_load(t->view.type, bound->addresses[t->view.buffer->id], at) : (scalar){.i = at};
    }
  }
  EACH (out, of->stores)
    scalar_store(out.view.type, bound->addresses[out.view.buffer->id], address(&out.view, position, bound),
                 values[out.term]);
  return values[of->terms.count - 1];
}

static tensor shaped(arena *arena, stoker_type type, const shape *space, const binding *bound) {
  tensor x = {.type = type, .rank = space->rank};
  shape_evaluate(space, bound->symbols, x.sizes);
  x.data = arena_bytes(arena, tensor_bytes(&x));
  return x;
}

static tensor gathered(arena *arena, const expression *operand, const binding *bound) {
  const tensor x = shaped(arena, LAST(operand->terms).type, &operand->space, bound);
  int64_t position[MAX_RANK] = {0};
  for (int64_t at = 0; at < tensor_count(&x); at++, next_position(position, x.sizes, x.rank))
    scalar_store(x.type, x.data, at, evaluate(operand, position, (scalar){0}, bound));
  return x;
}

static void run_stage(arena *arena, const stage *of, const binding *bound) {
  const tensor result = shaped(arena, of->op == OP_MAP ? STOKER_BOOL : of->result_type, &of->epilogue.space, bound);
  tensor inputs[4];
  int count = 0;
  if (of->op == OP_SCATTER) {
    term old = {.kind = TERM_LOAD, .type = of->result_type, .view = of->epilogue.stores.items->view};
    inputs[count++] = gathered(arena, &(expression){.space = of->epilogue.space, .terms = {&old, 1, 1}}, bound);
  }
  EACH (operand, of->operands) inputs[count++] = gathered(arena, &operand, bound);
  if (count) reference_apply(of->op, &of->as, inputs, count, &result, bound->symbols);
  int64_t position[MAX_RANK] = {0};
  for (int64_t at = 0; at < tensor_count(&result); at++, next_position(position, result.sizes, result.rank))
    evaluate(&of->epilogue, position, count ? tensor_get(&result, at) : (scalar){0}, bound);
}

static void launch(queue *on, recording *recorded, const binding *bound) {
  (void)on;
  for (int k = 0; k < recorded->work.count; k++) {
    arena *scratch = arena_create(recorded->arena);
    run_stage(scratch, recorded->work.segment->stages.items[recorded->work.kernels[k]->first_stage], bound);
    arena_destroy(scratch);
  }
}

static double time_launch(queue *on, recording *recorded, const binding *bound, int repeats) {
  const double start = os_seconds();
  for (int i = 0; i < repeats; i++) launch(on, recorded, bound);
  return (os_seconds() - start) / repeats;
}

const backend cpu_backend = {
    .resolve_precision = resolve_precision,
    .wish = wish,
    .propose = propose,
    .realise = realise,
    .open = open_device,
    .open_queue = open_queue,
    .enter = enter,
    .leave = nothing_to_do,
    .allocate = allocate,
    .free = free_memory,
    .copy = copy,
    .record = record,
    .launch = launch,
    .wait = nothing_to_do,
    .time = time_launch,
};
