// Convolutions and matmuls for every GPU: on tensor cores through mma.sync, and in true FP32 on the ordinary ones.
#include <math.h>
#include <stdlib.h>

#include "cuda/codegen/routine.h"
#include "cuda/product/gemm.h"

typedef struct tiling {
  int rows, columns, step_bytes;             // of a block's tile; it takes the depth this many bytes at a time
  int row_warps, column_warps, depth_warps;  // how its warps share it
  int stages;
  int slices;  // of the depth, each with blocks of its own; a second launch adds them up
  int prefetches;
} tiling;

// clang-format off
static const tiling tilings[] = {
    {128, 128, 128, 2, 2, 1, 3, 0, 0},
    {128, 128,  64, 2, 4, 1, 4, 0, 0},
    {128,  64, 128, 2, 2, 1, 3, 0, 0},
    {128,  32, 128, 4, 1, 1, 3, 0, 0},
    {128,  16, 128, 4, 1, 1, 3, 0, 0},
    { 64, 128, 128, 2, 4, 1, 4, 0, 0},
    { 64,  64, 128, 2, 2, 2, 6, 0, 0},
    { 64,  32, 128, 2, 1, 2, 6, 0, 0},
    { 64,  32, 256, 2, 1, 4, 4, 0, 0},
    { 32,  64, 256, 1, 2, 4, 4, 0, 0},
    { 32,  32, 256, 2, 1, 4, 6, 0, 0},
    { 32,  16, 256, 2, 1, 2, 6, 0, 0},
    { 16,  32, 256, 1, 2, 4, 6, 0, 0},
};
// clang-format on

enum { MOST_SLICES = 16, MMA_BYTES = 32, STAGING_PADDING = 8 };

static int threads_of(const tiling *t) { return 32 * t->row_warps * t->column_warps * t->depth_warps; }
static int ring_bytes(const tiling *t) { return t->stages * (t->rows + t->columns) * t->step_bytes; }

// Results pass through shared memory on their way to the epilogue, a band of rows at a time.
static int staging_bytes(const tiling *t, int bands) {
  return t->depth_warps * t->rows / bands * (t->columns + STAGING_PADDING) * (int)sizeof(float);
}

static int band_count(const tiling *t) {
  int bands = 1;
  while (staging_bytes(t, bands) > MAX(ring_bytes(t), 24 << 10) && t->rows / bands > 16 * t->row_warps) bands *= 2;
  return bands;
}

static bool through_registers(const target *on, const factor *factor) {
  return factor->mode == FETCH_COMPUTED || !target_abilities(on).async_copy;
}

// ---- Choosing ----

typedef struct problem {
  const target *on;
  const gemm *gemm;
  int64_t batches, rows, columns, depth_bytes;
} problem;

static int64_t tile_count(const problem *p, const tiling *t) {
  return p->batches * ceil_div(p->rows, t->rows) * ceil_div(p->columns, t->columns);
}

static int64_t step_count(const problem *p, const tiling *t) {
  return ceil_div(ceil_div(p->depth_bytes, t->step_bytes), t->slices);
}

// Fits a tiling to the depth, to the registers that its loads take, and to half a multiprocessor's shared memory, which
// leaves room for another block or for the next kernel's start.
static tiling fit(const problem *p, tiling t, int slices) {
  const int held_rows =
      t.rows * through_registers(p->on, &p->gemm->left) + t.columns * through_registers(p->on, &p->gemm->right);
  const int room = shared_memory_limit(p->on) / 2;
  t.slices = slices;
  if (held_rows) t.stages = held_rows == t.rows + t.columns ? 2 : 3;
  while (t.step_bytes > MMA_BYTES &&
         (held_rows * t.step_bytes > 64 * threads_of(&t) ||
          (t.rows + t.columns) * t.step_bytes * MIN(t.stages, 3) > room ||
          round_up(p->depth_bytes, t.step_bytes) * 3 >= round_up(p->depth_bytes, t.step_bytes / 2) * 4)) {
    t.step_bytes /= 2;
    t.depth_warps = MIN(t.depth_warps, t.step_bytes / MMA_BYTES);
  }
  t.stages = (int)MAX(2, MIN(t.stages, step_count(p, &t) + 1));
  while (t.stages > 2 && ring_bytes(&t) > room) t.stages--;
  t.prefetches =
      p->gemm->packs_right && step_count(p, &t) >= t.stages && tile_count(p, &t) * slices <= 2 * p->on->processors;
  return t;
}

