#include "cpu/expansion.h"

#include "cpu/weights.h"

// Smaller results stay in cache anyway, and narrower lines make poor strips.
enum { FEWEST_ELEMENTS = 256 << 10, NARROWEST = 24, LINE_ELEMENTS = 4096 };

typedef struct census {
  const buffer *buffer;
  int uses;
} census;

static void count_use(const view *used, bool written, void *context) {
  census *of = context;
  (void)written;
  of->uses += used->buffer == of->buffer;
}

static bool loads_only_by_channel(const expression *of) {
  EACH (load, of->terms)
    for (int axis = 0; load.kind == TERM_LOAD && axis < of->space.rank; axis++)
      if (!dim_is(load.view.strides[axis], axis == 1)) return false;
  return true;
}

static bool is_plain_pointwise(const stage *of) {
  if (of->op != OP_CONV || of->as.conv.groups != 1 || !conv_is_pointwise(&of->as) || of->epilogue.space.rank != 4)
    return false;
  const shape *in = &of->operands.items->space, *out = &of->epilogue.space;
  return in->dims[2] == out->dims[2] && in->dims[3] == out->dims[3] && is_dense_image(of->operands.items) &&
         constant_weights(of, 0) && of->epilogue.stores.count == 1 && loads_only_by_channel(&of->epilogue);
}

bool expansion_applies(const site *at) {
  const stage *first = site_stage(at);
  if (at->stage + 1 == at->segment->stages.count || !is_plain_pointwise(first)) return false;
  const stage *next = at->segment->stages.items[at->stage + 1];
  const view *made = &first->epilogue.stores.items->view;
  const instruction_set *isa = isa_get(at->plan->target.architecture);
  if (next->op != OP_CONV || !depthwise_applies(next, isa) || next->as.conv.window.dilation[0] != 1 ||
      made->buffer->kind != BUFFER_LOCAL || !view_equal(made, plain_load(next->operands.items)))
    return false;

  recorder trial = {.arena = at->plan->arena, .isa = isa, .symbols = at->symbols};
  if (count_along(&trial, &made->shape, ~0u) < FEWEST_ELEMENTS || size_of(&trial, made->shape.dims[3]) < NARROWEST)
    return false;
  census found = {made->buffer, 0};
  EACH (other, at->segment->stages) stage_for_each_view(other, count_use, &found);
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

static void expand_pixels(const expansion *of, const worker *self, range pixels, range channels, float *to) {
  const void **runs = (const void **)(self->memory + of->runs_at);
  for (int64_t i = 0; i < pixels.count; i++) runs[i] = matrix_at(&of->input, self, LANE_F32, pixels.first + i, 0);
  for (int64_t c = 0; c < channels.count; c += of->kernels->panel) {
    const int64_t column = channels.first + c;
    of->kernels->multiply[LANE_F32](
        &(strip){.rows = pixels.count,
                 .columns = MIN(channels.count - c, of->kernels->panel),
                 .taps = 1,
                 .depth = of->depth,
                 .a = runs,
                 .b = (const float *)self->addresses[of->weights->id] + column * of->depth,
                 .b_pitch = panel_pitch(of->kernels, of->channels - column),
                 .to = {.start = matrix_at(&of->finish.bias, self, LANE_F32, 0, column),
                        .residual = matrix_at(&of->finish.residual, self, LANE_F32, 0, column),
                        .out = to + c,
                        .out_pitch = of->pitch,
                        .activation = of->finish.activation}});
  }
}

const float *expansion_lines(const expansion *of, const worker *self, range *held, range wanted, range channels) {
  float *lines = (float *)(self->memory + of->lines_at);
  if (!wanted.count) return lines;
  const int64_t line = of->width * of->pitch, end = wanted.first + wanted.count;
  if (wanted.first < held->first || wanted.first >= held->first + held->count) *held = (range){wanted.first, 0};
  if (end - held->first > of->capacity) {
    const int64_t dropped = wanted.first - held->first;
    *held = (range){wanted.first, held->count - dropped};
    memmove(lines, lines + dropped * line, (size_t)(held->count * line) * sizeof *lines);
  }
  const int64_t next = held->first + held->count;
  if (end > next) {
    expand_pixels(of, self, (range){next * of->width, (end - next) * of->width}, channels, lines + held->count * line);
    held->count = end - held->first;
  }
  return lines + (wanted.first - held->first) * line;
}
