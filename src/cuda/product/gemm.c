#include "cuda/product/gemm.h"

#include "cuda/codegen/pack.h"
#include "cuda/codegen/routine.h"

enum { CHUNK_BYTES = 16, LEAST_GROUP_CHANNELS = 16 };

static int chunk_elements(const gemm *gemm) { return CHUNK_BYTES / (int)type_size(gemm->element); }

// The widest vector that also divides `run`, the size of a group.
static int width_within(dim_table *dims, const expression *expression, const coordinate *along, int limit, dim run) {
  while (!dim_is_multiple(run, limit)) limit /= 2;
  return widest_vector(dims, expression, along, limit);
}

bool lies_across(const expression *expression, const walk *how) {
  const view *leader = leading_view(expression);
  const coordinate *rows = &how->coordinates[1];
  return leader && !dim_is(leader->strides[how->coordinates[2].axes[0]], 1) &&
         dim_is(leader->strides[rows->axes[rows->count - 1]], 1);
}

static bool can_copy(const gemm *gemm, const term *load, int axis) {
  return load->kind == TERM_LOAD && load->view.buffer && load->view.type == gemm->element &&
         view_is_aligned(&load->view, axis, CHUNK_BYTES);
}

// `run` is the stretch of the last coordinate that one batch takes.
static factor choose_factor(const target *on, dim_table *dims, const gemm *gemm, const expression *source, walk how,
                            dim run) {
  const coordinate *along = &how.coordinates[2];
  const int chunk = chunk_elements(gemm), axis = along->axes[0];
  how.width = width_within(dims, source, along, chunk, run);
  factor chosen = {source, how, FETCH_COMPUTED, NULL, lies_across(source, &how)};

  if (plain_load(source)) {
    const bool starts_aligned = run == source->space.dims[axis] || dim_is_multiple(run, chunk);
    // ldmatrix transposes 16-bit elements only.
    const bool transposes = chosen.across && gemm->work->op == OP_MATMUL && type_bits(gemm->element) == 16;
    if (starts_aligned && can_copy(gemm, &LAST(source->terms), transposes ? how.coordinates[1].axes[0] : axis))
      chosen.mode = FETCH_COPIED, chosen.copied = plain_load(source), chosen.across = transposes;
  } else if (target_abilities(on).async_copy && how.width == chunk) {
    for (const term *next = source->terms.items; next <= &LAST(source->terms); next++)
      if (&next->view == leading_view(source) && can_copy(gemm, next, axis))
        chosen.mode = FETCH_ADJUSTED, chosen.copied = &next->view, chosen.walk.staged = next;
  }
  return chosen;
}

static void describe_matmul(const target *on, dim_table *dims, gemm *gemm) {
  const expression *a = gemm->work->operands.items, *b = a + 1;
  const shape *out = &gemm->work->epilogue.space;
  const int m = out->rank - 2, n = m + 1;
  const coordinate batch = axis_range(0, m);
  gemm->batches = shape_product(dims, out, 0, m);
  gemm->rows = out->dims[m], gemm->columns = out->dims[n], gemm->depth = a->space.dims[n];
  gemm->result = (walk){WALK(batch, one_axis(m), one_axis(n))};
  gemm->left = choose_factor(on, dims, gemm, a, gemm->result, gemm->depth);
  gemm->right = choose_factor(on, dims, gemm, b, (walk){WALK(batch, one_axis(n), one_axis(m))}, gemm->depth);
  gemm->packs_right = is_packable(plain_load(b)) && dim_is_constant(gemm->depth) && dim_is_constant(gemm->columns);
  for (int i = 0; gemm->packs_right && i < m; i++) gemm->packs_right = dim_is(plain_load(b)->strides[i], 0);
}

static int64_t groups_to_merge(const gemm *gemm, int64_t groups, int64_t channels) {
  int64_t best = 1;
  for (int64_t count = 1; count <= groups && count * channels <= 128; count++) {
    if (groups % count) continue;
    if (best * channels < LEAST_GROUP_CHANNELS) best = count;
    if (count * channels >= LEAST_GROUP_CHANNELS && count * channels % chunk_elements(gemm) == 0) return count;
  }
  return best;
}

static bool describe_conv(const target *on, dim_table *dims, gemm *gemm) {
  const stage *work = gemm->work;
  const expression *x = work->operands.items, *filters = x + 1;
  const shape *out = &work->epilogue.space;
  const int64_t groups = work->as.conv.groups;
  gemm->packs_right = is_packable(plain_load(filters));
  if (shape_static_count(&filters->space) <= 0 || work->as.conv.zero_point ||
      (work->as.conv.transposed && !gemm->packs_right))
    return false;

  gemm->conv = describe_convolution(work);
  if (gemm->packs_right) gemm->merged_groups = groups_to_merge(gemm, groups, filters->space.dims[1]->value);
  gemm->channels = filters->space.dims[1]->value * gemm->merged_groups;
  gemm->batches = dim_constant(dims, groups / gemm->merged_groups * gemm->conv.phases);
  gemm->rows = gemm->conv.rows;
  gemm->columns = dim_constant(dims, filters->space.dims[0]->value / groups * gemm->merged_groups);
  gemm->mends = type_is_float(gemm->sum) && (gemm->merged_groups > 1 || has_uneven_phases(&gemm->conv));

  gemm->result = (walk){WALK(axis_range(0, 0), gemm->conv.pixels, one_axis(1))};
  const dim channels = dim_constant(dims, gemm->channels);
  gemm->left = choose_factor(on, dims, gemm, x, gemm->result, channels);
  gemm->right = choose_factor(on, dims, gemm, filters, (walk){WALK(axis_range(2, out->rank), one_axis(0), one_axis(1))},
                              channels);
  const bool in_chunks =
      gemm->left.mode != FETCH_COMPUTED || (!gemm->packs_right && gemm->right.mode != FETCH_COMPUTED);
  gemm->channel_pitch = round_up(gemm->channels, in_chunks ? chunk_elements(gemm) : 1);
  gemm->depth = dim_constant(dims, tap_count(&gemm->conv) * gemm->channel_pitch);
  return true;
}