// A rough count of clock cycles, which only has to put the tilings in order.
static double estimate(const problem *p, const tiling *t) {
  const double bytes_per_clock = 40, latency = 1000, second_launch = 3000;
  const double rate = !p->gemm->tensor_cores                                         ? 400
                      : usual_abilities(p->on->architecture).flops_per_clock >= 4096 ? 2800
                                                                                     : 1500;  // of products, in bytes
  const double warp_rows = (double)t->rows / t->row_warps, warp_columns = (double)t->columns / t->column_warps;
  const double volume = (double)t->rows * t->columns * t->step_bytes;
  const double left_effort = p->gemm->left.mode == FETCH_COPIED ? 1 : p->gemm->left.walk.width < 4 ? 4 : 1.5;
  const double loads = (t->rows * left_effort + t->columns) * t->step_bytes / bytes_per_clock;
  const double products = fmax(volume / rate, volume * (1 / warp_rows + 1 / warp_columns) / 128);
  const double step = fmax(loads, products) + 0.3 * fmin(loads, products) + 40;

  const int64_t blocks = tile_count(p, t) * t->slices;
  const double turns = (double)ceil_div(blocks, p->on->processors), steps = (double)step_count(p, t);
  const double busy = turns * (steps * step + t->rows * t->columns * (2 + t->depth_warps) / 32.0 + 150);
  const double partial_bytes = 16.0 * (double)blocks * t->rows * t->columns;  // written and read, at half the rate
  return fmax(busy, steps * latency / (t->stages - 1)) +
         (t->slices > 1 ? second_launch + partial_bytes / (bytes_per_clock * p->on->processors) : 0);
}

typedef struct candidate {
  tiling tiling;
  double cycles;
} candidate;

static int compare_candidates(const void *a, const void *b) {
  const candidate *x = a, *y = b;
  return x->cycles < y->cycles ? -1 : x->cycles > y->cycles ? 1 : memcmp(&x->tiling, &y->tiling, sizeof x->tiling);
}

// The partial sums: the result's shape with one more axis, for the slices, laid out in the order that it is written.
static view partial_sums(dim_table *dims, const gemm *gemm, int slices, buffer *memory, dim *count) {
  const shape *out = &gemm->work->epilogue.space;
  axis_order order = {{out->rank}};
  for (int c = 0, placed = 1; c < gemm->result.count; c++)
    for (int i = 0; i < gemm->result.coordinates[c].count; i++)
      order.axes[placed++] = gemm->result.coordinates[c].axes[i];
  view sums = view_laid_out(dims, gemm->sum, shape_append(*out, dim_constant(dims, slices)), order, 1, count);
  sums.buffer = memory;
  return sums;
}

static const char *cores_label(const gemm *gemm) {
  if (!gemm->tensor_cores) return " (FP32 cores)";
  return gemm->sum == STOKER_INT32 ? " int8" : type_bits(gemm->element) == 8 ? " fp8" : "";
}

static void add_proposal(const site *site, kernel_list *proposals, const gemm *gemm, const tiling *t) {
  text name = {.arena = site->plan->arena};
  text_add(&name, "mma%s %dx%dx%d", cores_label(gemm), t->rows, t->columns,
           t->step_bytes / (int)type_size(gemm->element));
  if (t->slices > 1) text_add(&name, " in %d slices", t->slices);
  kernel *fresh = propose_kernel(site, proposals, ROUTINE_MMA, name.chars);
  SETTINGS(tiling, fresh) = *t;
  if (t->slices == 1) return;
  dim count;
  partial_sums(site->plan->program->dims, gemm, t->slices, NULL, &count);
  fresh->scratch_bytes = dim_times(count, sizeof(float));
}

void propose_mma(const site *site, kernel_list *proposals) {
  gemm found;
  if (!gemm_of(&site->plan->target, site->plan->program->dims, site_stage(site), &found)) return;
  const problem p = {&site->plan->target,          &found,
                     size_at(site, found.batches), size_at(site, found.rows),
                     size_at(site, found.columns), size_at(site, found.depth) * type_size(found.element)};
  const bool may_slice = site_stage(site)->epilogue.space.rank < MAX_RANK && !found.mends;
  const bool has_registers_to_spare =
      found.tensor_cores && found.left.mode == FETCH_COPIED && !through_registers(p.on, &found.right);

  // Each tiling runs whole, and in the number of slices that suits it best.
  candidate candidates[2 * COUNT_OF(tilings)];
  int count = 0;
  for (const tiling *t = tilings; t < tilings + COUNT_OF(tilings); t++) {
    if (t->rows * t->columns > 64 * threads_of(t) && !has_registers_to_spare) continue;
    candidate sliced = {.cycles = INFINITY};
    for (int slices = 1; slices <= (may_slice ? MOST_SLICES : 1); slices++) {
      candidate next = {fit(&p, *t, slices), 0};
      next.cycles = estimate(&p, &next.tiling);
      if (slices == 1)
        candidates[count++] = next;
      else if (step_count(&p, &next.tiling) > 1 && next.cycles < sliced.cycles)
        sliced = next;
    }
    if (sliced.cycles < 1.2 * candidates[count - 1].cycles) candidates[count++] = sliced;
  }
  qsort(candidates, (size_t)count, sizeof *candidates, compare_candidates);

  // Where another routine has spoken, this one is only a second opinion.
  static const int worth_timing[3][4] = {{1, 3, 5, 2 * COUNT_OF(tilings)}, {0, 1, 3, 8}, {0, 0, 1, 3}};
  count = MIN(count, worth_timing[proposals->count ? 1 + uses_tma(p.on) : 0][site->effort]);
  for (int i = 0; i < count; i++) add_proposal(site, proposals, &found, &candidates[i].tiling);
  // The best of those that need no scratch, so that a limit on the workspace does not force the general kernel.
  const candidate *whole = candidates;
  while (whole->tiling.slices > 1) whole++;
  if (count && whole >= candidates + count) add_proposal(site, proposals, &found, &whole->tiling);
}

