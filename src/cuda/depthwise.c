// Depthwise convolution, and the squeeze-excite after it. kernels/depthwise.cuh explains the terms.
#include <math.h>
#include <stdlib.h>

#include "cuda/pack.h"
#include "cuda/routine.h"

enum { EXCITE_STAGES = 4, MOST_HIDDEN = 128, EXCITE_THREADS = 256, SQUEEZE_BYTES = 32 * 1024, MOST_REGISTERS = 190 };

typedef struct depthwise_settings {
  int width, tile[2], across, threads, rounds;
} depthwise_settings;

static const walk per_channel = {2, {{1, {0}}, {1, {1}}}, .width = 1};

static int64_t channels_of(const stage *of) { return of->epilogue.space.dims[1]->value; }

static bool is_depthwise(const stage *of) {
  if (of->op != OP_CONV || of->as.conv.window.rank != 2 || of->as.conv.transposed) return false;
  const view *x = plain_load(of->operands.items), *filters = plain_load(&of->operands.items[1]);
  return x && is_packable(filters) && dim_is(filters->shape.dims[1], 1) &&
         dim_is(filters->shape.dims[0], of->as.conv.groups) && type_is_float(x->type) &&
         type_bits(of->result_type) <= 32 && view_is_aligned(x, 1, 1);
}

// ---- Squeeze-excite: a mean over the pixels and two small layers ----

static bool is_linear(arena *arena, const expression *of) {
  bool *varies = NEW_ARRAY(arena, bool, of->terms.count);
  for (int i = 0; i < of->terms.count; i++) {
    const term *next = &of->terms.items[i];
    int varying = 0;
    for (int k = 0; k < next->operand_count; k++) varying += varies[next->operands[k]];
    const bool scales =
        next->kind == TERM_CALL && (next->fn == FN_MUL || (next->fn == FN_DIV && varies[next->operands[0]]));
    if (varying > scales) return false;
    varies[i] = varying || next->kind == TERM_RESULT;
  }
  return true;
}

// A layer's weights as [outputs, inputs], if it is a dense layer on just what `before` stores.
static bool follows_densely(const stage *layer, const stage *before, view *matrix) {
  const bool conv = layer->op == OP_CONV && layer->as.conv.groups == 1 && !layer->as.conv.transposed;
  if ((!conv && (layer->op != OP_MATMUL || layer->epilogue.space.rank != 2)) || before->epilogue.stores.count != 1)
    return false;
  const view *stored = &before->epilogue.stores.items->view, *filters = plain_load(&layer->operands.items[1]);
  if (!plain_load(layer->operands.items) || !is_packable(filters) || !type_is_float(stored->type)) return false;
  for (int axis = 2; axis < layer->epilogue.space.rank; axis++)
    if (!dim_is(layer->epilogue.space.dims[axis], 1) || !dim_is(filters->shape.dims[axis], 1) ||
        !dim_is(layer->as.conv.window.before[axis - 2], 0))
      return false;
  view read = *plain_load(layer->operands.items), written = *stored;
  if (shape_count(read.offset->table, &read.shape) != dim_mul(read.shape.dims[0], read.shape.dims[1])) return false;
  *matrix = *filters;
  read.shape.rank = written.shape.rank = matrix->shape.rank = 2;
  if (!conv) view_transpose(matrix, (const int[]){1, 0});
  return view_equal(&read, &written);
}

