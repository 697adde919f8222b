// Windows over images that keep the channels apart: depthwise convolution, and the common pools. Groups of
// channels that fit in a vector count as apart.
//
// The kernel may also cover a following sum over the image, as in squeeze-and-excite. Each line is then summed while
// it is in cache, and only those sums are left to reduce. It may also begin a stage early: see expansion.h.
#include "cpu/expansion.h"

#include "cpu/weights.h"

enum { ITEM_ELEMENTS = 16384, ITEM_CHANNELS = 512, EXPANDED_LINES = 64 };

typedef struct depthwise {
  const instruction_set *isa;
  sliding window;
  matrix input;
  stoker_type type;  // of the input
  matrix pooled_bytes;
  const expansion *expansion;  // if not NULL, it makes the input
  const buffer *weights;       // NULL for a pool
  int64_t group;
  bool largest;
  finish finish;
  partition lines, channels;
  int64_t block_at;
  matrix summed, line_sums;
} depthwise;

// A max-pool that stores its bytes as they are.
static bool pools_bytes(const stage *of) {
  if (of->op != OP_POOL || of->as.pool.combiner != COMBINE_MAX || !is_byte_image(of->operands.items) ||
      of->epilogue.stores.count != 1)
    return false;
  const store *only = of->epilogue.stores.items;
  return of->epilogue.terms.items[only->term].kind == TERM_RESULT && only->view.type == of->result_type &&
         view_is_matrix(&only->view, 1);
}

// Vectors of four lanes have no quick way to permute them, and little need of one.
static bool fits_in_vector(int64_t group, const instruction_set *isa) {
  const int64_t lanes = isa->multiply->lanes;
  return group == 1 || (lanes > 4 && lanes % group == 0);
}

bool depthwise_applies(const stage *of, const instruction_set *isa) {
  if (of->epilogue.space.rank == 4 && pools_bytes(of)) return true;
  if (of->epilogue.space.rank != 4 || of->result_type != STOKER_FLOAT32 || !is_dense_image(of->operands.items))
    return false;
  if (of->op == OP_POOL) return of->as.pool.combiner == COMBINE_MAX || of->as.pool.combiner == COMBINE_MEAN;
  const view *weights = constant_weights(of, 0);
  if (!weights || of->as.conv.transposed) return false;
  const int64_t group = weights->shape.dims[1]->value;
  return dim_is(weights->shape.dims[0], of->as.conv.groups * group) && fits_in_vector(group, isa) &&
         (group == 1 || of->as.conv.groups > 1);
}

dim depthwise_sum_scratch(const stage *of, const stage *next) {
  if (next->op != OP_REDUCE || next->as.reduce.combiner != COMBINE_SUM || next->as.reduce.axes != (AXIS(2) | AXIS(3)) ||
      !is_dense_image(next->operands.items))
    return NULL;
  EACH (stored, of->epilogue.stores)
    if (view_equal(&stored.view, plain_load(next->operands.items)))
      return dim_times(shape_product(stored.view.offset->table, &stored.view.shape, 0, 3), sizeof(float));
  return NULL;
}

// From a row for each tap and channel of the group, to the order that depthwise_line describes.
static void arrange_passes(const float *from, float *to, int64_t taps, int64_t group, int64_t lanes) {
  for (int64_t pass = 0; pass < group; pass++)
    for (int64_t tap = 0; tap < taps; tap++)
      for (int64_t c = 0; c < lanes; c++) *to++ = from[(tap * group + c % group) * lanes + (c ^ pass)];
}

// As panels that are one vector wide.
void pack_depthwise(plan *of, kernel *user, const stage *conv) {
  const dim *sizes = conv->epilogue.space.dims;
  if (user->scratch) {  // for the view of it, since a run can make no dimensions
    PUSH(of->arena, user->dims, dim_mul(sizes[1], sizes[2]));
    PUSH(of->arena, user->dims, dim_constant(of->program->dims, 0));
  }
  if (conv->op != OP_CONV) return;
  const view *weights = constant_weights(conv, 0);
  const int64_t lanes = isa_get(user->settings[SETTING_ARCHITECTURE])->multiply->lanes;
  const int64_t group = weights->shape.dims[1]->value;
  const range channels = {0, weights->shape.dims[0]->value},
              taps = {0, size_product(conv->as.conv.window.size, 2) * group};
  packing state;
  if (!begin_packing(&state, of, user, weights, "depthwise", size_mul(taps.count, round_up(channels.count, lanes)),
                     weight_rows(4), list_axes(AXIS(0))))
    return;
  float *panel = NEW_ARRAY(state.arena, float, taps.count *lanes);
  for (int64_t c = 0; c < channels.count; c += lanes) {
    formula_run(state.source, &state.reader, region_of(taps, (range){c, MIN(channels.count - c, lanes)}), panel, lanes);
    arrange_passes(panel, (float *)state.to + c * taps.count, taps.count / group, group, lanes);
  }
  arena_destroy(state.arena);
}