// ---- Writing ----

static void define_geometry(writer *w, const gemm *gemm) {
  const window *taps = &gemm->conv.taps;
  const shape *in = &gemm->left.source->space, *out = &gemm->work->epilogue.space;
  const int rank = taps->rank;
  define_phases(w, &gemm->conv);
  if (gemm->mends) define_mending(w, gemm->work);
  define_sizes(w, "WINDOW", taps->size, rank);
  define_sizes(w, "STRIDE", taps->stride, rank);
  define_sizes(w, "DILATION", taps->dilation, rank);
  define_list(w, "BEFORE", taps->before, rank);
  define_list(w, "INPUT_SIZES", in->dims + 2, rank);
  define_int(w, "INPUT_PIXELS", coordinate_size(w->plan->program->dims, in, &gemm->result.coordinates[1]));
  define_number(w, "CHANNELS", gemm->channels);
  define_number(w, "CHANNEL_PITCH", gemm->channel_pitch);

  bool pointwise = true, padded = gemm->work->as.conv.transposed;
  for (int i = 0; i < rank; i++) {
    const dim last = dim_plus(dim_times(dim_plus(out->dims[2 + i], -1), taps->stride[i]),
                              (taps->size[i] - 1) * taps->dilation[i] + 1);
    padded |= !dim_is(taps->before[i], 0) || !dim_at_most(last, in->dims[2 + i]);
    pointwise &= taps->size[i] == 1 && taps->stride[i] == 1 && in->dims[2 + i] == out->dims[2 + i];
  }
  define_number(w, "PADDED", padded);
  define_number(w, "POINTWISE", pointwise && !padded);
}

// Defines NAMESource: all that gemm_factor.cuh needs to know of a factor.
static void define_factor(writer *w, const char *name, const gemm *whole, const factor *subject) {
  const bool convolves = whole->work->op == OP_CONV, packed = subject == &whole->right && whole->packs_right;
  const dim run = convolves                 ? writer_dim(w, whole->channels)
                  : !subject->across        ? whole->depth
                  : subject == &whole->left ? whole->rows
                                            : whole->columns;
  const bool whole_chunks = packed || dim_is_multiple(run, 16 / type_size(whole->element));
  // Neighbouring taps read the same pixels, soon enough to find them in L1 if a pixel is small.
  const bool reread = convolves && subject == &whole->left && whole->channels * type_size(whole->element) <= 128 &&
                      !dim_is(whole->depth, whole->channel_pitch);
  define_expression(w, format(w->arena, "%sValues", name), subject->source, subject->walk);
  define_rounding_check(w, format(w->arena, "check%s", name), subject->source,
                        subject->mode == FETCH_COPIED ? STOKER_NO_TYPE : whole->element);
  const char *address = "nullptr";
  if (subject->copied) {
    view offsets = *subject->copied;
    offsets.buffer = NULL;
    const expression where = load_expression(w->arena, &offsets, STOKER_INT64);
    walk scalar_walk = subject->walk;
    scalar_walk.width = 1;
    define_expression(w, format(w->arena, "%sOffset", name), &where, scalar_walk);
    address = format(w->arena, "%s + %sOffset::run(p, a, b, c)[0]", pointer_code(w, subject->copied->buffer, "Element"),
                     name);
  }
  text_add(
      &w->text,
      "struct %sSource {\n  typedef %sValues Values;\n  static constexpr int MODE = %d;\n"
      "  static constexpr bool ACROSS = %d, PACKED = %d, WHOLE_CHUNKS = %d, REREAD = %d;\n"
      "  static INLINE const Element *address(const Params &p, int a, int b, int c) { return %s; }\n"
      "  template <class Lanes> static INLINE void check(const Params &p, const Lanes &x) { check%s(p, x); }\n};\n",
      name, name, subject->mode, subject->across, packed, whole_chunks, reread, address, name);
}