static bool is_excited(const site *at) {
  if (!stage_ahead(at, EXCITE_STAGES - 1)) return false;
  const stage *conv = site_stage(at), *mean = stage_ahead(at, 1), *first = stage_ahead(at, 2),
              *second = stage_ahead(at, 3);
  view matrix;
  if (mean->op != OP_REDUCE || mean->as.reduce.combiner != COMBINE_SUM || mean->as.reduce.axes != (AXIS(2) | AXIS(3)) ||
      !plain_load(mean->operands.items) ||
      !view_equal(plain_load(mean->operands.items), &conv->epilogue.stores.items->view) ||
      !is_linear(at->plan->arena, &mean->epilogue) || !follows_densely(first, mean, &matrix) ||
      !follows_densely(second, first, &matrix) || !channels_of(first) || channels_of(first) > MOST_HIDDEN)
    return false;
  // Nothing but the chain itself may read what is never written, or is written by another block.
  for (int i = 0; i < EXCITE_STAGES - 1; i++) {
    const buffer *between = stage_ahead(at, i)->epilogue.stores.items->view.buffer;
    if (i && !is_private_to(at, EXCITE_STAGES, between)) return false;
    for (int later = i + 1; later < EXCITE_STAGES; later++)
      if (expression_reads(&stage_ahead(at, later)->epilogue, between)) return false;
  }
  return true;
}

static stoker_type layer_type(const plan *of, const stage *layer) {
  const stoker_type type = tensor_core_type(&of->target, layer->precision, layer->result_type);
  return type ? type : STOKER_FLOAT32;
}

// ---- Searching ----

static int64_t channel_blocks(const stage *conv, const depthwise_settings *of) {
  return ceil_div(channels_of(conv), (int64_t)of->across * of->width);
}

static dim part_count(const stage *conv, const depthwise_settings *of) {
  const dim *out = conv->epilogue.space.dims;
  const dim tiles = dim_mul(dim_ceil_over(out[2], of->tile[0]), dim_ceil_over(out[3], of->tile[1]));
  return dim_max(dim_ceil_over(tiles, (int64_t)(of->threads / of->across) * of->rounds), dim_constant(tiles->table, 1));
}

static dim block_count(const stage *conv, const depthwise_settings *of) {
  return dim_times(dim_mul(conv->epilogue.space.dims[0], part_count(conv, of)), channel_blocks(conv, of));
}

typedef struct candidate {
  depthwise_settings settings;
  double cost;
} candidate;

static int cheapest_first(const void *left, const void *right) {
  const candidate *a = left, *b = right;
  return a->cost != b->cost ? (a->cost > b->cost) - (a->cost < b->cost) : memcmp(a, b, sizeof a->settings);
}

// Completes settings whose width and tile are given. The cost counts instructions; it is infinite if they do not fit.
static candidate arrange(const site *at, depthwise_settings settings, int64_t squeeze_bytes) {
  const stage *conv = site_stage(at);
  const window *taps = &conv->as.conv.window;
  const int64_t vectors = channels_of(conv) / settings.width, count = taps->size[0] * taps->size[1];
  const int64_t outputs = (int64_t)settings.tile[0] * settings.tile[1], processors = at->plan->target.processors;
  int64_t inputs = 1, tiles = 1;
  for (int axis = 0; axis < 2; axis++) {
    inputs *= (settings.tile[axis] - 1) * taps->stride[axis] + (taps->size[axis] - 1) * taps->dilation[axis] + 1;
    tiles *= MAX(ceil_div(size_at(at, conv->epilogue.space.dims[2 + axis]), settings.tile[axis]), 1);
  }
  if ((count + outputs) * settings.width + 40 > MOST_REGISTERS || inputs > 160) return (candidate){settings, INFINITY};

  // Wide enough to read whole lines, and wider where an image has too few tiles to fill a block.
  const int64_t widest =
      MAX(MIN(MAX(64 / settings.width, 128 / tiles), SQUEEZE_BYTES / MAX(squeeze_bytes, 1) / settings.width), 1);
  settings.across = (int)ceil_div(vectors, ceil_div(vectors, MIN(widest, 128)));
  settings.threads = 128;
  settings.rounds = 1;
  while (settings.rounds * (int64_t)(settings.threads / settings.across) < tiles && settings.rounds < 16 &&
         size_at(at, block_count(conv, &settings)) > processors * 12)
    settings.rounds *= 2;

  const double blocks = (double)size_at(at, block_count(conv, &settings));
  const double tile = (double)(inputs * (6 + settings.width) + outputs * (8 + (count + 6) * settings.width));
  const double setup = (double)(count * 4 + (squeeze_bytes ? 150 : 30));
  return (candidate){settings, (ceil(blocks / (double)processors) + 2) * (settings.rounds * tile + setup)};
}

