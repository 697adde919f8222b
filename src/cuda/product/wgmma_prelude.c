// A LayerNorm or RMSNorm that the product after it runs. wgmma_prelude.cuh explains how.
#include "cuda/attention/attention.h"
#include "cuda/codegen/pack.h"
#include "cuda/product/wgmma.h"

// If term `*at` applies `fn` to another and to a constant that varies only along the rows' length: that constant, with
// `*at` moved to the other term.
static const view *peel_channel_constant(const expression *epilogue, int *root, function fn) {
  const term *call = &epilogue->terms.items[*root];
  if (call->kind != TERM_CALL || call->fn != fn) return NULL;
  const term *load = &epilogue->terms.items[call->operands[1]];
  if (load->kind != TERM_LOAD || !is_packable(&load->view)) return NULL;
  for (int axis = 0; axis < epilogue->space.rank - 1; axis++)
    if (!dim_is(load->view.strides[axis], 0)) return NULL;
  *root = call->operands[0];
  return &load->view;
}

bool describe_prelude(const stage *norm, product *problem) {
  const int last = norm->epilogue.space.rank - 1;
  if (norm->op != OP_NORM || norm->as.norm.axes != AXIS(last) || norm->epilogue.stores.count != 1 ||
      problem->conv.work || type_bits(problem->type) != 16 ||
      !dim_is(norm->epilogue.space.dims[last], problem->channels) ||
      shape_product(problem->rows->table, &norm->epilogue.space, 0, last) != problem->rows ||
      !plain_load(norm->operands.items))
    return false;
  view read = *plain_load(norm->operands.items), written = norm->epilogue.stores.items->view;
  const shape matrix = problem->activations.shape;
  if (!view_reshape(&written, matrix) || !view_equal(&written, &problem->activations) || !view_reshape(&read, matrix) ||
      !suits_tma(&read, problem->type) || expression_reads(&problem->work->epilogue, written.buffer))
    return false;

  int root = norm->epilogue.stores.items->term;
  problem->prelude.norm = norm;
  problem->prelude.shifts = peel_channel_constant(&norm->epilogue, &root, FN_ADD);
  problem->prelude.gains = peel_channel_constant(&norm->epilogue, &root, FN_MUL);
  problem->activations = read;
  return norm->epilogue.terms.items[root].kind == TERM_RESULT;
}

static bool reads_cache(const stage *work) {
  return work->op == OP_ATTENTION &&
         (attention_extra_of(work, ATTENTION_LENGTHS) ||
          (!dim_is_constant(key_count(work)) && key_count(work) != work->epilogue.space.dims[2]));
}

bool has_room_for_prelude(const site *site, const product *problem) {
  enum { MOST_WEIGHTS = 4 << 20 };
  if (dim_is_constant(problem->rows)) return true;
  if (problem->channels * problem->columns > MOST_WEIGHTS) return false;
  EACH (next, site->segment->stages)
    if (reads_cache(next)) return false;
  return true;
}

bool describe_sequel_after_norm(const plan *plan, const stage *next, product *problem) {
  return describe_sequel(plan, problem->work, next, problem) && problem->sequel.kind != SEQUEL_NORM &&
         problem->sequel.kind != SEQUEL_MOMENTS;
}

// ---- Packing: each part is one column of [columns, channels] weights; the other input is a list by channel ----

typedef struct column_settings {
  int64_t has_list, centred;
} column_settings;

static double element_at(const strided *x, int64_t offset) { return scalar_load(x->type, x->data, offset).f; }

// Each weight times its channel's entry in the list. Returns their sum.
static double scale_column(const pack_job *job, int64_t column, float *scaled) {
  const strided *list = job->others;
  pack_job widening = *job;
  widening.to = scaled;
  pack_run(&widening, 0, 1, column * job->from.strides[0], job->from.strides[1], job->from.sizes[1]);
  double sum = 0;
  for (int64_t i = 0; i < job->from.sizes[1]; i++) {
    if (((const column_settings *)job->settings)->has_list)
      scaled[i] *= (float)element_at(list, i * list->strides[list->rank - 1]);
    sum += scaled[i];
  }
  return sum;
}

static void pack_normed_weights(const pack_job *job, int64_t column, arena *scratch) {
  (void)scratch;
  const int64_t depth = job->from.sizes[1];
  float *scaled = (float *)job->to + column * depth;
  const float mean = (float)(scale_column(job, column, scaled) / (double)depth);
  for (int64_t i = 0; ((const column_settings *)job->settings)->centred && i < depth; i++) scaled[i] -= mean;
}

static void pack_normed_shift(const pack_job *job, int64_t column, arena *scratch) {
  ((float *)job->to)[column] = (float)scale_column(job, column, NEW_ARRAY(scratch, float, job->from.sizes[1]));
}

const packer normed_weights_packer = {"normed weights", .pack = pack_normed_weights};
const packer normed_shifts_packer = {"normed shifts", .pack = pack_normed_shift};

static buffer *pack_columns(writer *w, const product *problem, const packer *with, const view *list, int64_t each) {
  const column_settings how = {list != NULL, problem->prelude.norm->as.norm.centred};
  const view sources[] = {problem->weights, list ? *list : problem->weights};
  return plan_pack_all(w->plan, sources, 1 + (list != NULL), PACKING(*with, how, problem->columns), STOKER_FLOAT32,
                       problem->columns * each);
}

void define_measuring(writer *w, const product *problem) {
  define_text(w, "SEQUEL", "\"wgmma_measure.cuh\"");
  define_number(w, "CENTRED", problem->measures_for->as.norm.centred);
  define_pointer(w, "MOMENTS", w->kernel->scratch, "float2");
  define_number(w, "MOMENT_PARTS", problem->moment_parts);
}

view define_prelude(writer *w, const product *problem, const tiling *tile) {
  dim_table *dims = w->plan->program->dims;
  const prelude *before = &problem->prelude;
  const stage *norm = before->norm;
  define_number(w, "PRELUDE", 1);
  define_number(w, "PRELUDE_CENTRED", norm->as.norm.centred);
  define_text(w, "PRELUDE_EPSILON", "%s", scalar_code(w, STOKER_FLOAT32, (scalar){.f = norm->as.norm.epsilon}));
  define_number(w, "MEASURES_ROWS", measures_own_rows(problem));
  if (!measures_own_rows(problem)) {
    define_pointer(w, "MOMENTS", w->kernel->scratch, "const float");
    define_number(w, "MOMENT_PARTS", problem->moment_parts);
  }
  if (before->shifts)
    define_pointer(w, "SHIFTS", pack_columns(w, problem, &normed_shifts_packer, before->shifts, 1), "const float");
  define_number(w, "STORES_NORMED", !tile->skips_normed);
  if (!tile->skips_normed) {
    const int last = norm->epilogue.space.rank - 1;
    define_address(w, "raw_at", &problem->activations, (walk){WALK(one_axis(0), one_axis(1))});
    define_expression(w, "Normalised", &norm->epilogue, (walk){WALK(axis_range(0, last), one_axis(last)), .width = 8});
  }
  return view_dense(dims, pack_columns(w, problem, &normed_weights_packer, before->gains, problem->channels),
                    STOKER_FLOAT32, problem->weights.shape);
}
