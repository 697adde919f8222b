// The pointwise convolution that a depthwise kernel can start with. expansion.cuh and byte_expansion.cuh explain the
// terms.
#include "cuda/codegen/pack.h"
#include "cuda/conv/depthwise.h"

// Each block of channels reads all of the input again, so that must be narrow.
enum { DEEPEST_EXPANSION = 128, DEEPEST_BYTE_EXPANSION = 256, PIXEL_BYTES = 2 * EXPANDED_CHANNELS };

static const coordinate pixels = {3, {0, 2, 3}};

// `width` is how many channels of a pixel a thread finishes.
static bool only_feeds_next(const site *site, int64_t deepest, int width) {
  const stage *conv = site_stage(site), *next = stage_ahead(site, 1);
  if (!next || next->op != OP_CONV || conv->op != OP_CONV || conv->as.conv.window.rank != 2 ||
      conv->as.conv.groups != 1 || conv->as.conv.transposed || conv->epilogue.stores.count != 1)
    return false;
  const window *taps = &conv->as.conv.window;
  const view *x = plain_load(conv->operands.items), *between = &conv->epilogue.stores.items->view;
  const view *read = plain_load(next->operands.items);
  if (!x || !read || !is_packable(plain_load(&conv->operands.items[1]))) return false;
  for (int axis = 0; axis < 2; axis++)
    if (taps->size[axis] != 1 || taps->stride[axis] != 1 || !dim_is(taps->before[axis], 0) ||
        x->shape.dims[2 + axis] != between->shape.dims[2 + axis])
      return false;
  const coordinate channels = one_axis(1);
  return depth_of(conv) > 0 && depth_of(conv) <= deepest && view_equal(read, between) &&
         widest_vector(site->plan->program->dims, &conv->epilogue, &channels, width) == width &&
         is_private_to(site, 2, between->buffer) && !expression_reads(&next->epilogue, between->buffer);
}

// ---- 16-bit floats ----

bool is_expansion(const site *site) {
  if (!only_feeds_next(site, DEEPEST_EXPANSION, 8)) return false;
  const stage *conv = site_stage(site);
  const view *x = plain_load(conv->operands.items);
  const stoker_type type = tensor_core_type(&site->plan->target, conv->precision, conv->result_type);
  return type && type_bits(type) == 16 && x->type == type && conv->epilogue.stores.items->view.type == type &&
         view_is_aligned(x, 1, 8) && depth_of(conv) % 4 == 0;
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
  define_number(w, "DEPTH", depth_of(conv));
  define_number(w, "REGION_Y", settings->region[0]);
  define_number(w, "REGION_X", settings->region[1]);
  define_number(w, "PATCH_PITCH", patch_pitch(w->stages[1], settings));
  define_pointer(w, "EXPANSION_WEIGHTS",
                 pack_fragments(w, plain_load(&conv->operands.items[1]), x->type, EXPANDED_CHANNELS), "const uint4");
  define_address(w, "narrow_at", x, (walk){WALK(pixels)});
  define_expression(w, "Expansion", &conv->epilogue,
                    (walk){WALK(pixels, one_axis(1)), .width = 8, .keep = true, .returns_stored = true});
}

// ---- 8-bit integers ----

bool is_byte_expansion(const site *site) {
  if (!only_feeds_next(site, DEEPEST_BYTE_EXPANSION, 4)) return false;
  const stage *conv = site_stage(site);
  const view *x = plain_load(conv->operands.items);
  return type_is_integer(x->type) && view_is_aligned(x, 1, 16) && reads_by_channel(&conv->epilogue) &&
         multiplies_bytes(&site->plan->target, x->type, plain_load(&conv->operands.items[1])->type);
}

// As [group of 16 filters][step of 32 channels][lane][half of the group][chunk of 16 channels][4], such that a thread's
// sums are four neighbouring filters'. The setting is the number of steps.
static void arrange_groups(const pack_job *job, arrangement *into) {
  const int64_t steps = *(const int64_t *)job->settings, *sizes = job->from.sizes, *strides = job->from.strides;
  add_grid(into);
  for (int64_t filter = 0; filter < sizes[0]; filter++) {
    const int64_t n = shuffled_column(filter, 4) % 16;
    add_row(into, filter / 16 * steps * 512 + n % 8 * 64 + n / 8 * 8, filter * strides[0]);
  }
  for (int64_t channel = 0; channel < sizes[1]; channel++)
    add_column(into, channel / 32 * 512 + channel / 4 % 4 * 16 + channel / 16 % 2 * 4 + channel % 4,
               channel * strides[1]);
}

const packer expansion_groups_packer = {"expansion groups", .arrange = arrange_groups};

void define_byte_expansion(writer *w) {
  const stage *conv = w->stages[0];
  const view *x = plain_load(conv->operands.items);
  const int64_t steps = ceil_div(depth_of(conv), 32);
  define_text(w, "Narrow", "%s", stored_type_code(x->type));
  define_pointer(w, "EXPANSION_WEIGHTS",
                 plan_pack(w->plan, plain_load(&conv->operands.items[1]), ARRANGING(expansion_groups_packer, steps),
                           STOKER_INT8, round_up(channels_of(conv), 16) * steps * 32),
                 "const uint4");
  define_address(w, "narrow_at", x, (walk){WALK(one_axis(0), one_axis(2), one_axis(3))});
  define_expression(w, "Expansion", &conv->epilogue,
                    (walk){WALK(one_axis(1)), .width = 4, .keep = true, .returns_stored = true});
}