static void propose_span(const site *at, kernel_list *proposals, bool excited) {
  static const int tiles[][2] = {{1, 1}, {1, 2}, {2, 2}, {1, 4}, {2, 4}, {4, 4}};
  const stage *conv = site_stage(at);
  const coordinate channels = one_axis(1);
  const view *x = plain_load(conv->operands.items);
  const int64_t hidden = excited ? round_up(channels_of(stage_ahead(at, 2)), 8) : 0;
  const int64_t squeeze_bytes = excited ? hidden * type_size(layer_type(at->plan, stage_ahead(at, 2))) : 0;

  candidate found[4 * COUNT_OF(tiles)];
  int count = 0,
      widest = widest_vector(at->plan->program->dims, &conv->epilogue, &channels, 16 / (int)MAX(type_size(x->type), 2));
  while (!view_is_aligned(x, 1, widest * type_size(x->type))) widest /= 2;
  for (int width = widest; width && width * 4 >= widest; width /= 2)
    for (int i = 0; i < COUNT_OF(tiles); i++)
      found[count++] =
          arrange(at, (depthwise_settings){.width = width, .tile = {tiles[i][0], tiles[i][1]}}, squeeze_bytes);
  qsort(found, (size_t)count, sizeof *found, cheapest_first);

  for (int i = 0; i < MIN(count, 1 + at->effort * (at->effort + 3) / 2) && isfinite(found[i].cost); i++) {
    const depthwise_settings *next = &found[i].settings;
    kernel *proposal =
        propose_kernel(at, proposals, ROUTINE_DEPTHWISE,
                       format(at->plan->arena, "depthwise%s %dx%dx%d, %d rounds", excited ? " and squeeze-excite" : "",
                              next->tile[0], next->tile[1], next->width, next->rounds));
    SETTINGS(depthwise_settings, proposal) = *next;
    proposal->stage_count = excited ? EXCITE_STAGES : 1;
    if (excited) proposal->scratch_bytes = dim_times(block_count(conv, next), hidden * 4);
  }
}

void propose_depthwise(const site *at, kernel_list *proposals) {
  if (!is_depthwise(site_stage(at))) return;
  site alone = *at;
  if (is_excited(at)) {
    propose_span(at, proposals, true);
    alone.effort = 0;
  }
  propose_span(&alone, proposals, false);
}

// ---- Writing ----

static buffer *pack_filters(writer *w, const stage *conv) {
  const view *filters = plain_load(&conv->operands.items[1]);
  const weights from = weights_of(filters);
  const int64_t channels = from.sizes[0], count = channels * from.sizes[2] * from.sizes[3];
  void *packed;
  buffer *result = plan_pack(w->plan, filters, "depthwise", count * 4, &packed);
  for (int64_t i = 0; packed && i < count; i++)
    ((float *)packed)[i] =
        weight_at(&from, i % channels * from.strides[0] + i / channels / from.sizes[3] * from.strides[2] +
                             i / channels % from.sizes[3] * from.strides[3]);
  return result;
}

// As [inputs, padded][pitch] of outputs.
static buffer *pack_layer(writer *w, int index, int64_t inputs, int64_t pitch) {
  const stoker_type type = layer_type(w->plan, w->stages[index]);
  view matrix;
  ASSERT(follows_densely(w->stages[index], w->stages[index - 1], &matrix));
  const weights from = weights_of(&matrix);
  void *packed;
  buffer *result = plan_pack(w->plan, &matrix, format(w->arena, "layer %d %d %d", type, (int)inputs, (int)pitch),
                             inputs * pitch * type_size(type), &packed);
  for (int64_t in = 0; packed && in < from.sizes[1]; in++)
    for (int64_t out = 0; out < from.sizes[0]; out++) {
      const float weight = weight_at(&from, out * from.strides[0] + in * from.strides[1]);
      if (type == STOKER_FLOAT32)
        ((float *)packed)[in * pitch + out] = weight;
      else
        pack_weight(type, packed, in * pitch + out, weight);
    }
  return result;
}

