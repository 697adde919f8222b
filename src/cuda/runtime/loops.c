// The turns of a loop as CUDA graphs.
//
// The host still goes through the turns, since they may differ in their sizes and addresses, but only to collect their
// launches. Each stretch of those becomes a graph when it comes round a second time. From then on, only the
// parameters that differ from the last time are sent.
#include "base/hash.h"
#include "cuda/runtime/graphs.h"

// A stretch is short enough that the GPU starts early, and that the executor still has each of its turns' memory.
enum { STRETCH_LAUNCHES = 128, MOST_STRETCHES = 512 };

typedef struct stretch {
  launch_list launches;  // as the graph has them
  executable graph;
} stretch;

struct loop_graphs {
  arena *arena, *passing;
  table stretches;  // in an arena of its own
  int stretch_count, position;
  launch_list pending;
};

static void start_afresh(loop_graphs *loop) {
  arena *old = loop->stretches.arena;
  loop->stretches = (table){.arena = arena_create(loop->arena)};
  loop->stretch_count = 0;
  arena_destroy(old);
}

static void clear_pending(loop_graphs *loop) {
  arena_destroy(loop->passing);
  loop->passing = NULL;
  loop->pending = (launch_list){0};
}

void cuda_begin_loop(queue *base, arena *arena, loop_graphs **kept) {
  if (base->capturing) return;
  if (!*kept) *kept = arena_copy(arena, &(loop_graphs){.arena = arena}, sizeof **kept);
  if (!(*kept)->stretch_count || (*kept)->stretch_count > MOST_STRETCHES) start_afresh(*kept);
  clear_pending(*kept);
  (*kept)->position = 0;
  ((cuda_queue *)base)->loop = *kept;
}

void add_to_loop(cuda_queue *on, const launch *next) {
  loop_graphs *loop = on->loop;
  if (!loop->passing) loop->passing = arena_create(loop->arena);
  PUSH(loop->passing, loop->pending, copy_launch(loop->passing, next));
  if (loop->pending.count == STRETCH_LAUNCHES) flush_loop(on);
}

static void destroy_stretch(void *resource) { destroy_graph(&((stretch *)resource)->graph); }

static void build_stretch(const cuda_queue *on, stretch *fresh) {
  arena *arena = on->loop->stretches.arena;
  fresh->launches.count = 0;
  EACH (next, on->loop->pending) PUSH(arena, fresh->launches, copy_launch(arena, &next));
  fresh->graph.nodes = NEW_ARRAY(arena, cu_graph_node, fresh->launches.count);
  arena_defer(arena, destroy_stretch, fresh);
  build_graph(device_of(on), &fresh->launches, 1, &fresh->graph);
}

static void replay_stretch(const cuda_queue *on, const stretch *known) {
  for (int i = 0; i < known->launches.count; i++) {
    launch *old = &known->launches.items[i];
    const launch *now = &on->loop->pending.items[i];
    if (!memcmp(old->parameters, now->parameters, now->parameter_bytes) &&
        !memcmp(&old->geometry, &now->geometry, sizeof now->geometry))
      continue;
    update_graph(&known->graph, i, now);
    memcpy(old->parameters, now->parameters, now->parameter_bytes);
    old->geometry = now->geometry;
  }
  CUDA(cuGraphLaunch, known->graph.instance, on->stream);
}

void flush_loop(cuda_queue *on) {
  loop_graphs *loop = on->loop;
  if (!loop || !loop->pending.count) return;
  uint64_t key = (uint64_t)loop->position++;
  EACH (next, loop->pending) key = hash_bytes(key, &next.function, sizeof(cu_function));
  stretch *known = table_get(&loop->stretches, &key, sizeof key);
  if (known && known->graph.instance) {
    replay_stretch(on, known);
  } else {
    for (int i = 0; i < loop->pending.count; i++) launch_loosely(on, &loop->pending.items[i], i > 0);
    if (known) build_stretch(on, known);
    if (!known && loop->position <= MOST_STRETCHES) {
      *table_at(&loop->stretches, &key, sizeof key) = NEW(loop->stretches.arena, stretch);
      loop->stretch_count++;
    }
  }
  clear_pending(loop);
}

void cuda_end_loop(queue *base) {
  flush_loop((cuda_queue *)base);
  ((cuda_queue *)base)->loop = NULL;
}