static void run_line(const depthwise *of, const worker *self, int64_t line, range channels, range *expanded) {
  const sliding *window = &of->window;
  const int64_t image = line / window->output[0],
                top = line % window->output[0] * window->stride[0] - window->before[0];
  const int64_t first = top < 0 ? ceil_div(-top, window->dilation[0]) : 0;
  const int64_t end = MIN(ceil_div(window->input[0] - top, window->dilation[0]), window->size[0]);
  const region where = region_of((range){line * window->width, window->width}, channels);
  void *block = self->memory + of->block_at;
  const range lines = {image * window->input[0] + top + first * window->dilation[0], MAX(end - first, 0)};
  depthwise_line work = {.input = of->expansion ? expansion_lines(of->expansion, self, expanded, lines, channels)
                                                : element_at(&of->input, self, type_size(of->type),
                                                             lines.first * window->input[1], channels.first),
                         .pixel_step = of->input.pitch,
                         .line_step = window->dilation[0] * window->input[1] * of->input.pitch,
                         .input_width = window->input[1],
                         .lines = lines.count,
                         .taps = window->taps,
                         .group = of->group,
                         .size = window->size[1],
                         .stride = window->stride[1],
                         .dilation = window->dilation[1],
                         .start = -window->before[1],
                         .pixels = window->width,
                         .channels = channels.count,
                         .to = finish_outlet(&of->finish, self, where, block, channels.count)};
  if (of->weights) {
    work.weights = (float *)self->addresses[of->weights->id] + channels.first * window->taps * of->group +
                   first * window->size[1] * of->isa->multiply->lanes;
    of->isa->depthwise->convolve(&work);
  } else if (of->pooled_bytes.buffer) {
    work.to = (outlet){.out = element_at(&of->pooled_bytes, self, 1, where.rows.first, channels.first),
                       .out_pitch = of->pooled_bytes.pitch};
    of->isa->depthwise->pool_bytes(&work, of->type == STOKER_INT8);
    return;
  } else {
    of->isa->depthwise->pool(&work, of->largest);
  }
  finish_region(&of->finish, self, where, block, channels.count);
  if (of->summed.buffer)
    of->isa->depthwise->sum_pixels(matrix_at(&of->line_sums, self, LANE_F32, line, channels.first),
                                   matrix_at(&of->summed, self, LANE_F32, where.rows.first, channels.first),
                                   of->summed.pitch, window->width, channels.count);
}

static void run_depthwise(const void *state, worker *self, int64_t item) {
  const depthwise *of = state;
  const range lines = part_of(&of->lines, item / of->channels.parts),
              channels = part_of(&of->channels, item % of->channels.parts);
  range expanded = {0};
  for (int64_t line = lines.first; line < lines.first + lines.count; line++)
    run_line(of, self, line, channels, &expanded);
}

// Records the reduction as if the image were one pixel wide, and held the sums of its lines.
static void record_sum_of_lines(recorder *in, const kernel *chosen, const stage *reduce) {
  const view *image = plain_load(reduce->operands.items);
  const dim one = reduce->epilogue.space.dims[3], zero = chosen->dims.items[1];
  term load = {.kind = TERM_LOAD, .type = STOKER_FLOAT32};
  load.view = (view){chosen->scratch,
                     STOKER_FLOAT32,
                     shape_with(image->shape, 3, one),
                     {chosen->dims.items[0], one, image->shape.dims[1], zero},
                     zero};
  stage narrowed = *reduce;
  narrowed.operands.items = &(expression){.space = load.view.shape, .terms = {&load, 1, 1}};
  record_reduce(in, chosen, (stage *[]){&narrowed});
}

static void record_lines(recorder *in, const kernel *chosen, stage *const *stages) {
  const stage *of = stages[0];
  depthwise *state = NEW(in->arena, depthwise);
  *state = (depthwise){.isa = in->isa,
                       .window = sliding_of(in, of),
                       .input = view_as_own_matrix(in, plain_load(of->operands.items), pixel_axes(4), 1),
                       .type = plain_load(of->operands.items)->type,
                       .weights = packed_weights(chosen),
                       .group = of->op == OP_CONV ? of->operands.items[1].space.dims[1]->value : 1,
                       .largest = of->op == OP_POOL && of->as.pool.combiner == COMBINE_MAX,
                       .finish = finish_of(in, of, pixel_axes(4), 1),
                       .channels = partition_by_length(size_of(in, of->epilogue.space.dims[1]), 16, ITEM_CHANNELS)};
  if (pools_bytes(of)) state->pooled_bytes = view_as_own_matrix(in, &of->epilogue.stores.items->view, pixel_axes(4), 1);
  if (chosen->scratch) {
    state->summed = view_as_matrix(in, plain_load(stages[1]->operands.items), LANE_F32, pixel_axes(4), 1);
    state->line_sums = (matrix){chosen->scratch, 0, state->channels.total};
  }
  const buffer *expanding = packed_in(chosen, SETTING_EARLIER_WEIGHTS);
  if (expanding) {
    state->expansion = expansion_create(in, stages[-1], expanding, &state->window);
    state->input.pitch = state->expansion->pitch;
    state->channels = partition_by_length(state->channels.total, in->isa->multiply->panel, state->input.pitch);
  }
  const int64_t line_elements = state->window.width * longest_part(&state->channels);
  state->lines =
      partition_by_length(state->window.lines, 1, expanding ? EXPANDED_LINES : ITEM_ELEMENTS / line_elements);
  state->lines = partition_for_threads(in, state->lines, expanding ? 1 : state->channels.parts, expanding ? 1 : 2);
  state->block_at = reserve(in, state->finish.apart ? line_elements : 0, 4);
  add_job(in, run_depthwise, state, state->lines.parts * state->channels.parts,
          (double)count_along(in, &of->epilogue.space, ~0u) * (double)(state->window.taps * state->group + 8) / 8);
}

void record_depthwise(recorder *in, const kernel *chosen, stage *const *stages) {
  if (chosen->settings[SETTING_EARLIER_WEIGHTS]) stages++;
  if (count_along(in, &stages[0]->epilogue.space, ~0u)) record_lines(in, chosen, stages);
  if (chosen->scratch && count_along(in, &stages[1]->epilogue.space, ~0u)) record_sum_of_lines(in, chosen, stages[1]);
}
