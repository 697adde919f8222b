// Attention with wgmma and TMA. attention_sm90.cuh explains the terms.
#include "cuda/attention/attention.h"
#include "cuda/codegen/sm90.h"
#include "cuda/codegen/spread.h"

enum { LARGEST_BOX = 256, BARRIER_BYTES = 256, MOST_SLOTS = 4 };

typedef struct hopper_attention {
  int consumers, rounds, key_tile, overlaps, slots, halved;
} hopper_attention;

static int query_tile(const hopper_attention *problem) { return 64 * problem->consumers * problem->rounds; }

static int64_t slot_bytes(const stage *work, const hopper_attention *problem) {
  return 128 * (ceil_div(head_size(work, 0), 64) + ceil_div(head_size(work, 2), 64)) * problem->key_tile;
}

// Where a block goes through many tiles of keys, one tile of queries in waiting is enough.
static int query_slots(const stage *work, const hopper_attention *problem) {
  return key_count(work)->high <= problem->key_tile ? problem->slots
                                                    : MIN(problem->slots, head_size(work, 0) > 128 ? 1 : 2);
}

static int64_t shared_bytes(const stage *work, const hopper_attention *problem) {
  return problem->slots * slot_bytes(work, problem) + BARRIER_BYTES +
         128 * ceil_div(head_size(work, 0), 64) * query_tile(problem) * query_slots(work, problem);
}

static dim item_count(const stage *work, const hopper_attention *problem) {
  const dim *out = work->epilogue.space.dims;
  const dim tiles = dim_ceil_over(out[2], query_tile(problem));
  const dim second_halves = dim_over(dim_plus(out[2], query_tile(problem) - 9), query_tile(problem));
  return dim_mul(dim_mul(out[0], out[1]), problem->halved ? dim_add(tiles, second_halves) : tiles);
}

// With one consumer there are registers enough; more take the producer's.
static int borrowed_registers(int consumers) {
  return consumers == 1 ? 0 : consumers == 2 ? 232 : consumers == 3 ? 160 : 112;
}

static void consider(const site *site, kernel_list *proposals, hopper_attention settings) {
  const stage *work = site_stage(site);
  const int64_t needed =
      (int64_t)settings.key_tile / 2 + (attention_extra_of(work, ATTENTION_MASK) ? settings.key_tile / 4 : 0) +
      settings.overlaps * settings.key_tile / 4 +
      round_up(head_size(work, 2), 16) /
          (dim_at_most(key_count(work), dim_constant(site->plan->program->dims, settings.key_tile)) ? 4 : 2) +
      32;
  const bool crowded = size_at(site, item_count(work, &settings)) > site->plan->target.processors;
  const int64_t useful = crowded ? MOST_SLOTS : MAX(ceil_div(size_at(site, key_count(work)), settings.key_tile), 1);
  settings.slots = (int)MIN(useful, MOST_SLOTS);
  while (settings.slots && shared_bytes(work, &settings) > shared_memory_limit(&site->plan->target)) settings.slots--;
  if (settings.slots < MIN(useful + settings.overlaps, 2) || query_tile(&settings) > LARGEST_BOX ||
      query_tile(&settings) - 64 >= MAX(size_at(site, work->epilogue.space.dims[2]), 1) ||
      (settings.consumers > 1 && needed > borrowed_registers(settings.consumers)) ||
      // The assembler wants one instruction to fit in the registers that a thread starts with.
      settings.key_tile / 2 + 32 > 512 / (settings.consumers + 1))
    return;
  const char *name = format(site->plan->arena, "wgmma attention, %d x %d x %d queries, %d keys, %d slots%s",
                            settings.rounds, settings.consumers, 64 >> settings.halved, settings.key_tile,
                            settings.slots, settings.overlaps ? ", overlapped" : "");
  SETTINGS(hopper_attention, propose_attention_kernel(site, proposals, ROUTINE_HOPPER_ATTENTION, name)) = settings;
}