static walk kept(walk how) {
  how.keep = true;
  return how;
}

static void write_excite(writer *w, const depthwise_settings *settings, int64_t hidden) {
  const stage *conv = w->stages[0], *second = w->stages[3];
  const int sharers = hidden > 48 ? 4 : hidden > 16 ? 2 : 1;
  w->narrow_index = true;
  define_int(w, "COUNT", dim_times(part_count(conv, settings), channel_blocks(conv, settings)));
  define_number(w, "CHANNELS", channels_of(second));
  define_number(w, "HIDDEN", hidden);
  define_number(w, "REAL_HIDDEN", channels_of(w->stages[2]));
  define_number(w, "SHARERS", sharers);
  define_pointer(w, "PARTIALS", w->kernel->scratch, "float");
  define_pointer(w, "WEIGHTS", pack_layer(w, 3, hidden, channels_of(second)),
                 stored_type_code(layer_type(w->plan, second)));
  define_expression(w, "Hidden", &w->stages[2]->epilogue, kept(per_channel));
  define_expression(w, "Epilogue", &second->epilogue, per_channel);
  finish_launch(w, "excite.cuh",
                dim_times(conv->epilogue.space.dims[0], ceil_div(channels_of(second), EXCITE_THREADS / sharers)),
                EXCITE_THREADS, 0);
}

void write_depthwise(writer *w) {
  const stage *conv = w->stages[0];
  const depthwise_settings *settings = &SETTINGS(depthwise_settings, w->kernel);
  const view *x = plain_load(conv->operands.items);
  const int64_t hidden = w->kernel->stage_count > 1 ? round_up(channels_of(w->stages[2]), 8) : 0;

  w->narrow_index = true;
  define_text(w, "Element", "%s", stored_type_code(x->type));
  define_int(w, "IN_Y", x->shape.dims[2]);
  define_int(w, "IN_X", x->shape.dims[3]);
  define_int(w, "PARTS", part_count(conv, settings));
  define_number(w, "CHANNELS", channels_of(conv));
  define_number(w, "TILE_Y", settings->tile[0]);
  define_number(w, "TILE_X", settings->tile[1]);
  define_direction(w);
  define_number(w, "ACROSS", settings->across);
  define_number(w, "ROUNDS", settings->rounds);
  define_number(w, "HIDDEN", hidden);
  define_window(w, "", &conv->as.conv.window, &conv->epilogue.space);
  define_pointer(w, "WEIGHTS", pack_filters(w, conv), "const float");
  define_address(w, "input_at", x, (walk){WALK(one_axis(0), one_axis(2), one_axis(3))});
  define_expression(w, "Epilogue", &conv->epilogue,
                    (walk){WALK(one_axis(0), one_axis(2), one_axis(3), one_axis(1)), .width = settings->width});
  if (hidden) {
    const int64_t padded = channel_blocks(conv, settings) * settings->across * settings->width;
    define_text(w, "Stored", "%s", stored_type_code(layer_type(w->plan, w->stages[2])));
    define_pointer(w, "SQUEEZE_WEIGHTS", pack_layer(w, 2, padded, hidden), "const uint4");
    define_pointer(w, "PARTIALS", w->kernel->scratch, "float");
    define_expression(w, "Mean", &w->stages[1]->epilogue, kept(per_channel));
  }
  finish_launch(w, "depthwise.cuh", block_count(conv, settings), settings->threads, 0);
  if (hidden) write_excite(w, settings, hidden);
}
