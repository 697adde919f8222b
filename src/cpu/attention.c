// Attention, a block of queries at a time, over only the keys that they see. The queries of all the heads that share
// a key head count as its rows. Where they are many, a thread packs that head's keys and values once; a decoder's few
// read them where they lie. The scores never leave the cache.
#include <math.h>

#include "cpu/bfloat_tiles.h"
#include "cpu/weights.h"

enum { SCORE_ELEMENTS = 8192, MOST_ROWS = 48, FEWEST_ROWS = 24, MOST_STREAMED_ROWS = 12, STREAMED_KEYS = 256 };

// Keys or values.
typedef struct cache {
  const formula *formula;  // to be packed, keys have a row for each feature
  matrix direct;           // of one head, if it can be streamed as it lies
  int64_t sequence_step, head_step, width, memory_at;
} cache;

typedef struct attention {
  const instruction_set *isa;
  lane lane;
  attention_rule rule;
  bool streams;
  bool rows_are_alike;        // all see the same keys, and their scores are only scaled and masked
  bfloat_multiplier bfloats;  // with no kernels unless the products are in BF16
  const formula *queries, *extras[ATTENTION_EXTRAS], *epilogue;
  cache keys, values;
  partition blocks;  // of one key head's rows
  int64_t key_heads, query_count, key_count, score_pitch;
  int64_t queries_at, scores_at, mask_at, factors_at, results_at;
} attention;

// One item's work.
typedef struct query_block {
  const attention *problem;
  worker *self;
  int64_t key_head, length;
  range rows, keys, seen[MOST_ROWS];
  grid queries, scores, results;  // the scores start at the first of `keys`
} query_block;

static int64_t extra_integer(const query_block *block, attention_extra extra, int64_t otherwise) {
  if (!block->problem->extras[extra]) return otherwise;
  int32_t found;
  const region one = region_of((range){block->key_head / block->problem->key_heads, 1}, (range){0, 1});
  formula_run(block->problem->extras[extra], block->self, one, &found, 1);
  return found;
}

static void find_keys(query_block *block) {
  const attention *all = block->problem;
  block->length = MAX(MIN(extra_integer(block, ATTENTION_LENGTHS, all->key_count), all->key_count), 0);
  const int64_t start = extra_integer(block, ATTENTION_STARTS, 0);
  int64_t lowest = block->length, highest = 0;
  for (int64_t r = 0; r < block->rows.count; r++) {
    const int64_t position = start + (block->rows.first + r) % all->query_count;
    const int64_t first = all->rule.behind ? MIN(MAX(position + 1 - all->rule.behind, 0), block->length) : 0;
    const int64_t end = all->rule.ahead ? MAX(MIN(position + all->rule.ahead, block->length), first) : block->length;
    block->seen[r] = (range){first, end - first};
    lowest = MIN(lowest, first), highest = MAX(highest, end);
  }
  if (!all->streams) lowest -= lowest % (all->bfloats.kernels ? BRGEMM_COLUMNS : all->isa->multiply->panel);
  block->keys = (range){lowest, highest - lowest};
}

// out = a * b, or with `adds` out + a * b, for at most a panel of columns.
static void multiply(const query_block *block, int64_t depth, int64_t columns, grid a, grid b, grid out, bool adds) {
  const void *runs[MOST_ROWS];
  for (int64_t r = 0; r < block->rows.count; r++) runs[r] = lane_at(block->problem->lane, a.data, r * a.row_step);
  block->problem->isa->multiply->multiply[block->problem->lane](&(strip){
      .rows = block->rows.count,
      .columns = MIN(columns, block->problem->isa->multiply->panel),
      .taps = 1,
      .depth = depth,
      .a = runs,
      .b = b.data,
      .b_pitch = b.row_step,
      .to = {
          .start = adds ? out.data : NULL, .out = out.data, .start_pitch = out.row_step, .out_pitch = out.row_step}});
}

static grid from_column(lane element, grid whole, int64_t column) {
  return (grid){lane_at(element, whole.data, column), whole.row_step, 1};
}

// ---- Many rows ----

static void pack_head(const query_block *block) {
  const attention *all = block->problem;
  const int64_t head = block->key_head;
  if (block->self->held == head) return;
  pack_panels(all->isa->multiply, all->keys.formula, block->self,
              region_of((range){head * all->keys.width, all->keys.width}, (range){0, block->length}), all->lane,
              block->self->memory + all->keys.memory_at);
  pack_panels(all->isa->multiply, all->values.formula, block->self,
              region_of((range){head * all->key_count, block->length}, (range){0, all->values.width}), all->lane,
              block->self->memory + all->values.memory_at);
  block->self->held = head;
}

