// A squeeze-excite in a depthwise convolution's kernel, and the launch that ends it.
#include "cuda/codegen/pack.h"
#include "cuda/conv/depthwise.h"

enum { MOST_HIDDEN = 128, EXCITE_THREADS = 256 };

static const walk per_channel = {2, {{1, {0}}, {1, {1}}}, .width = 1};

static bool is_linear(arena *arena, const expression *expression) {
  bool *varies = NEW_ARRAY(arena, bool, expression->terms.count);
  for (int i = 0; i < expression->terms.count; i++) {
    const term *next = &expression->terms.items[i];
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

bool is_excited(const site *site) {
  if (!stage_ahead(site, EXCITE_STAGES - 1)) return false;
  const stage *conv = site_stage(site), *mean = stage_ahead(site, 1), *first = stage_ahead(site, 2),
              *second = stage_ahead(site, 3);
  view matrix;
  if (mean->op != OP_REDUCE || mean->as.reduce.combiner != COMBINE_SUM || mean->as.reduce.axes != (AXIS(2) | AXIS(3)) ||
      !plain_load(mean->operands.items) ||
      !view_equal(plain_load(mean->operands.items), &conv->epilogue.stores.items->view) ||
      !is_linear(site->plan->arena, &mean->epilogue) || !follows_densely(first, mean, &matrix) ||
      !follows_densely(second, first, &matrix) || !channels_of(first) || channels_of(first) > MOST_HIDDEN)
    return false;
  // Nothing but the chain itself may read what is never written, or is written by another block.
  for (int i = 0; i < EXCITE_STAGES - 1; i++)
    EACH (between, stage_ahead(site, i)->epilogue.stores) {
      if (i && !is_private_to(site, EXCITE_STAGES, between.view.buffer)) return false;
      for (int later = i + 1; later < EXCITE_STAGES; later++)
        if (expression_reads(&stage_ahead(site, later)->epilogue, between.view.buffer)) return false;
    }
  return true;
}

static stoker_type layer_type(const plan *plan, const stage *layer) {
  const stoker_type type = tensor_core_type(&plan->target, layer->precision, layer->result_type);
  return type ? type : STOKER_FLOAT32;
}

int64_t squeeze_bytes(const plan *plan, const stage *first_layer) {
  return hidden_count(first_layer) * type_size(layer_type(plan, first_layer));
}

int64_t squeeze_shared_bytes(const plan *plan, const stage *first_layer, int channels, int rows, int threads) {
  return (squeeze_bytes(plan, first_layer) + 4 * (int64_t)(rows + 1)) * channels + 4 * (int64_t)threads;
}

// As [inputs, padded][pitch] of outputs.
typedef struct layer_settings {
  int64_t inputs, pitch;
} layer_settings;

static void arrange_layer(const pack_job *job, arrangement *into) {
  const layer_settings *how = job->settings;
  const int64_t *sizes = job->from.sizes, *strides = job->from.strides;
  add_grid(into);
  for (int64_t input = 0; input < sizes[1]; input++) add_row(into, input * how->pitch, input * strides[1]);
  for (int64_t output = 0; output < sizes[0]; output++) add_column(into, output, output * strides[0]);
}

const packer excite_layer_packer = {"excite layer", .arrange = arrange_layer};

static buffer *pack_layer(writer *w, stage *const *stages, int index, int64_t inputs, int64_t pitch) {
  const stoker_type type = layer_type(w->plan, stages[index]);
  view matrix;
  ASSERT(follows_densely(stages[index], stages[index - 1], &matrix));
  const layer_settings how = {inputs, pitch};
  return plan_pack(w->plan, &matrix, ARRANGING(excite_layer_packer, how), type, inputs * pitch);
}

static walk kept(walk how) {
  how.keep = true;
  return how;
}

void define_squeeze(writer *w, stage *const *stages, int64_t padded_channels) {
  define_text(w, "Stored", "%s", stored_type_code(layer_type(w->plan, stages[2])));
  define_pointer(w, "SQUEEZE_WEIGHTS", pack_layer(w, stages, 2, padded_channels, hidden_count(stages[2])),
                 "const uint4");
  define_pointer(w, "PARTIALS", w->kernel->scratch, "float");
  define_expression(w, "Mean", &stages[1]->epilogue, kept(per_channel));
}

static int sharer_count(const stage *first_layer) {
  const int64_t hidden = hidden_count(first_layer);
  return hidden > 48 ? 4 : hidden > 16 ? 2 : 1;
}

static dim excite_blocks(const stage *first_layer, const stage *second_layer, int width) {
  return dim_times(second_layer->epilogue.space.dims[0],
                   ceil_div(channels_of(second_layer), EXCITE_THREADS / sharer_count(first_layer) * width));
}

// Each block adds up the partial results again, so blocks are as wide as leaves no multiprocessor idle.
int excite_width(const site *site, const stage *first_layer, const stage *second_layer) {
  int width = sharer_count(first_layer);
  while (width > 1 && size_at(site, excite_blocks(first_layer, second_layer, width)) < site->plan->target.processors)
    width /= 2;
  return width;
}

void write_excite(writer *w, stage *const *stages, dim blocks_per_image, int width) {
  const int64_t hidden = hidden_count(stages[2]);
  const stage *second = stages[3];
  const int64_t pitch = round_up(channels_of(second), 4);
  w->narrow_index = true;
  define_int(w, "COUNT", blocks_per_image);
  define_number(w, "CHANNELS", channels_of(second));
  define_number(w, "HIDDEN", hidden);
  define_number(w, "REAL_HIDDEN", channels_of(stages[2]));
  define_number(w, "SHARERS", sharer_count(stages[2]));
  define_number(w, "V", width);
  define_number(w, "PITCH", pitch);
  define_pointer(w, "PARTIALS", w->kernel->scratch, "float");
  define_pointer(w, "WEIGHTS", pack_layer(w, stages, 3, hidden, pitch), stored_type_code(layer_type(w->plan, second)));
  define_expression(w, "Hidden", &stages[2]->epilogue, kept(per_channel));
  define_expression(w, "Epilogue", &second->epilogue, per_channel);
  finish_launch(w, "excite.cuh", excite_blocks(stages[2], second, width), EXCITE_THREADS, 0);
}
