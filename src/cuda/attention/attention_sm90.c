// Attention with wgmma and TMA. attention_sm90.cuh explains the terms.
#include "cuda/attention/attention.h"
#include "cuda/codegen/sm90.h"

enum { LARGEST_HEAD = 128, LARGEST_BOX = 256, BARRIER_BYTES = 256, MOST_SLOTS = 4 };

typedef struct hopper_attention {
  int consumers, rounds, key_tile, slots;
} hopper_attention;

static int query_tile(const hopper_attention *problem) { return 64 * problem->consumers * problem->rounds; }

static int64_t slot_bytes(const stage *work, const hopper_attention *problem) {
  return 128 * (ceil_div(head_size(work, 0), 64) * (query_tile(problem) + problem->key_tile) +
                ceil_div(head_size(work, 2), 64) * problem->key_tile);
}

static dim item_count(const stage *work, const hopper_attention *problem) {
  const dim *out = work->epilogue.space.dims;
  return dim_mul(dim_mul(out[0], out[1]), dim_ceil_over(out[2], query_tile(problem)));
}

// With one consumer there are registers enough; more take the producer's.
static int borrowed_registers(int consumers) {
  return consumers == 1 ? 0 : consumers == 2 ? 232 : consumers == 3 ? 160 : 112;
}

static void consider(const site *site, kernel_list *proposals, hopper_attention settings) {
  const stage *work = site_stage(site);
  const int64_t needed =
      (int64_t)settings.key_tile / 2 + (work->operands.count > 3 ? settings.key_tile / 4 : 0) +
      round_up(head_size(work, 2), 64) /
          (dim_at_most(key_count(work), dim_constant(site->plan->program->dims, settings.key_tile)) ? 4 : 2) +
      32;
  const bool crowded = size_at(site, item_count(work, &settings)) > site->plan->target.processors;
  const int64_t useful = crowded ? MOST_SLOTS : MAX(ceil_div(size_at(site, key_count(work)), settings.key_tile), 1);
  settings.slots =
      (int)MIN(MIN((shared_memory_limit(&site->plan->target) - BARRIER_BYTES) / slot_bytes(work, &settings), useful),
               MOST_SLOTS);
  if (settings.slots < MIN(useful, 2) || query_tile(&settings) > LARGEST_BOX ||
      query_tile(&settings) - 64 >= MAX(size_at(site, work->epilogue.space.dims[2]), 1) ||
      (settings.consumers > 1 && needed > borrowed_registers(settings.consumers)) ||
      // The assembler wants one instruction to fit in the registers that a thread starts with.
      settings.key_tile / 2 + 32 > 512 / (settings.consumers + 1))
    return;
  const char *name = format(site->plan->arena, "wgmma attention, %d x %d x 64 queries, %d keys, %d slots",
                            settings.rounds, settings.consumers, settings.key_tile, settings.slots);
  SETTINGS(hopper_attention, propose_kernel(site, proposals, ROUTINE_HOPPER_ATTENTION, name)) = settings;
}

void propose_hopper_attention(const site *site, kernel_list *proposals) {
  const stage *work = site_stage(site);
  const stoker_type type = attention_type(site->plan, work);
  if (!uses_hopper_family(&site->plan->target) || type_bits(type) != 16) return;
  for (int i = 0; i < 3; i++)
    if (!suits_tma(plain_load(&work->operands.items[i]), type) || head_size(work, i) > LARGEST_HEAD) return;

  const bool one_tile = key_count(work)->high <= (work->operands.count > 3 ? 208 : LARGEST_BOX);
  const int key_tile = one_tile                              ? (int)round_up(MAX(key_count(work)->high, 1), 16)
                       : size_at(site, key_count(work)) > 64 ? 128
                                                             : 64;
  const hopper_attention alone = {1, 1, key_tile, 0};
  const bool crowded = size_at(site, item_count(work, &alone)) > site->plan->target.processors;
  const int first = proposals->count;
  if (crowded && one_tile) consider(site, proposals, (hopper_attention){2, 2, key_tile, 0});
  for (int consumers = 2; crowded && consumers <= 4 && (site->effort || proposals->count == first); consumers++)
    consider(site, proposals, (hopper_attention){consumers, 1, consumers == 4 ? MIN(key_tile, 64) : key_tile, 0});
  if (site->effort || proposals->count == first) consider(site, proposals, alone);
}

void write_hopper_attention(writer *w) {
  static const char *const maps[] = {"QUERY_MAP", "KEY_MAP", "VALUE_MAP"};
  const stage *work = w->stages[0];
  const hopper_attention *settings = &SETTINGS(hopper_attention, w->kernel);
  const stoker_type type = attention_type(w->plan, work);
  define_attention(w, work);
  define_int(w, "HEADS", work->epilogue.space.dims[1]);
  define_int(w, "ITEMS", item_count(work, settings));
  define_direction(w);
  define_number(w, "CONSUMERS", settings->consumers);
  define_number(w, "CONSUMER_REGISTERS", borrowed_registers(settings->consumers));
  define_number(w, "ROUNDS", settings->rounds);
  define_number(w, "KEY_TILE", settings->key_tile);
  define_number(w, "SPENT_OPERANDS",
                dim_at_most(work->epilogue.space.dims[2], writer_dim(w, 2 * (int64_t)query_tile(settings))) &&
                    is_last_read(w, plain_load(&work->operands.items[1])));
  define_number(w, "SLOTS", settings->slots);
  for (int i = 0; i < 3; i++) {
    parameter map = {0};
    map.fields[MAP_BOX_WIDTH] = writer_dim(w, 64);
    map.fields[MAP_BOX_ROWS] = writer_dim(w, i ? settings->key_tile : query_tile(settings));
    map.fields[MAP_BOX_PLANES] = writer_dim(w, 1);
    define_tensor_map(w, maps[i], plain_load(&work->operands.items[i]), map);
  }
  define_wgmma(w, "score", type, settings->key_tile, FROM_SHARED);
  define_wgmma(w, "gather", type, 64, FROM_REGISTERS_TRANSPOSING);
  finish_launch(w, "attention_sm90.cuh", dim_min(item_count(work, settings), writer_dim(w, w->plan->target.processors)),
                128 * settings->consumers + (settings->consumers > 1 ? 128 : 32),
                (int)(settings->slots * slot_bytes(work, settings) + BARRIER_BYTES));
}