static void define_partial_store(writer *w, const gemm *gemm, const view *sums) {
  expression keep = {.space = sums->shape};
  PUSH(w->arena, keep.terms, (term){.kind = TERM_RESULT, .type = gemm->sum});
  PUSH(w->arena, keep.stores, (store){0, *sums});
  walk how = gemm->result;
  coordinate *batch = how.coordinates;
  memmove(batch->axes + 1, batch->axes, (size_t)batch->count++ * sizeof *batch->axes);
  batch->axes[0] = sums->shape.rank - 1;
  for (how.width = 4; !dim_is_multiple(gemm->columns, how.width);) how.width /= 2;
  define_expression(w, "Epilogue", &keep, how);
}

// The epilogue, with the sum of the slices in place of its result.
static expression summing_epilogue(writer *w, const expression *epilogue, const view *sums, int slices) {
  expression whole = {.space = epilogue->space};
  view slice = *sums;
  const dim slice_stride = slice.strides[--slice.shape.rank];
  for (int i = 0; i < slices; i++, slice.offset = dim_add(slice.offset, slice_stride)) {
    const int position = whole.terms.count;
    PUSH(w->arena, whole.terms, (term){.kind = TERM_LOAD, .type = sums->type, .view = slice});
    if (i)
      PUSH(w->arena, whole.terms, (term){TERM_CALL, sums->type, FN_ADD, 2, {position - 1, position}, .literal = {0}});
  }
  const int first = whole.terms.count;
  EACH (next, epilogue->terms) {
    for (int i = 0; i < next.operand_count; i++) next.operands[i] += first;
    if (next.kind == TERM_RESULT) next = (term){TERM_CALL, sums->type, FN_CAST, 1, {first - 1}, .literal = {0}};
    PUSH(w->arena, whole.terms, next);
  }
  EACH (next, epilogue->stores) PUSH(w->arena, whole.stores, (store){next.term + first, next.view});
  return whole;
}

void write_mma(writer *w) {
  dim_table *dims = w->plan->program->dims;
  const tiling *t = &SETTINGS(tiling, w->kernel);
  const expression *epilogue = &w->stages[0]->epilogue;
  gemm found;
  gemm_of(&w->plan->target, dims, w->stages[0], &found);
  if (found.packs_right) gemm_pack(w, &found);

  w->narrow_index = true;
  text_add(&w->text, "typedef %s Element;\ntypedef %s Sum;\n", stored_type_code(found.element),
           stored_type_code(found.sum));
  define_number(w, "TENSOR_CORES", found.tensor_cores);
  define_int(w, "BATCHES", found.batches);
  define_int(w, "ROWS", found.rows);
  define_int(w, "COLUMNS", found.columns);
  define_int(w, "DEPTH", found.depth);
  define_number(w, "TILE_ROWS", t->rows);
  define_number(w, "TILE_COLUMNS", t->columns);
  define_number(w, "STEP_BYTES", t->step_bytes);
  define_number(w, "ROW_WARPS", t->row_warps);
  define_number(w, "COLUMN_WARPS", t->column_warps);
  define_number(w, "DEPTH_WARPS", t->depth_warps);
  define_number(w, "STAGES", t->stages);
  define_number(w, "SLICES", t->slices);
  define_number(w, "PREFETCHES", t->prefetches);
  define_number(w, "BANDS", band_count(t));
  define_number(w, "STAGING_PITCH", t->columns + STAGING_PADDING);
  define_number(w, "RESULT_ACROSS", t->slices == 1 && lies_across(epilogue, &found.result));
  if (found.work->op == OP_CONV) define_geometry(w, &found);
  define_factor(w, "Left", &found, &found.left);
  define_factor(w, "Right", &found, &found.right);

  dim count;
  const view sums = t->slices > 1 ? partial_sums(dims, &found, t->slices, w->kernel->scratch, &count) : (view){0};
  if (sums.buffer)
    define_partial_store(w, &found, &sums);
  else
    define_expression(w, "Epilogue", epilogue, found.result);
  const dim tiles = dim_mul(dim_ceil_over(found.rows, t->rows), dim_ceil_over(found.columns, t->columns));
  const dim blocks = dim_times(dim_mul(tiles, found.batches), t->slices);
  w->kernel->load = dim_mul(busiest_share(blocks, w->plan->target.processors), found.depth);
  finish_launch(w, "gemm.cuh", blocks, threads_of(t), MAX(ring_bytes(t), staging_bytes(t, band_count(t))));
  if (!sums.buffer) return;
  const expression rest = summing_epilogue(w, epilogue, &sums, t->slices);
  write_map_launch(w, &rest, 0);
}