void propose_hopper_attention(const site *site, kernel_list *proposals) {
  const stage *work = site_stage(site);
  const stoker_type type = attention_type(site->plan, work);
  if (!uses_hopper_family(&site->plan->target) || type_bits(type) != 16) return;
  for (int i = 0; i < 3; i++)
    if (!suits_tma(plain_load(&work->operands.items[i]), type)) return;

  const bool wide = MAX(head_size(work, 0), head_size(work, 2)) > 128;
  const bool one_tile =
      !wide && key_count(work)->high <= (attention_extra_of(work, ATTENTION_MASK) ? 208 : LARGEST_BOX);
  const int key_tile = one_tile                                       ? (int)round_up(MAX(key_count(work)->high, 1), 16)
                       : !wide && size_at(site, key_count(work)) > 64 ? 128
                                                                      : 64;
  const hopper_attention alone = {.consumers = 1, .rounds = 1, .key_tile = key_tile};
  const bool crowded = size_at(site, item_count(work, &alone)) > site->plan->target.processors;
  const bool long_rows = size_at(site, key_count(work)) > 2 * (int64_t)key_tile;
  const int first = proposals->count;
  if (crowded && one_tile && !has_limited_sight(work))
    consider(site, proposals, (hopper_attention){.consumers = 2, .rounds = 2, .key_tile = key_tile});
  const hopper_attention halved = {.consumers = 1, .rounds = 1, .key_tile = key_tile, .halved = true};
  if (!wide && key_tile <= 208 && size_at(site, item_count(work, &halved)) <= site->plan->target.processors)
    consider(site, proposals, halved);
  for (int turn = crowded ? 0 : 3; turn < 4; turn++)
    for (int overlaps = long_rows; overlaps >= 0 && (site->effort || proposals->count == first); overlaps--) {
      const int consumers = turn == 3 ? 1 : turn + 2;
      consider(site, proposals,
               (hopper_attention){consumers, 1, consumers == 4 ? MIN(key_tile, 64) : key_tile, overlaps, 0, false});
    }
}

void write_hopper_attention(writer *w) {
  static const char *const maps[] = {"QUERY_MAP", "KEY_MAP", "VALUE_MAP"};
  const stage *work = w->stages[0];
  const hopper_attention *settings = &SETTINGS(hopper_attention, w->kernel);
  const stoker_type type = attention_type(w->plan, work);
  define_attention(w, work, 8);
  define_number(w, "OVERLAPS", settings->overlaps);
  define_number(w, "QUERY_SLOTS", query_slots(work, settings));
  define_int(w, "ITEMS", item_count(work, settings));
  define_direction(w);
  define_number(w, "CONSUMERS", settings->consumers);
  define_number(w, "CONSUMER_REGISTERS", borrowed_registers(settings->consumers));
  define_number(w, "HALVED", settings->halved);
  define_number(w, "ROUNDS", settings->rounds);
  define_number(w, "KEY_TILE", settings->key_tile);
  define_number(w, "SPENT_OPERANDS",
                dim_at_most(work->epilogue.space.dims[2], writer_dim(w, 2 * (int64_t)query_tile(settings))) &&
                    work->operands.items[1].space.dims[1] == work->epilogue.space.dims[1] &&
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
  define_wgmma(w, "gather", type, (int)round_up(head_size(work, 2), 16), FROM_REGISTERS_TRANSPOSING);
  const int threads = 128 * settings->consumers + (settings->consumers > 1 ? 128 : 32);
  define_number(w, "BLOCKS_PER_SM", 1);
  if (settings->halved) define_modest_registers(w, threads);
  w->kernel->load = attention_load(w, item_count(work, settings), settings->key_tile);
  finish_launch(w, "attention_sm90.cuh", dim_min(item_count(work, settings), writer_dim(w, w->plan->target.processors)),
                threads, (int)shared_bytes(work, settings));
}