static void score_packed(const query_block *block) {
  const attention *all = block->problem;
  const multiply_kernels *kernels = all->isa->multiply;
  pack_head(block);
  for (int64_t c = 0; c < block->keys.count; c += kernels->panel) {
    const int64_t key = block->keys.first + c;
    const grid panel = {lane_at(all->lane, block->self->memory + all->keys.memory_at, key * all->keys.width),
                        panel_pitch(kernels, block->length - key), 1};
    multiply(block, all->keys.width, block->keys.count - c, block->queries, panel,
             from_column(all->lane, block->scores, c), false);
  }
}

static void gather_packed(const query_block *block) {
  const attention *all = block->problem;
  for (int64_t c = 0; c < all->values.width; c += all->isa->multiply->panel) {
    const int64_t pitch = panel_pitch(all->isa->multiply, all->values.width - c);
    const grid panel = {
        lane_at(all->lane, block->self->memory + all->values.memory_at, c * block->length + block->keys.first * pitch),
        pitch, 1};
    multiply(block, block->keys.count, all->values.width - c, block->scores, panel,
             from_column(all->lane, block->results, c), false);
  }
}

// ---- Many rows, in BF16 ----

static void score_rounded(const query_block *block) {
  const attention *all = block->problem;
  const int64_t head = block->key_head, depth = all->keys.width;
  char *keys = block->self->memory + all->keys.memory_at;
  if (block->self->held != head) {
    bfloat_tiles_fill(&all->bfloats, block->self, all->keys.formula,
                      region_of((range){head * depth, depth}, (range){0, block->length}), keys);
    bfloat_tiles_fill(&all->bfloats, block->self, all->values.formula,
                      region_of((range){head * all->key_count, block->length}, (range){0, all->values.width}),
                      block->self->memory + all->values.memory_at);
    block->self->held = head;
  }
  bfloat_multiply(&all->bfloats, block->self, block->queries, block->rows.count, (bfloat_tiles){keys, depth},
                  (range){0, depth}, block->keys, block->scores);
}

static void gather_rounded(const query_block *block) {
  const attention *all = block->problem;
  const bfloat_tiles values = {block->self->memory + all->values.memory_at, block->length};
  bfloat_multiply(&all->bfloats, block->self, block->scores, block->rows.count, values, block->keys,
                  (range){0, all->values.width}, block->results);
}

// ---- Few rows ----

static grid stream(const query_block *block, const cache *from, range keys) {
  const attention *all = block->problem;
  const int64_t head = block->key_head;
  if (from->direct.buffer) {
    const int64_t offset = head / all->key_heads * from->sequence_step + head % all->key_heads * from->head_step;
    return (grid){matrix_at(&from->direct, block->self, LANE_F32, keys.first, offset), from->direct.pitch, 1};
  }
  const grid copy = {block->self->memory + from->memory_at, round_up(from->width, all->isa->multiply->lanes), 1};
  keys.first += head * all->key_count;
  formula_run(from->formula, block->self, region_of(keys, (range){0, from->width}), copy.data, copy.row_step);
  return copy;
}

static range streamed_piece(const query_block *block, int64_t done) {
  return (range){block->keys.first + done, MIN(block->keys.count - done, STREAMED_KEYS)};
}

static void score_streamed(const query_block *block) {
  for (int64_t done = 0; done < block->keys.count; done += STREAMED_KEYS) {
    const range piece = streamed_piece(block, done);
    block->problem->isa->row->dot_products(from_column(LANE_F32, block->scores, done), block->queries,
                                           stream(block, &block->problem->keys, piece), block->rows.count, piece.count,
                                           block->problem->keys.width);
  }
}

static void gather_streamed(const query_block *block) {
  const cache *values = &block->problem->values;
  for (int64_t done = 0; done < block->keys.count; done += STREAMED_KEYS) {
    const range piece = streamed_piece(block, done);
    const grid rows = stream(block, values, piece);
    for (int64_t c = 0; c < values->width; c += block->problem->isa->multiply->panel)
      multiply(block, piece.count, values->width - c, from_column(LANE_F32, block->scores, done),
               from_column(LANE_F32, rows, c), from_column(LANE_F32, block->results, c), done > 0);
  }
}

// ---- The softmax. These turn scores into weights, and return their total. ----

static double weigh_floats(const attention *all, float *scores, const float *mask, int64_t count, float sink) {
  const row_kernels *row = all->isa->row;
  const double cap = all->rule.cap;
  if (cap != 0) {
    row->scale_and_add(scores, NULL, count, (float)(all->rule.scale / cap));
    call_binary(find_call(all->isa, STOKER_FLOAT32, FN_TANH), scores, scores, scores, count);
  }
  row->scale_and_add(scores, mask, count, (float)(cap != 0 ? cap : all->rule.scale));
  return row->exponentiate(scores, count, sink);
}

