// Moving an engine's plans onto its device, and off it.
#include <inttypes.h>

#include "engine/stand_ins.h"
#include "engine/variants.h"

// On the CPU, a plan reads some weights where they are stored.
static void hold_weights_in_use(arena *arena, const resident *loaded, const recipe_context *weights) {
  const weight_store *store = weights->store;
  EACH (constant, loaded->plan->program->buffers) {
    const recipe *made = constant->recipe;
    if (!made || loaded->constants.items[constant->id] != recipe_at_hand(made, weights)) continue;
    while (made->kind == RECIPE_VIEW) made = made->inputs.items[0];
    if (made->kind == RECIPE_WEIGHT) shared_bytes_hold(arena, store->weights.items[made->weight.index].stored);
  }
}

static resident *load_plan(arena *arena, const stoker_engine *engine, variant *variant, queue *on) {
  const double start = os_seconds();
  const recipe_context weights = weight_store_context(engine->source.weights, engine->threads);
  resident *loaded = resident_create(arena, variant->plan, on->device);
  resident_load_plan(loaded, on, &weights);
  loaded->loads_all_code = variant->is_fresh;
  hold_weights_in_use(arena, loaded, &weights);
  if (variant->plan->recipe_code)
    report(&engine->reporter, STOKER_LOG_DEBUG,
           "%s: loaded %" PRId64 " bytes of weights in %.1f ms; %" PRId64 " were left to the host", on->device->name,
           loaded->weight_bytes, (os_seconds() - start) * 1e3, loaded->host_bytes);
  return loaded;
}

void make_resident(const stoker_engine *engine, variant *variant, queue *on) {
  if (variant->resident) return;
  arena *own = arena_create(variant->arena);
  stoker_error *error;
  CATCH(error, variant->resident = load_plan(own, engine, variant, on));
  if (!error) return;
  arena_destroy(own);
  fail_with(error);
}

static void stand_in_with(arena *scratch, stoker_engine *engine) {
  variant_list lasting = {0};
  EACH (candidate, engine->variants)
    if (candidate->resident && !candidate->last_use) PUSH(scratch, lasting, candidate);
  set_weights(engine, with_stand_ins(scratch, engine->source.weights, lasting));
}

void use_stand_ins(stoker_engine *engine) { IN_SCRATCH(scratch, stand_in_with(scratch, engine)); }

static void move_in(arena *scratch, stoker_engine *engine) {
  queue *on = enter_new_queue(scratch, engine->device);
  EACH (candidate, engine->variants)
    if (candidate->fits) make_resident(engine, candidate, on);
  use_stand_ins(engine);
}

void move_onto_device(stoker_engine *engine) { IN_SCRATCH(scratch, move_in(scratch, engine)); }

static void keep_own_weights(arena *scratch, stoker_engine *engine) {
  set_weights(engine, without_stand_ins(scratch, engine->source.weights));
}

void unload_idle_variants(stoker_engine *engine) {
  IN_SCRATCH(scratch, keep_own_weights(scratch, engine));
  EACH (held, engine->variants) {
    if (!held->resident || held->references > 1) continue;
    arena_destroy(held->resident->arena);
    held->resident = NULL;
  }
}
