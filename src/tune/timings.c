#include "tune/timings.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/cache.h"
#include "base/hash.h"
#include "base/input.h"
#include "base/size.h"

#define HEADING "stoker timings 1"

// Beyond this, the oldest entries are dropped from the user's cache.
enum { MOST_CACHED = 100000 };

typedef struct entry {
  uint64_t key;
  int64_t number;
} entry;

struct timings {
  arena *arena;
  const char *path, *cache_entry;
  table by_key;
  VEC(entry *) entries;
  bool changed;
};

const int64_t *timings_find(const timings *in, uint64_t key) {
  const entry *found = table_get(&in->by_key, &key, sizeof key);
  return found ? &found->number : NULL;
}

void timings_put(timings *in, uint64_t key, int64_t number) {
  void **known = table_at(&in->by_key, &key, sizeof key);
  if (!*known) {
    *known = NEW(in->arena, entry);
    PUSH(in->arena, in->entries, *known);
  }
  *(entry *)*known = (entry){key, number};
  in->changed = true;
}

// Adds the entries that are new. False unless all of the text is understood.
static bool merge(timings *into, span file) {
  const char *cursor = arena_string(into->arena, file.data, file.size), *end = cursor + file.size;
  if (!strncmp(cursor, "\xEF\xBB\xBF", 3)) cursor += 3;
  if (strncmp(cursor, HEADING, strlen(HEADING)) != 0) return !file.size;
  for (cursor += strlen(HEADING); (cursor += strspn(cursor, " \t\r\n")) < end;) {
    char *after_key, *after_number;
    const uint64_t key = strtoull(cursor, &after_key, 16);
    const int64_t number = strtoll(after_key, &after_number, 10);
    if (after_key == cursor || after_number == after_key) return false;
    if (!timings_find(into, key)) timings_put(into, key, number);
    cursor = after_number;
  }
  return true;
}

timings *timings_open(arena *arena, const device *on, const char *path) {
  timings *all = NEW(arena, timings);
  const uint64_t hardware = hash_bytes(0, on->description, strlen(on->description));
  *all = (timings){.arena = arena, path, format(arena, "%016" PRIx64 ".timings", hardware), {.arena = arena}};
  if (!path) merge(all, cache_read(arena, all->cache_entry));
  if (path && os_file_exists(path) && !merge(all, read_file(arena, path)))
    fail(STOKER_INVALID_ARGUMENT, "Name another file, or delete this one to have it written afresh.",
         "'%s' is not a timing cache of Stoker's", path);
  all->changed = path && !os_file_exists(path);
  return all;
}

void timings_save(timings *all) {
  if (!all->changed) return;
  // Another process may have added some since.
  if (!all->path) merge(all, cache_read(all->arena, all->cache_entry));
  text out = {.arena = all->arena};
  text_add(&out, HEADING "\n");
  for (int i = all->path ? 0 : MAX(all->entries.count - MOST_CACHED, 0); i < all->entries.count; i++)
    text_add(&out, "%016" PRIx64 " %" PRId64 "\n", all->entries.items[i]->key, all->entries.items[i]->number);
  const span whole = {out.chars, out.length};
  if (all->path)
    os_write_file(all->path, &whole, 1);
  else
    cache_write(all->cache_entry, &whole, 1);
  all->changed = false;
}

// ---- Keys ----

typedef struct digest {
  uint64_t hash;
  const int64_t *symbols;
} digest;

#define ABSORB(state, ...) \
  ((state)->hash = hash_bytes((state)->hash, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__})))

static void absorb_dim(dim size, void *context) {
  digest *state = context;
  ABSORB(state, dim_is_constant(size), dim_evaluate(size, state->symbols));
}

static void absorb_view(const view *used, bool written, void *context) {
  ABSORB((digest *)context, used->type, written, used->buffer && used->buffer->kind == BUFFER_CONSTANT);
}

static void absorb_terms(digest *state, const expression *expression) {
  EACH (next, expression->terms) ABSORB(state, next.kind, next.type, next.fn);
}

static void absorb_stage(digest *state, const stage *stage) {
  ABSORB(state, stage->op, stage->precision);
  if (stage->op == OP_CONV) ABSORB(state, stage->as.conv.groups, stage->as.conv.transposed);
  if (stage->op == OP_PACKED_MATMUL) ABSORB(state, stage->as.packed.codebook, stage->as.packed.byte_activations);
  const window *taps = stage->op == OP_CONV   ? &stage->as.conv.window
                       : stage->op == OP_POOL ? &stage->as.pool.window
                                              : NULL;
  for (int i = 0; taps && i < taps->rank; i++) ABSORB(state, taps->size[i], taps->stride[i], taps->dilation[i]);
  if (stage->op == OP_NORM || stage->op == OP_SOFTMAX)
    ABSORB(state, stage->op == OP_NORM ? (int)stage->as.norm.axes : stage->as.softmax.axis);
  EACH (operand, stage->operands) absorb_terms(state, &operand);
  absorb_terms(state, &stage->epilogue);
  stage_for_each_view(stage, absorb_view, state);
  stage_for_each_dim(stage, absorb_dim, state);
}

uint64_t timing_key(const device *on, const segment *part, const kernel *candidate, const int64_t *symbols) {
  digest state = {hash_bytes(0, STOKER_VERSION, sizeof STOKER_VERSION), symbols};
  state.hash = hash_bytes(state.hash, on->description, strlen(on->description));
  state.hash = hash_bytes(state.hash, candidate->name, strlen(candidate->name));
  state.hash = hash_bytes(state.hash, candidate->settings, sizeof candidate->settings);
  ABSORB(&state, on->target.architecture, on->target.processors, candidate->stage_count);
  for (int i = 0; i < candidate->stage_count; i++) absorb_stage(&state, part->stages.items[candidate->first_stage + i]);
  return state.hash;
}