static double weigh_doubles(const attention_rule *rule, double *scores, const double *mask, int64_t count,
                            double sink) {
  double peak = sink;
  for (int64_t i = 0; i < count; i++) {
    const double scaled = scores[i] * rule->scale;
    scores[i] = (rule->cap != 0 ? rule->cap * tanh(scaled / rule->cap) : scaled) + (mask ? mask[i] : 0);
    peak = fmax(peak, scores[i]);
  }
  if (peak == -INFINITY) peak = 0;
  double total = exp(sink - peak);
  for (int64_t i = 0; i < count; i++) total += scores[i] = exp(scores[i] - peak);
  return total;
}

static double weigh_row(const query_block *block, int64_t r, const void *masks) {
  const attention *all = block->problem;
  const int64_t before = block->seen[r].first - block->keys.first, count = block->seen[r].count;
  const size_t size = (size_t)lane_size(all->lane);
  void *row = lane_at(all->lane, block->scores.data, r * all->score_pitch), *scores = lane_at(all->lane, row, before);
  const void *mask = masks ? lane_at(all->lane, masks, r * block->keys.count + before) : NULL;
  memset(row, 0, (size_t)before * size);
  memset(lane_at(all->lane, scores, count), 0, (size_t)(block->keys.count - before - count) * size);

  float narrow_sink = -INFINITY;
  double sink = -INFINITY;
  if (all->extras[ATTENTION_SINKS])
    formula_run(all->extras[ATTENTION_SINKS], block->self,
                region_of((range){(block->rows.first + r) / all->query_count, 1}, (range){0, 1}),
                all->lane == LANE_F32 ? (void *)&narrow_sink : &sink, 1);
  return all->lane == LANE_F32 ? weigh_floats(all, scores, mask, count, narrow_sink)
                               : weigh_doubles(&all->rule, scores, mask, count, sink);
}

// Writes the factors, in the scores' type, that are still to be applied to each row's weights.
static void weigh_rows(const query_block *block, void *masks, void *factors) {
  const attention *all = block->problem;
  const int64_t rows = block->rows.count, count = block->keys.count;
  float totals[MOST_ROWS];
  if (all->rows_are_alike)
    all->isa->row->exponentiate_rows((row_set){block->scores.data, 4 * all->score_pitch}, (row_set){masks, 4 * count},
                                     rows, count, (float)all->rule.scale, totals);
  for (int64_t r = 0; r < rows; r++) {
    const double total = all->rows_are_alike ? totals[r] : weigh_row(block, r, masks);
    const double factor = total != 0 ? 1 / total : all->rule.empty_is_nan && all->key_count ? NAN : 0;
    if (all->lane == LANE_F32)
      ((float *)factors)[r] = (float)factor;
    else
      ((double *)factors)[r] = factor;
  }
}

static void run_attention(const void *state, worker *self, int64_t item) {
  const attention *all = state;
  const int64_t depth = all->keys.width, width = all->values.width;
  query_block block = {.problem = all,
                       .self = self,
                       .key_head = item / all->blocks.parts,
                       .rows = part_of(&all->blocks, item % all->blocks.parts),
                       .queries = {self->memory + all->queries_at, depth, 1},
                       .scores = {self->memory + all->scores_at, all->score_pitch, 1},
                       .results = {self->memory + all->results_at, width, 1}};
  block.rows.first += block.key_head * all->blocks.total;
  find_keys(&block);

  char *mask = all->extras[ATTENTION_MASK] ? self->memory + all->mask_at : NULL;
  formula_run(all->queries, self, region_of(block.rows, (range){0, depth}), block.queries.data, depth);
  if (mask) formula_run(all->extras[ATTENTION_MASK], self, region_of(block.rows, block.keys), mask, block.keys.count);
  if (all->bfloats.kernels && all->bfloats.kernels->begin) all->bfloats.kernels->begin();
  (all->streams ? score_streamed : all->bfloats.kernels ? score_rounded : score_packed)(&block);
  char *factors = self->memory + all->factors_at;
  weigh_rows(&block, mask, factors);
  if (block.keys.count)
    (all->streams ? gather_streamed : all->bfloats.kernels ? gather_rounded : gather_packed)(&block);
  else
    memset(block.results.data, 0, (size_t)(block.rows.count * width * lane_size(all->lane)));
  if (all->bfloats.kernels && all->bfloats.kernels->end) all->bfloats.kernels->end();
  const row_set results = {block.results.data, width * lane_size(all->lane)};
  find_call(all->isa, lane_type(all->lane),
            FN_MUL)(&(operation){results, {results, {factors, lane_size(all->lane)}}, block.rows.count, width, 1 << 1});
  formula_run(all->epilogue, self, region_of(block.rows, (range){0, width}), block.results.data, width);
}

// ---- Recording ----

