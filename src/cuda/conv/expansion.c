// The pointwise convolution that a depthwise kernel can start with. expansion.cuh explains the terms.
#include "cuda/codegen/pack.h"
#include "cuda/conv/depthwise.h"

// Each block of channels reads all of the input again, so that must be narrow.
enum { DEEPEST_EXPANSION = 128, PIXEL_BYTES = 2 * EXPANDED_CHANNELS };

static const coordinate pixels = {3, {0, 2, 3}};

bool is_expansion(const site *site) {
  const stage *conv = site_stage(site), *next = stage_ahead(site, 1);
  if (!next || next->op != OP_CONV || conv->op != OP_CONV || conv->as.conv.window.rank != 2 ||
      conv->as.conv.groups != 1 || conv->as.conv.transposed || conv->epilogue.stores.count != 1)
    return false;
  const window *taps = &conv->as.conv.window;
  const view *x = plain_load(conv->operands.items), *between = &conv->epilogue.stores.items->view;
  const view *read = plain_load(next->operands.items);
  const stoker_type type = tensor_core_type(&site->plan->target, conv->precision, conv->result_type);
  if (!x || !read || !type || type_bits(type) != 16 || x->type != type || between->type != type ||
      !is_packable(plain_load(&conv->operands.items[1])) || !view_is_aligned(x, 1, 8))
    return false;
  for (int axis = 0; axis < 2; axis++)
    if (taps->size[axis] != 1 || taps->stride[axis] != 1 || !dim_is(taps->before[axis], 0) ||
        x->shape.dims[2 + axis] != between->shape.dims[2 + axis])
      return false;
  const coordinate channels = one_axis(1);
  return depth_of(conv) > 0 && depth_of(conv) % 4 == 0 && depth_of(conv) <= DEEPEST_EXPANSION &&
         view_equal(read, between) && widest_vector(site->plan->program->dims, &conv->epilogue, &channels, 8) == 8 &&
         is_private_to(site, 2, between->buffer) && !expression_reads(&next->epilogue, between->buffer);
}

static int64_t patch_size(const stage *depthwise, const depthwise_settings *settings, int axis) {
  return window_span(&depthwise->as.conv.window, axis, (int64_t)settings->region[axis] * settings->tile[axis]);
}

int64_t patch_pixels(const stage *depthwise, const depthwise_settings *settings) {
  return patch_size(depthwise, settings, 0) * patch_size(depthwise, settings, 1);
}

// Such that tiles that lie one above the other start half of the banks apart.
static int64_t patch_pitch(const stage *depthwise, const depthwise_settings *settings) {
  const int64_t rows = settings->tile[0] * depthwise->as.conv.window.stride[0];
  return round_up(patch_size(depthwise, settings, 1) * PIXEL_BYTES, 128) + (rows % 4 == 0   ? 16
                                                                            : rows % 2 == 0 ? 32
                                                                                            : 64);
}

int64_t expansion_shared_bytes(const stage *expansion, const stage *depthwise, const depthwise_settings *settings) {
  return round_up(depth_of(expansion), 16) * PIXEL_BYTES +
         patch_size(depthwise, settings, 0) * patch_pitch(depthwise, settings);
}

void define_expansion(writer *w, const depthwise_settings *settings) {
  const stage *conv = w->stages[0];
  const view *x = plain_load(conv->operands.items);
  define_int(w, "ROWS", coordinate_size(w->plan->program->dims, &conv->epilogue.space, &pixels));
  define_number(w, "DEPTH", depth_of(conv));
  define_number(w, "COLUMNS", channels_of(conv));
  define_number(w, "TILE_COLUMNS", EXPANDED_CHANNELS);
  define_number(w, "REGION_Y", settings->region[0]);
  define_number(w, "REGION_X", settings->region[1]);
  define_number(w, "PATCH_PITCH", patch_pitch(w->stages[1], settings));
  define_pointer(w, "EXPANSION_WEIGHTS",
                 pack_fragments(w, plain_load(&conv->operands.items[1]), x->type, EXPANDED_CHANNELS), "const uint4");
  define_address(w, "narrow_at", x, (walk){WALK(pixels)});
  define_expression(w, "Expansion", &conv->epilogue,
                    (walk){WALK(pixels, one_axis(1)), .width = 8, .keep = true, .returns_stored = true});
}
