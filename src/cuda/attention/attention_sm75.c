// Attention on tensor cores, for every GPU.
#include "cuda/attention/attention.h"

enum { KEY_TILE = 64 };

typedef struct attention_settings {
  int warps, slots;
} attention_settings;

static int64_t shared_bytes(const stage *work, stoker_type type, attention_settings settings) {
  const int64_t columns = round_up(head_size(work, 2), 16), queries = (int64_t)16 * settings.warps;
  const int64_t key_pitch = round_up(head_size(work, 0) * type_size(type), 32) + 16;
  const int64_t value_pitch = columns * type_size(type) + 16;
  return MAX((key_pitch + value_pitch) * KEY_TILE * settings.slots + queries * key_pitch, queries * (columns + 8) * 4);
}

void propose_attention(const site *site, kernel_list *proposals) {
  const stage *work = site_stage(site);
  const target *gpu = &site->plan->target;
  const stoker_type type = attention_type(site->plan, work);
  if (!type) return;
  const dim *out = work->epilogue.space.dims, keys = key_count(work);
  const int64_t bands = MAX(ceil_div(size_at(site, out[2]), 16), 1),
                heads = size_at(site, out[0]) * size_at(site, out[1]);
  const int most_slots = (int)MAX(MIN(ceil_div(MIN(keys->high, INT32_MAX), KEY_TILE), 4), 1);
  const bool crowded = heads * bands > (int64_t)gpu->processors * 8;

  // Large blocks share keys; small ones spread a small problem over the GPU.
  const int limits[2][3] = {{2, 4, 1}, {8, 4, 16}};
  const int first = proposals->count;
  for (int i = 0; i < 6 && (site->effort || proposals->count == first); i++) {
    attention_settings settings = {(int)ceil_div(bands, ceil_div(bands, limits[crowded][i / 2])),
                                   (i % 2) != crowded ? MIN(most_slots, 2) : most_slots};
    while (settings.slots > 1 && shared_bytes(work, type, settings) > shared_memory_limit(gpu)) settings.slots--;
    bool useful = shared_bytes(work, type, settings) <= shared_memory_limit(gpu);
    for (int k = first; k < proposals->count; k++)
      useful &= memcmp(proposals->items[k]->settings, &settings, sizeof settings) != 0;
    const char *name =
        format(site->plan->arena, "attention, %d queries, %d slots", 16 * settings.warps, settings.slots);
    if (useful)
      SETTINGS(attention_settings, propose_attention_kernel(site, proposals, ROUTINE_ATTENTION, name)) = settings;
  }
}

void write_attention(writer *w) {
  const stage *work = w->stages[0];
  const attention_settings settings = SETTINGS(attention_settings, w->kernel);
  const stoker_type type = attention_type(w->plan, work);
  const dim *out = work->epilogue.space.dims;
  const bool small_heads = (head_size(work, 0) + head_size(work, 2)) * type_size(type) <= 256;

  define_attention(w, work, 8);
  define_number(w, "SLOTS", settings.slots);
  define_number(w, "BLOCKS_PER_SM", small_heads && settings.warps >= 4 ? 16 / settings.warps : 1);
  define_address(w, "query_at", plain_load(work->operands.items), (walk){WALK(axis_range(0, 2), one_axis(2))});
  define_cache_addresses(w, work);
  const dim blocks = dim_mul(dim_mul(out[0], out[1]), dim_ceil_over(out[2], (int64_t)16 * settings.warps));
  w->kernel->load = attention_load(w, dim_ceil_over(blocks, MAX(8 / settings.warps, 1)), 16);  // small blocks overlap
  finish_launch(w, "attention_sm75.cuh", blocks, 32 * settings.warps, (int)shared_bytes(work, type, settings));
}
