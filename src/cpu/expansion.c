#include "cpu/expansion.h"

#include "cpu/weights.h"

// Smaller results stay in cache anyway, and narrower lines make poor strips.
enum { FEWEST_ELEMENTS = 256 << 10, NARROWEST = 24, LINE_ELEMENTS = 4096 };

typedef struct census {
  const buffer *buffer;
  int uses;
} census;

static void count_use(const view *used, bool written, void *context) {
  census *census = context;
  (void)written;
  census->uses += used->buffer == census->buffer;
}

static bool loads_only_by_channel(const expression *expression) {
  EACH (load, expression->terms)
    for (int axis = 0; load.kind == TERM_LOAD && axis < expression->space.rank; axis++)
      if (!dim_is(load.view.strides[axis], axis == 1)) return false;
  return true;
}

static bool is_plain_pointwise(const stage *stage) {
  if (stage->op != OP_CONV || stage->as.conv.groups != 1 || !conv_is_pointwise(&stage->as) ||
      stage->epilogue.space.rank != 4)
    return false;
  const shape *in = &stage->operands.items->space, *out = &stage->epilogue.space;
  return in->dims[2] == out->dims[2] && in->dims[3] == out->dims[3] && is_dense_image(stage->operands.items) &&
         constant_weights(stage, 0) && stage->epilogue.stores.count == 1 && loads_only_by_channel(&stage->epilogue);
}

bool expansion_applies(const site *site) {
  const stage *first = site_stage(site);
  if (site->stage + 1 == site->segment->stages.count || !is_plain_pointwise(first)) return false;
  const stage *next = site->segment->stages.items[site->stage + 1];
  const view *made = &first->epilogue.stores.items->view;
  const instruction_set *isa = isa_get(site->plan->target.architecture);
  if (next->op != OP_CONV || !depthwise_applies(next, isa) || next->as.conv.window.dilation[0] != 1 ||
      made->buffer->kind != BUFFER_LOCAL || !view_equal(made, plain_load(next->operands.items)))
    return false;

  recorder trial = {.arena = site->plan->arena, .isa = isa, .symbols = site->symbols};
  if (count_along(&trial, &made->shape, ~0u) < FEWEST_ELEMENTS || size_of(&trial, made->shape.dims[3]) < NARROWEST)
    return false;
  census found = {made->buffer, 0};
  EACH (other, site->segment->stages) stage_for_each_view(other, count_use, &found);
  return found.uses == 2 && !finish_of(&trial, first, pixel_axes(4), 1).apart;
}

expansion *expansion_create(recorder *in, const stage *pointwise, const buffer *weights, const sliding *window) {
  const int64_t panel = in->isa->multiply->panel, width = window->input[1];
  expansion *fresh = NEW(in->arena, expansion);
  *fresh = (expansion){.kernels = in->isa->multiply,
                       .input = view_as_matrix(in, plain_load(pointwise->operands.items), LANE_F32, pixel_axes(4), 1),
                       .weights = weights,
                       .finish = finish_of(in, pointwise, pixel_axes(4), 1),
                       .depth = size_of(in, pointwise->operands.items->space.dims[1]),
                       .channels = size_of(in, pointwise->epilogue.space.dims[1]),
                       .width = width,
                       .capacity = 3 * window->size[0]};
  fresh->pitch = MIN(MAX(LINE_ELEMENTS / MAX(width, 1) / panel, 1) * panel, round_up(fresh->channels, panel));
  fresh->lines_at = reserve(in, size_mul(fresh->capacity * fresh->pitch, width), sizeof(float));
  fresh->runs_at = reserve(in, size_mul(fresh->capacity, width), sizeof(void *));
  return fresh;
}

static void expand_pixels(const expansion *expansion, const worker *self, range pixels, range channels, float *to) {
  const void **runs = (const void **)(self->memory + expansion->runs_at);
  for (int64_t i = 0; i < pixels.count; i++)
    runs[i] = matrix_at(&expansion->input, self, LANE_F32, pixels.first + i, 0);
  for (int64_t c = 0; c < channels.count; c += expansion->kernels->panel) {
    const int64_t column = channels.first + c;
    expansion->kernels->multiply[LANE_F32](
        &(strip){.rows = pixels.count,
                 .columns = MIN(channels.count - c, expansion->kernels->panel),
                 .taps = 1,
                 .depth = expansion->depth,
                 .a = runs,
                 .b = (const float *)self->addresses[expansion->weights->id] + column * expansion->depth,
                 .b_pitch = panel_pitch(expansion->kernels, expansion->channels - column),
                 .to = {.start = matrix_at(&expansion->finish.bias, self, LANE_F32, 0, column),
                        .residual = matrix_at(&expansion->finish.residual, self, LANE_F32, 0, column),
                        .out = to + c,
                        .out_pitch = expansion->pitch,
                        .activation = expansion->finish.activation}});
  }
}

const float *expansion_lines(const expansion *expansion, const worker *self, range *held, range wanted,
                             range channels) {
  float *lines = (float *)(self->memory + expansion->lines_at);
  if (!wanted.count) return lines;
  const int64_t line = expansion->width * expansion->pitch, end = wanted.first + wanted.count;
  if (wanted.first < held->first || wanted.first >= held->first + held->count) *held = (range){wanted.first, 0};
  if (end - held->first > expansion->capacity) {
    const int64_t dropped = wanted.first - held->first;
    *held = (range){wanted.first, held->count - dropped};
    memmove(lines, lines + dropped * line, (size_t)(held->count * line) * sizeof *lines);
  }
  const int64_t next = held->first + held->count;
  if (end > next) {
    expand_pixels(expansion, self, (range){next * expansion->width, (end - next) * expansion->width}, channels,
                  lines + held->count * line);
    held->count = end - held->first;
  }
  return lines + (wanted.first - held->first) * line;
}
