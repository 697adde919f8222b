// Depthwise convolution of images: each channel has one filter of its own.
#include "cpu/finish.h"
#include "cpu/sliding.h"
#include "cpu/tune.h"
#include "cpu/weights.h"

enum { ITEM_ELEMENTS = 16384 };

typedef struct depthwise {
  const instruction_set *isa;
  sliding window;
  matrix input;
  const buffer *weights;
  finish finish;
  partition lines, channels;
  int64_t block_at;
} depthwise;

bool depthwise_applies(const stage *conv) {
  const view *weights = constant_weights(conv, 0);
  return weights && conv->as.conv.window.rank == 2 && !conv->as.conv.transposed && conv->as.conv.groups > 1 &&
         dim_is(weights->shape.dims[0], conv->as.conv.groups) && dim_is(weights->shape.dims[1], 1) &&
         is_dense_image(conv->operands.items);
}

// As panels that are one vector wide.
void pack_depthwise(plan *of, kernel *user, const stage *conv) {
  const view *weights = constant_weights(conv, 0);
  const int64_t lanes = isa_get(user->settings[SETTING_ARCHITECTURE])->multiply->lanes;
  const range channels = {0, conv->as.conv.groups}, taps = {0, size_product(conv->as.conv.window.size, 2)};
  packing state;
  if (!begin_packing(&state, of, user, weights, "depthwise", size_mul(taps.count, round_up(channels.count, lanes)),
                     weight_rows(4), list_axes(AXIS(0))))
    return;
  pack_panels(&(multiply_kernels){.lanes = lanes, .panel = lanes}, state.source, &state.reader,
              region_of(taps, channels), LANE_F32, state.to);
  arena_destroy(state.arena);
}

static void convolve_line(const depthwise *of, const worker *self, int64_t line, range channels) {
  const sliding *window = &of->window;
  const int64_t image = line / window->output[0],
                top = line % window->output[0] * window->stride[0] - window->before[0];
  const int64_t first = top < 0 ? ceil_div(-top, window->dilation[0]) : 0;
  const int64_t end = MIN(ceil_div(window->input[0] - top, window->dilation[0]), window->size[0]);
  const region where = region_of((range){line * window->width, window->width}, channels);
  void *block = self->memory + of->block_at;
  of->isa->depthwise->convolve(&(depthwise_line){
      .input =
          matrix_at(&of->input, self, LANE_F32,
                    (image * window->input[0] + top + first * window->dilation[0]) * window->input[1], channels.first),
      .pixel_step = of->input.pitch,
      .line_step = window->dilation[0] * window->input[1] * of->input.pitch,
      .input_width = window->input[1],
      .lines = end - first,
      .weights = (float *)self->addresses[of->weights->id] + channels.first * window->taps +
                 first * window->size[1] * of->isa->multiply->lanes,
      .taps = window->taps,
      .size = window->size[1],
      .stride = window->stride[1],
      .dilation = window->dilation[1],
      .start = -window->before[1],
      .pixels = window->width,
      .channels = channels.count,
      .to = finish_outlet(&of->finish, self, where, block, channels.count)});
  finish_region(&of->finish, self, where, block, channels.count);
}

static void run_depthwise(const void *state, worker *self, int64_t item) {
  const depthwise *of = state;
  const range lines = part_of(&of->lines, item % of->lines.parts),
              channels = part_of(&of->channels, item / of->lines.parts);
  for (int64_t line = lines.first; line < lines.first + lines.count; line++) convolve_line(of, self, line, channels);
}

void record_depthwise(recorder *in, const kernel *chosen, stage *const *stages) {
  const stage *of = stages[0];
  depthwise *state = NEW(in->arena, depthwise);
  *state = (depthwise){.isa = in->isa,
                       .window = sliding_of(in, of),
                       .input = view_as_matrix(in, plain_load(of->operands.items), LANE_F32, pixel_axes(4), 1),
                       .weights = packed_weights(chosen),
                       .finish = finish_of(in, of, pixel_axes(4), 1),
                       .channels = partition_by_length(of->as.conv.groups, 16, TUNE("DWC", 256))};
  const int64_t line_elements = state->window.width * longest_part(&state->channels);
  state->lines = partition_by_length(state->window.lines, 1, ITEM_ELEMENTS / line_elements);
  state->lines = partition_for_threads(in, state->lines, state->channels.parts, 2);
  state->block_at = reserve(in, state->finish.formula ? line_elements : 0, 4);
  add_job(in, run_depthwise, state, state->lines.parts * state->channels.parts,
          (double)count_along(in, &of->epilogue.space, ~0u) * (double)(state->window.taps + 8) / 8);
}
