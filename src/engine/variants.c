#include "engine/variants.h"

#include "base/size.h"
#include "cpu/targets.h"
#include "cuda/cuda.h"

void variant_release(variant *held) {
  if (held && !--held->references) arena_destroy(held->arena);
}

void release_variants(void *engine) {
  EACH (held, ((const stoker_engine *)engine)->variants) variant_release(held);
  arena_destroy(((const stoker_engine *)engine)->weights_holder);
}

void set_weights(stoker_engine *engine, weight_store *weights) {
  arena *old = engine->weights_holder, *fresh = NULL;
  IN_NEW_ARENA(holder, weight_store_hold(fresh = holder, weights));
  os_delay_forks();
  engine->weights_holder = fresh;
  engine->source.weights = weights;
  os_allow_forks();
  arena_destroy(old);
}

static void trim_in(arena *scratch, stoker_engine *engine) {
  engine->source = source_trimmed(engine->arena, scratch, &engine->source);
  set_weights(engine, engine->source.weights);
}

void trim_source(stoker_engine *engine) { IN_SCRATCH(scratch, trim_in(scratch, engine)); }

static bool is_among(variant_list all, const variant *sought) {
  EACH (next, all)
    if (next == sought) return true;
  return false;
}

// The two swap what they hold, within the engine's own array, and the twin's end then releases the old.
void adopt_variants(stoker_engine *engine, stoker_engine *twin) {
  variant **own = engine->variants.items, **fresh = twin->variants.items;
  const int old_count = engine->variants.count, count = twin->variants.count;
  EACH (old, engine->variants)
    if (!is_among(twin->variants, old)) old->superseded = true;
  os_delay_forks();
  for (int i = 0; i < count; i++) {
    variant *old = own[i];
    own[i] = fresh[i], fresh[i] = old;
  }
  engine->variants.count = count;
  arena *old_weights = engine->weights_holder;
  engine->weights_holder = twin->weights_holder, twin->weights_holder = old_weights;
  engine->source.weights = twin->source.weights;
  engine->step_is_outdated = true;
  os_allow_forks();
  for (int i = count; i < old_count; i++) variant_release(own[i]);
}

void add_variant(stoker_engine *engine, variant *fresh) {
  stoker_error *error;
  os_delay_forks();
  CATCH(error, PUSH(engine->arena, engine->variants, fresh));
  os_allow_forks();
  if (!error) return;
  variant_release(fresh);
  fail_with(error);
}

void remove_variant(stoker_engine *engine, int index) {
  variant_list *all = &engine->variants;
  variant *removed = all->items[index];
  os_delay_forks();
  memmove(all->items + index, all->items + index + 1, (size_t)(--all->count - index) * sizeof(variant *));
  os_allow_forks();
  variant_release(removed);
}

// ---- Fitting the device ----

static bool runs_on(const plan *compiled, const device *on) {
  if (compiled->target.backend != on->backend) return false;
  return on->backend == &cuda_backend ? cuda_plan_fits(compiled, on) : cpu_plan_fits(compiled, on);
}

bool choose_fitting_variants(stoker_engine *engine) {
  int newest = -1;
  EACH (candidate, engine->variants)
    if (runs_on(candidate->plan, engine->device)) newest = MAX(newest, candidate->plan->target.architecture);
  EACH (candidate, engine->variants)
    candidate->fits = candidate->plan->target.architecture == newest && runs_on(candidate->plan, engine->device);
  return newest >= 0;
}

void replace_fitting_variants(stoker_engine *engine, variant *fresh) {
  if (fresh) add_variant(engine, fresh);
  for (int i = engine->variants.count - 1; i >= 0; i--) {
    variant *old = engine->variants.items[i];
    if (old == fresh || !old->fits) continue;
    old->superseded = true;
    remove_variant(engine, i);
  }
  if (fresh) fresh->fits = true;
}
