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
  stoker_type summed_type;
} depthwise;

// A max-pool that stores its bytes as they are.
static bool pools_bytes(const stage *stage) {
  if (stage->op != OP_POOL || stage->as.pool.combiner != COMBINE_MAX || !is_byte_image(stage->operands.items) ||
      stage->epilogue.stores.count != 1)
    return false;
  const store *only = stage->epilogue.stores.items;
  return stage->epilogue.terms.items[only->term].kind == TERM_RESULT && only->view.type == stage->result_type &&
         view_is_matrix(&only->view, 1);
}

// Vectors of four lanes have no quick way to permute them, and little need of one.
static bool fits_in_vector(int64_t group, const instruction_set *isa) {
  const int64_t lanes = isa->multiply->lanes;
  return group == 1 || (lanes > 4 && lanes % group == 0);
}

bool depthwise_applies(const stage *stage, const instruction_set *isa) {
  if (stage->epilogue.space.rank == 4 && pools_bytes(stage)) return true;
  if (stage->epilogue.space.rank != 4 || stage->result_type != STOKER_FLOAT32 || !is_dense_image(stage->operands.items))
    return false;
  if (stage->op == OP_POOL) return stage->as.pool.combiner == COMBINE_MAX || stage->as.pool.combiner == COMBINE_MEAN;
  const view *weights = constant_weights(stage, 0);
  if (!weights || stage->as.conv.transposed) return false;
  const int64_t group = weights->shape.dims[1]->value;
  return dim_is(weights->shape.dims[0], stage->as.conv.groups * group) && fits_in_vector(group, isa) &&
         (group == 1 || stage->as.conv.groups > 1);
}

dim depthwise_sum_scratch(const stage *work, const stage *next) {
  if (next->op != OP_REDUCE || next->as.reduce.combiner != COMBINE_SUM || next->as.reduce.axes != (AXIS(2) | AXIS(3)) ||
      next->result_type != STOKER_FLOAT32)
    return NULL;
  const view *image = plain_load(next->operands.items);
  if (!image || (image->type != STOKER_FLOAT32 && image->type != STOKER_BFLOAT16) || !view_is_matrix(image, 1))
    return NULL;
  EACH (stored, work->epilogue.stores)
    if (view_equal(&stored.view, image))
      return dim_times(shape_product(stored.view.offset->table, &stored.view.shape, 0, 3), sizeof(float));
  return NULL;
}

// From a row for each tap and channel of the group, to the order that depthwise_line describes.
static void arrange_passes(const float *from, float *to, int64_t taps, int64_t group, int64_t lanes) {
  for (int64_t pass = 0; pass < group; pass++)
    for (int64_t tap = 0; tap < taps; tap++)
      for (int64_t c = 0; c < lanes; c++) *to++ = from[(tap * group + c % group) * lanes + (c ^ pass)];
}

// As panels that are one vector wide. The setting is that width.
static void pack_passes(const pack_job *job, int64_t part, arena *scratch) {
  const int64_t lanes = *(const int64_t *)job->settings, *sizes = job->from.sizes, first = part * lanes;
  const range taps = {0, sizes[1] * sizes[2] * sizes[3]};
  float *panel = NEW_ARRAY(scratch, float, taps.count *lanes);
  read_weights(job, 0, region_of(taps, (range){first, MIN(sizes[0] - first, lanes)}), STOKER_FLOAT32, panel, lanes);
  arrange_passes(panel, (float *)job->to + first * taps.count, sizes[2] * sizes[3], sizes[1], lanes);
}

const packer depthwise_passes_packer = {"depthwise passes", .pack = pack_passes};

void pack_depthwise(plan *plan, kernel *user, const stage *conv) {
  const dim *sizes = conv->epilogue.space.dims;
  if (user->scratch) {  // for the view of it, since a run can make no dimensions
    PUSH(plan->arena, user->dims, dim_mul(sizes[1], sizes[2]));
    PUSH(plan->arena, user->dims, dim_constant(plan->program->dims, 0));
  }
  if (conv->op != OP_CONV) return;
  const view *weights = constant_weights(conv, 0);
  const int64_t lanes = isa_get(user->settings[SETTING_ARCHITECTURE])->multiply->lanes;
  const int64_t channels = weights->shape.dims[0]->value;
  use_packed(plan, user, weights, PACKING(depthwise_passes_packer, lanes, ceil_div(channels, lanes)), STOKER_FLOAT32,
             size_mul(shape_static_count(&weights->shape) / channels, round_up(channels, lanes)));
}