static stoker_type factor_type(const expression *expression) {
  return plain_load(expression) && type_bits(plain_load(expression)->type) == 8 ? plain_load(expression)->type
                                                                                : LAST(expression->terms).type;
}

// What tensor cores take the factors as, if they do.
static stoker_type narrow_type(const target *on, const stage *work) {
  const expression *a = work->operands.items;
  if (multiplies_bytes(on, factor_type(a), factor_type(a + 1))) return factor_type(a);
  return tensor_core_type(on, work->precision, LAST(a->terms).type);
}

bool gemm_of(const target *on, dim_table *dims, const stage *work, gemm *found) {
  if (work->op != OP_CONV && work->op != OP_MATMUL) return false;
  const stoker_type given = LAST(work->operands.items->terms).type, narrow = narrow_type(on, work);
  if (!narrow && (!type_is_float(given) || given == STOKER_FLOAT64)) return false;
  const stoker_type sum = type_is_float(given) ? STOKER_FLOAT32 : STOKER_INT32;
  *found = (gemm){work, narrow ? narrow : sum, sum, narrow, .merged_groups = 1};

  if (work->op == OP_MATMUL)
    describe_matmul(on, dims, found);
  else if (!describe_conv(on, dims, found))
    return false;
  found->result.width = width_within(dims, &work->epilogue, &found->result.coordinates[2],
                                     natural_width(&work->epilogue), found->columns);
  if (found->packs_right) found->right = (factor){.mode = FETCH_COPIED};
  return true;
}

// ---- Packing ----

// As [batch][column][depth], with `pitch` elements from column to column.
typedef struct matrix_settings {
  int64_t tensor_cores, columns, depth, pitch;
  // For a convolution:
  int64_t batches, phases, merged_groups, channels, channel_pitch;
  tap_order order;
} matrix_settings;

static void arrange_matrix(const pack_job *job, arrangement *into) {
  const matrix_settings *how = job->settings;
  const int64_t *strides = job->from.strides + job->from.rank - 2;
  into->for_tensor_cores = how->tensor_cores;
  add_grid(into);
  for (int64_t n = 0; n < how->columns; n++) add_row(into, n * how->pitch, n * strides[1]);
  for (int64_t k = 0; k < how->depth; k++) add_column(into, k, k * strides[0]);
}

static void arrange_filters(const pack_job *job, arrangement *into) {
  const matrix_settings *how = job->settings;
  const int64_t *strides = job->from.strides, group_channels = how->channels / how->merged_groups;
  into->for_tensor_cores = how->tensor_cores;
  for (int64_t phase = 0; phase < how->phases; phase++) {
    add_grid(into);
    for (int64_t batch = phase; batch < how->batches; batch += how->phases)
      for (int64_t n = 0; n < how->columns; n++)
        add_row(into,
                (batch * how->columns + n) * how->pitch + n / (how->columns / how->merged_groups) * group_channels,
                (batch / how->phases * how->columns + n) * strides[0]);
    for (int64_t tap = 0, offset; tap * how->channel_pitch < how->depth; tap++) {
      if (!find_tap(&how->order, &job->from, phase, tap, &offset)) continue;
      for (int64_t channel = 0; channel < group_channels; channel++)
        add_column(into, tap * how->channel_pitch + channel, channel * strides[1] + offset);
    }
  }
}

const packer gemm_matrix_packer = {"gemm matrix", .arrange = arrange_matrix};
const packer gemm_filters_packer = {"gemm filters", .arrange = arrange_filters};

static matrix_settings describe_matrix(const gemm *gemm) {
  matrix_settings how = {.tensor_cores = gemm->tensor_cores,
                         .columns = gemm->columns->value,
                         .depth = gemm->depth->value,
                         .pitch = round_up(gemm->depth->value, chunk_elements(gemm))};
  if (gemm->work->op != OP_CONV) return how;
  how.batches = gemm->batches->value, how.phases = gemm->conv.phases, how.merged_groups = gemm->merged_groups;
  how.channels = gemm->channels, how.channel_pitch = gemm->channel_pitch;
  how.order = order_of_taps(&gemm->conv);
  return how;
}

void gemm_pack(writer *w, gemm *gemm) {
  dim_table *dims = w->plan->program->dims;
  const bool convolves = gemm->work->op == OP_CONV;
  const shape sizes = SHAPE(convolves ? gemm->batches : writer_dim(w, 1), gemm->columns, gemm->depth);
  dim count;
  view packed = view_laid_out(dims, gemm->element, sizes, order_row_major(3), chunk_elements(gemm), &count);
  const matrix_settings matrix = describe_matrix(gemm);
  const packing how = convolves ? ARRANGING(gemm_filters_packer, matrix) : ARRANGING(gemm_matrix_packer, matrix);
  packed.buffer =
      plan_pack(w->plan, plain_load(&gemm->work->operands.items[1]), how, gemm->element, MAX(count->value, 1));

  expression *source = NEW(w->arena, expression);
  *source = load_expression(w->arena, &packed, gemm->sum);
  gemm->right =
      (factor){source, {WALK(one_axis(0), one_axis(1), one_axis(2))}, FETCH_COPIED, plain_load(source), false};
}
