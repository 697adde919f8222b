// A recipe is walked from its result down. Weights cross the bus as the model has them, and each step that the kernel
// knows is a launch. The host computes what is too short to be worth one, and any step that the kernel does not know.
#include "cuda/recipes/recipes.h"

#include "base/size.h"
#include "cuda/recipes/jobs.h"
#include "cuda/runtime/runtime.h"
#include "graph/arrangement.h"
#include "plan/allocation.h"

static bool is_forced_onto(const char *side) {
  const char *chosen = os_environment("STOKER_RECIPES");
  return chosen && !strcmp(chosen, side);
}

void request_recipe_code(arena *scratch, plan *plan, const batch *batches, int count, translation_list *translations) {
  enum { FEWEST_BYTES = 1 << 20 };
  int64_t bytes = 0;
  for (int i = 0; i < count; i++)
    for (int k = 0; k < batches[i].count; k++)
      EACH (used, batches[i].kernels[k]->buffers)
        if (used->kind == BUFFER_CONSTANT) bytes += used->bytes->value;
  if (plan->recipe_code || bytes < (is_forced_onto("device") ? 1 : FEWEST_BYTES)) return;
  plan->recipe_code = plan_add_image(plan);
  PUSH(scratch, *translations, (translation){"#include \"recipes.cuh\"\n", plan->recipe_code});
}

// ---- What the kernel knows ----

enum { NO_TASK = -1 };

static stoker_type input_type(const recipe *x, int index) { return x->inputs.items[index]->result.type; }
static bool is_op(const recipe *x, op op) { return x->kind == RECIPE_OP && x->apply.op == op; }
static bool is_cast(const recipe *x) { return is_op(x, OP_MAP) && x->apply.as.map == FN_CAST; }
static bool is_byte(stoker_type type) { return type == STOKER_INT8 || type == STOKER_UINT8; }
static bool is_half(stoker_type type) { return type == STOKER_FLOAT16 || type == STOKER_BFLOAT16; }

static bool has_plain_numbers(const recipe *x) {
  EACH (input, x->inputs)
    if (!jobs_compute_with(input->result.type)) return false;
  return true;
}

static int arithmetic_task(function fn, stoker_type type) {
  if (fn == FN_ADD || fn == FN_SUB) return fn == FN_ADD ? TASK_ADD : TASK_SUBTRACT;
  if (!type_is_float(type)) return NO_TASK;
  return fn == FN_MUL ? TASK_MULTIPLY : fn == FN_DIV ? TASK_DIVIDE : NO_TASK;
}

// A sum of dense codes, as one over the middle of three axes. False unless the summed axes are neighbours.
static bool describe_sum(const recipe *x, recipe_job *job) {
  const tensor *codes = &x->inputs.items[0]->result;
  int part = 0;
  job->sizes[0] = job->sizes[1] = job->sizes[2] = 1;
  for (int axis = 0; axis < codes->rank; axis++) {
    if (codes->sizes[axis] == 1) continue;
    const bool summed = x->result.sizes[axis] == 1;
    if (summed != (part == 1) && ++part > 2) return false;
    job->sizes[part] *= codes->sizes[axis];
  }
  job->settings[0] = x->kind == RECIPE_PACK ? job->settings[1] : 1;
  return true;
}

static int op_task(const recipe *x) {
  const stoker_type type = x->result.type;
  if (is_op(x, OP_CONCAT)) return TASK_COPY;
  if (is_cast(x)) return jobs_convert(input_type(x, 0), type) ? TASK_COPY : NO_TASK;
  if (!has_plain_numbers(x) || !jobs_compute_with(type)) return NO_TASK;
  if (is_op(x, OP_MAP)) return arithmetic_task(x->apply.as.map, type);
  if (is_op(x, OP_MATMUL) && input_type(x, 0) == STOKER_FLOAT32) return TASK_MATMUL;
  if (is_op(x, OP_QUANTIZE) && input_type(x, 0) == STOKER_FLOAT32 && is_byte(type)) return TASK_QUANTIZE;
  if (is_op(x, OP_DEQUANTIZE) && is_byte(input_type(x, 0)) && type != STOKER_BFLOAT16) return TASK_DEQUANTIZE;
  if (is_op(x, OP_REDUCE) && x->apply.as.reduce.combiner == COMBINE_SUM && type == STOKER_INT32) return TASK_CODE_SUMS;
  return NO_TASK;
}

static int packer_task(const recipe *x) {
  static const struct {
    const char *name;
    job_task task;
  } known[] = {{"filter scales", TASK_FILTER_SCALES},   {"filter codes", TASK_FILTER_CODES},
               {"code sums", TASK_CODE_SUMS},           {"row product", TASK_ROW_PRODUCT},
               {"normed weights", TASK_NORMED_WEIGHTS}, {"normed shifts", TASK_NORMED_SHIFTS}};
  if (x->packing.packer->arrange) return jobs_convert(input_type(x, 0), x->result.type) ? TASK_ARRANGE : NO_TASK;
  for (int i = 0; i < COUNT_OF(known); i++)
    if (!strcmp(x->packing.packer->name, known[i].name) && has_plain_numbers(x)) return (int)known[i].task;
  return NO_TASK;
}