static void run_line(const depthwise *depthwise, const worker *self, int64_t line, range channels, range *expanded) {
  const sliding *window = &depthwise->window;
  const int64_t image = line / window->output[0],
                top = line % window->output[0] * window->stride[0] - window->before[0];
  const int64_t first = top < 0 ? ceil_div(-top, window->dilation[0]) : 0;
  const int64_t end = MIN(ceil_div(window->input[0] - top, window->dilation[0]), window->size[0]);
  const region where = region_of((range){line * window->width, window->width}, channels);
  void *block = self->memory + depthwise->block_at;
  const range lines = {image * window->input[0] + top + first * window->dilation[0], MAX(end - first, 0)};
  depthwise_line work = {.input = depthwise->expansion
                                      ? expansion_lines(depthwise->expansion, self, expanded, lines, channels)
                                      : element_at(&depthwise->input, self, type_size(depthwise->type),
                                                   lines.first * window->input[1], channels.first),
                         .pixel_step = depthwise->input.pitch,
                         .line_step = window->dilation[0] * window->input[1] * depthwise->input.pitch,
                         .input_width = window->input[1],
                         .lines = lines.count,
                         .taps = window->taps,
                         .group = depthwise->group,
                         .size = window->size[1],
                         .stride = window->stride[1],
                         .dilation = window->dilation[1],
                         .start = -window->before[1],
                         .pixels = window->width,
                         .channels = channels.count,
                         .to = finish_outlet(&depthwise->finish, self, where, block, channels.count)};
  if (depthwise->weights) {
    work.weights = (float *)self->addresses[depthwise->weights->id] + channels.first * window->taps * depthwise->group +
                   first * window->size[1] * depthwise->isa->multiply->lanes;
    depthwise->isa->depthwise->convolve(&work);
  } else if (depthwise->pooled_bytes.buffer) {
    work.to = (outlet){.out = element_at(&depthwise->pooled_bytes, self, 1, where.rows.first, channels.first),
                       .out_pitch = depthwise->pooled_bytes.pitch};
    depthwise->isa->depthwise->pool_bytes(&work, depthwise->type == STOKER_INT8);
    return;
  } else {
    depthwise->isa->depthwise->pool(&work, depthwise->largest);
  }
  finish_region(&depthwise->finish, self, where, block, channels.count);
  if (depthwise->summed.buffer)
    depthwise->isa->depthwise->sum_pixels(
        matrix_at(&depthwise->line_sums, self, LANE_F32, line, channels.first), depthwise->summed_type,
        element_at(&depthwise->summed, self, type_size(depthwise->summed_type), where.rows.first, channels.first),
        depthwise->summed.pitch, window->width, channels.count);
}

static void run_depthwise(const void *state, worker *self, int64_t item) {
  const depthwise *depthwise = state;
  const range lines = part_of(&depthwise->lines, item / depthwise->channels.parts),
              channels = part_of(&depthwise->channels, item % depthwise->channels.parts);
  range expanded = {0};
  for (int64_t line = lines.first; line < lines.first + lines.count; line++)
    run_line(depthwise, self, line, channels, &expanded);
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
  const stage *work = stages[0];
  depthwise *state = NEW(in->arena, depthwise);
  *state = (depthwise){.isa = in->isa,
                       .window = sliding_of(in, work),
                       .input = view_as_own_matrix(in, plain_load(work->operands.items), pixel_axes(4), 1),
                       .type = plain_load(work->operands.items)->type,
                       .weights = packed_weights(chosen),
                       .group = work->op == OP_CONV ? work->operands.items[1].space.dims[1]->value : 1,
                       .largest = work->op == OP_POOL && work->as.pool.combiner == COMBINE_MAX,
                       .finish = finish_of(in, work, pixel_axes(4), 1),
                       .channels = partition_by_length(size_of(in, work->epilogue.space.dims[1]), 16, ITEM_CHANNELS)};
  if (pools_bytes(work))
    state->pooled_bytes = view_as_own_matrix(in, &work->epilogue.stores.items->view, pixel_axes(4), 1);
  if (chosen->scratch) {
    state->summed = view_as_own_matrix(in, plain_load(stages[1]->operands.items), pixel_axes(4), 1);
    state->summed_type = plain_load(stages[1]->operands.items)->type;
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
          (double)count_along(in, &work->epilogue.space, ~0u) * (double)(state->window.taps * state->group + 8) / 8);
}

void record_depthwise(recorder *in, const kernel *chosen, stage *const *stages) {
  if (chosen->settings[SETTING_EARLIER_WEIGHTS]) stages++;
  if (count_along(in, &stages[0]->epilogue.space, ~0u)) record_lines(in, chosen, stages);
  if (chosen->scratch && count_along(in, &stages[1]->epilogue.space, ~0u)) record_sum_of_lines(in, chosen, stages[1]);
}