// With the last two axes as given, or swapped.
static const formula *by_head(recorder *in, const expression *expression, int column_axis, lane data) {
  return formula_compile(in, expression, list_axes(axes_between(0, 4) & ~AXIS(column_axis)),
                         list_axes(AXIS(column_axis)), data);
}

static cache describe_cache(recorder *in, const attention *all, const expression *operand, bool transposed) {
  const int64_t lanes = in->isa->multiply->lanes;
  cache found = {.formula = by_head(in, operand, transposed ? 2 : 3, all->lane),
                 .width = size_of(in, operand->space.dims[3])};
  const view *stored = plain_load(operand);
  if (all->streams && stored && found.width % lanes == 0) {
    found.direct = view_as_matrix(in, stored, LANE_F32, list_axes(AXIS(2)), 3);
    found.sequence_step = size_of(in, stored->strides[0]);
    found.head_step = size_of(in, stored->strides[1]);
  }
  if (all->bfloats.kernels) {
    found.memory_at = reserve(in, bfloat_tiles_bytes(found.width, all->key_count), 1);
    return found;
  }
  const int64_t keys = all->streams ? STREAMED_KEYS : all->key_count;
  found.memory_at = reserve(
      in, transposed ? size_mul(found.width, round_up(keys, lanes)) : size_mul(keys, round_up(found.width, lanes)),
      lane_size(all->lane));
  return found;
}

void record_attention(recorder *in, const kernel *chosen, stage *const *stages) {
  (void)chosen;
  const stage *work = stages[0];
  const expression *operands = work->operands.items;
  const lane element = lane_of(work->result_type);
  const int64_t key_heads = count_along(in, &operands[1].space, AXIS(0) | AXIS(1)), size = lane_size(element);
  const int64_t rows = count_along(in, &work->epilogue.space, axes_between(0, 3)) / key_heads;
  attention *all = NEW(in->arena, attention);
  *all = (attention){.isa = in->isa,
                     .lane = element,
                     .rule = work->as.attention,
                     .streams = element == LANE_F32 && rows <= MOST_STREAMED_ROWS,
                     .queries = by_head(in, &operands[0], 3, element),
                     .epilogue = by_head(in, &work->epilogue, 3, element),
                     .key_heads = size_of(in, operands[1].space.dims[1]),
                     .query_count = size_of(in, operands[0].space.dims[2]),
                     .key_count = size_of(in, operands[1].space.dims[2])};
  for (int i = 0; i < ATTENTION_EXTRAS; i++) {
    const int operand = attention_operand(&all->rule, (attention_extra)i);
    if (operand) all->extras[i] = by_head(in, &operands[operand], 3, i < ATTENTION_LENGTHS ? element : LANE_I32);
  }
  const int64_t depth = size_of(in, operands[1].space.dims[3]);
  const bool rounds = work->precision == STOKER_PRECISION_BF16 && in->isa->brgemm && !all->streams && depth &&
                      size_of(in, operands[2].space.dims[3]) % BRGEMM_COLUMNS == 0;
  if (rounds) all->bfloats = bfloat_multiplier_for(in, MOST_ROWS, MAX(depth, all->key_count));
  all->rows_are_alike = element == LANE_F32 && !all->streams && !all->rule.ahead && !all->rule.behind &&
                        all->rule.cap == 0 && !all->extras[ATTENTION_SINKS];
  all->keys = describe_cache(in, all, &operands[1], !all->streams);
  all->values = describe_cache(in, all, &operands[2], false);
  all->score_pitch = round_up(all->key_count, rounds ? BRGEMM_COLUMNS : 16) | 16;  // an odd number of cache lines
  const int64_t most = MIN(MAX(SCORE_ELEMENTS / all->score_pitch, FEWEST_ROWS), MOST_ROWS);
  all->blocks = all->streams ? partition_by_length(rows, 1, MAX(rows * key_heads / in->threads, 1))
                : rounds     ? partition_by_length(rows, BRGEMM_ROWS, 2 * BRGEMM_ROWS)
                             : partition_by_length(rows, TILE_ROWS, most);
  const int64_t tallest = round_up(longest_part(&all->blocks), rounds ? BRGEMM_ROWS : 1);
  all->queries_at = reserve(in, tallest * all->keys.width, size);
  all->scores_at = reserve(in, tallest * all->score_pitch, size);
  all->mask_at = reserve(in, all->extras[ATTENTION_MASK] ? tallest * all->key_count : 0, size);
  all->factors_at = reserve(in, tallest, size);
  all->results_at = reserve(in, tallest * all->values.width, size);
  add_job(in, run_attention, all, key_heads * all->blocks.parts,
          (double)key_heads * (double)(rows + 8) * (double)all->key_count *
              ((double)(all->keys.width + all->values.width) / (double)(2 * in->isa->multiply->lanes) + 1));
}