static int task_for(const recipe *x) {
  const int task = x->kind == RECIPE_OP ? op_task(x) : x->kind == RECIPE_PACK ? packer_task(x) : NO_TASK;
  return task == TASK_CODE_SUMS && !describe_sum(x, &(recipe_job){0}) ? NO_TASK : task;
}

// ---- Walking a recipe ----

typedef struct maker {
  arena *scratch;
  const recipe_context *weights;
  workshop shop;
  int64_t shortest;    // the fewest elements that repay a launch
  int64_t host_bytes;  // of the steps that would have, but that the host had to take
  table heavy, done;   // by recipe; and by recipe and type
} maker;

// Whether anything long goes into it.
static bool is_heavy(maker *m, const recipe *x) {
  if (tensor_count(&x->result) >= m->shortest) return true;
  if (x->result.data) return false;
  const void *known = table_get(&m->heavy, &x, sizeof(recipe *));
  if (known) return known == m;
  bool found = false;
  EACH (input, x->inputs) found = found || is_heavy(m, input);
  *table_at(&m->heavy, &x, sizeof(recipe *)) = found ? (void *)m : (void *)x;
  return found;
}

static int task_here(maker *m, const recipe *x) {
  return !x->result.data && tensor_count(&x->result) && is_heavy(m, x) ? task_for(x) : NO_TASK;
}

// The same numbers, perhaps in a narrower type, which the kernel widens as it reads them.
static const recipe *narrowest_form(const maker *m, const recipe *x) {
  const recipe *decoding = x->kind == RECIPE_WEIGHT ? recipe_decoding(m->scratch, x, m->weights) : NULL;
  if (decoding) x = decoding;
  if (!is_cast(x) || x->result.data) return x;
  const stoker_type from = input_type(x, 0), to = x->result.type;
  const bool widens = to == STOKER_FLOAT32 ? is_half(from) || is_byte(from) : to == STOKER_INT32 && is_byte(from);
  return widens ? narrowest_form(m, x->inputs.items[0]) : x;
}

// Whether a step can store its result as this type, and so spare a pass and half the memory.
static bool can_store_as(const recipe *x, stoker_type type) {
  return type == x->result.type || (x->kind == RECIPE_OP && x->result.type == STOKER_FLOAT32 && is_half(type));
}

static void make(maker *m, const recipe *x, const tensor *to);

static located make_dense(maker *m, const recipe *x, stoker_type type) {
  tensor made = x->result;
  made.data = x->kind == RECIPE_WEIGHT && m->weights->on_device ? m->weights->on_device[x->weight.index] : NULL;
  if (made.data) return (located){strided_dense(&made), false};
  if (task_here(m, x) == NO_TASK) {
    if (x->inputs.count && !x->result.data && is_heavy(m, x)) m->host_bytes += (int64_t)tensor_bytes(&made);
    made.data = (void *)recipe_elements(m->scratch, x, m->weights);
    return (located){strided_dense(&made), true};
  }
  made.type = type;
  made.data = workshop_take(&m->shop, (int64_t)tensor_bytes(&made));
  make(m, x, &made);
  return (located){strided_dense(&made), false};
}

// Its elements, which may have been narrowed already to `wanted`, the type that they are on their way to.
static located evaluate(maker *m, const recipe *x, stoker_type wanted);

static located evaluate_dense(maker *m, const recipe *x, stoker_type wanted) {
  x = narrowest_form(m, x);
  const stoker_type type = can_store_as(x, wanted) ? wanted : x->result.type;
  const int64_t key[] = {(intptr_t)x, type};
  const located *known = table_get(&m->done, key, sizeof key);
  if (known) return *known;

  located found = x->kind == RECIPE_VIEW && !x->result.data ? evaluate(m, x, wanted) : make_dense(m, x, type);
  if (!strided_is_dense(&found.view)) {
    tensor copy = x->result;
    copy.type = found.view.type;
    copy.data = workshop_take(&m->shop, (int64_t)tensor_bytes(&copy));
    const strided to = strided_dense(&copy);
    launch_map(&m->shop, TASK_COPY, &to, &found, 1);
    found = (located){to, false};
  }
  *table_at(&m->done, key, sizeof key) = arena_copy(m->scratch, &found, sizeof found);
  return found;
}

static located evaluate(maker *m, const recipe *x, stoker_type wanted) {
  x = narrowest_form(m, x);
  if (x->kind != RECIPE_VIEW || x->result.data) return evaluate_dense(m, x, wanted);
  const located whole = evaluate_dense(m, x->inputs.items[0], wanted);
  located found = {recipe_strides(x), whole.on_host};
  found.view.type = whole.view.type;
  found.view.data = whole.view.data + x->view.offset * type_size(whole.view.type);
  return found;
}

static void write_view(maker *m, const recipe *x, strided to);

static void write_parts(maker *m, const recipe *concat, strided to) {
  const int axis = concat->apply.as.concat.axis;
  EACH (part, concat->inputs) {
    to.sizes[axis] = part->result.sizes[axis];
    if (tensor_count(&part->result)) write_view(m, part, to);
    to.data += to.sizes[axis] * to.strides[axis] * type_size(to.type);
  }
}

static void write_view(maker *m, const recipe *x, strided to) {
  x = narrowest_form(m, x);
  const int task = can_store_as(x, to.type) ? task_here(m, x) : NO_TASK;
  located operands[JOB_OPERANDS];
  if (task == NO_TASK || task >= TASK_CLEAR) {
    *operands = evaluate(m, x, to.type);
    launch_map(&m->shop, TASK_COPY, &to, operands, 1);
  } else if (is_op(x, OP_CONCAT)) {
    write_parts(m, x, to);
  } else if (is_cast(x) && input_type(x, 0) == STOKER_FLOAT32) {
    write_view(m, x->inputs.items[0], to);
  } else {
    for (int i = 0; i < x->inputs.count; i++) operands[i] = evaluate(m, x->inputs.items[i], STOKER_NO_TYPE);
    if (task == TASK_MATMUL)
      launch_matmul(&m->shop, &to, operands);
    else
      launch_map(&m->shop, (job_task)task, &to, operands, x->inputs.count);
  }
}

static void run_packer(maker *m, const recipe *x, job_task task, void *to) {
  const bool is_normed = task == TASK_NORMED_WEIGHTS || task == TASK_NORMED_SHIFTS;
  strided operands[JOB_OPERANDS] = {0};
  for (int i = 0; i < x->inputs.count; i++)
    operands[i] =
        workshop_bring(&m->shop, (is_normed ? evaluate : evaluate_dense)(m, x->inputs.items[i], STOKER_NO_TYPE));

  recipe_job job = {task, .threads = is_normed ? operands->sizes[0] : tensor_count(&x->result)};
  for (int axis = 0; axis < operands->rank; axis++) job.sizes[axis] = operands->sizes[axis];
  if (x->kind == RECIPE_PACK) {
    ASSERT(x->packing.settings_size <= sizeof job.settings);
    memcpy(job.settings, x->packing.settings, x->packing.settings_size);
  }
  if (task == TASK_CODE_SUMS) describe_sum(x, &job);
  if (is_normed && operands[1].rank) job.settings[2] = operands[1].strides[operands[1].rank - 1];
  launch_packer(&m->shop, job, to, operands, x->inputs.count);
}

// `to` is dense, and begins at a multiple of WEIGHT_ALIGNMENT.
static void make(maker *m, const recipe *x, const tensor *to) {
  const int task = task_here(m, x);
  if (task == TASK_ARRANGE) {
    const located from = evaluate(m, x->inputs.items[0], to->type);
    const arrangement layout = arrangement_for(m->scratch, x);
    launch_arrangement(&m->shop, &layout, to, from);
  } else if (task > TASK_ARRANGE) {
    run_packer(m, x, (job_task)task, to->data);
  } else {
    write_view(m, x, strided_dense(to));
  }
}

// ---- Constants ----

// Returns the bytes that the host made.
static int64_t make_constant(arena *scratch, const recipe_context *weights, workshop shop, const recipe *x, void *to) {
  enum { SHORTEST = 1 << 14 };
  maker m = {
      scratch, weights, shop, is_forced_onto("device") ? 1 : SHORTEST, .heavy.arena = scratch, .done.arena = scratch};
  tensor result = x->result;
  result.data = to;
  const bool is_long = tensor_count(&result) && is_heavy(&m, x);
  if (shop.code && is_long) {
    make(&m, x, &result);
    if (!m.shop.is_full) return m.host_bytes;
  }
  cuda_copy(shop.queue, to, recipe_elements(scratch, x, weights), tensor_bytes(&result), COPY_TO_DEVICE);
  return is_long && !recipe_at_hand(x, weights) ? (int64_t)tensor_bytes(&result) : 0;
}

// From the last to the first, so that each can borrow the places of those before it. Networks tend to widen, so the
// first are mostly small, and make do with the spare memory.
static int64_t make_all(arena *spares, queue *on, const constant_order *order) {
  const loaded_image *code = is_forced_onto("host") ? NULL : order->code;
  const int64_t spare_bytes = round_up(order->spare_bytes, WEIGHT_ALIGNMENT);
  char *spare = code ? device_allocate_in(spares, on->device, (size_t)spare_bytes) : NULL;
  int64_t host_bytes = 0;
  for (int i = order->count - 1; i >= 0; i--) {
    char *first = order->places[0], *place = order->places[i];
    const workshop shop = !code || place - first > spare_bytes
                              ? (workshop){on, code, first, place, false}
                              : (workshop){on, code, spare, spare + spare_bytes, false};
    IN_SCRATCH(scratch, host_bytes += make_constant(scratch, order->weights, shop, order->buffers[i]->recipe, place));
  }
  cuda_wait(on);
  return host_bytes;
}

int64_t cuda_make_constants(queue *on, const constant_order *order) {
  int64_t host_bytes = 0;
  IN_SCRATCH(spares, host_bytes = make_all(spares, on, order));
  return host_bytes;
}
