// The passes run again on the new weights. Every decision that rested on a value is thereby made again, and if the
// same stages and recipes come out, the old kernels serve.
#include "engine/refit.h"

#include "engine/compact.h"
#include "engine/compile.h"
#include "engine/in_place.h"
#include "engine/restage.h"
#include "engine/variants.h"

// ---- The weights ----

int require_fitting_weight(arena *scratch, const weight_store *own, const char *name, const tensor *given) {
  const int index = weight_store_find(own, name);
  if (index < 0) {
    name_list names = {0};
    EACH (x, own->weights) PUSH(scratch, names, x.name);
    fail(STOKER_INVALID_ARGUMENT, "Use a name that the engine lists among its weights.",
         "the engine has no weight '%s'%s", name, format_suggestion(scratch, name, names.items, names.count));
  }
  const tensor *wanted = &own->weights.items[index].shape;
  if (given->type != wanted->type || given->rank != wanted->rank ||
      memcmp(given->sizes, wanted->sizes, (size_t)wanted->rank * sizeof *wanted->sizes))
    fail(STOKER_INVALID_ARGUMENT, "New weights need the type and the shape of the old. For others, build a new engine.",
         "the weight '%s' is given as %s %s, but must be %s %s", name, stoker_type_name(given->type),
         format_sizes(scratch, given->sizes, given->rank), stoker_type_name(wanted->type),
         format_sizes(scratch, wanted->sizes, wanted->rank));
  return index;
}

// The model may have more, as one does that the engine was cut from, or fewer. Both at once means that an exporter has
// numbered them differently, and to go on would mix old weights with new.
static weight_store *matching_weights(arena *holder, const weight_store *own, const weight_store *model) {
  weight_store *found = weight_store_create(holder);
  const char *unknown = NULL;
  EACH (x, model->weights) {
    if (weight_store_find(own, x.name) >= 0)
      weight_store_add(found, x);
    else if (!unknown)
      unknown = x.name;
  }
  EACH (x, own->weights)
    if ((unknown || !found->weights.count) && weight_store_find(found, x.name) < 0)
      fail(STOKER_INVALID_ARGUMENT, "Give a model that was exported just as the engine's was.",
           "the model has no weight '%s'%s", x.name,
           unknown ? format(holder, ", and the engine none called '%s'", unknown) : "");
  return found;
}

weight_store *replace_weights(arena *holder, const weight_store *own, const weight_store *given) {
  arena *scratch = arena_create(holder);
  EACH (x, given->weights) require_fitting_weight(scratch, own, x.name, &x.shape);
  weight_store *fresh = weight_store_create(holder);
  EACH (old, own->weights) {
    const int index = weight_store_find(given, old.name);
    const weight *other = index < 0 ? NULL : &given->weights.items[index];
    if (weight_is_absent(other ? other : &old))
      fail(STOKER_INVALID_ARGUMENT, "An engine that was saved without its weights must be given all of them.",
           "the weight '%s' is missing", old.name);
    weight_store_add(fresh, other ? *other : old);
  }
  arena_destroy(scratch);
  return fresh;
}

weight_store *weights_of_model(arena *holder, const weight_store *own, const stoker_model *model) {
  return replace_weights(holder, own, matching_weights(holder, own, model->source.weights));
}

// ---- The plans ----

// By weight; NULL if none has.
static bool *find_changes(arena *arena, const weight_store *old, const weight_store *fresh) {
  bool *changed = NEW_ARRAY(arena, bool, old->weights.count), any = false;
  for (int i = 0; i < old->weights.count; i++)
    any |= changed[i] = old->weights.items[i].checksum != fresh->weights.items[i].checksum;
  return any ? changed : NULL;
}

static void require_same_signature(arena *scratch, const stoker_engine *twin) {
  const signature found = import_signature(scratch, &twin->source, twin->plugins);
  if (archive_signature(scratch, &found).checksum != archive_signature(scratch, &twin->signature).checksum)
    fail(STOKER_INVALID_ARGUMENT, "Build a new engine from that model.",
         "the new weights would change the shapes of the engine's inputs or outputs");
}

static variant *copy_variant(const stoker_engine *engine, const variant *old) {
  variant *fresh = restore_variant(&engine->signature, engine->plugins, old->steps, old->data);
  fresh->last_use = old->last_use;
  return fresh;
}

// NULL for a plan that is better left to be compiled when it is next needed.
static variant *compile_again(stoker_engine *twin, const variant *old) {
  static const char why[] = "the old plan was specialised to values that have changed";
  const target *target = &old->plan->target;
  bool special = old->last_use;  // the first plan for a target is the one that the hints ask for
  EACH (earlier, twin->variants) special |= !strcmp(earlier->plan->target.name, target->name);
  if (special) return NULL;
  if (twin->forbid_compiling && old->fits)
    fail(STOKER_CANNOT_COMPILE, "Allow compiling, or build an engine from the new model.",
         "the engine must be recompiled for %s, since %s, but compiling is forbidden", target->name, why);
  if (twin->forbid_compiling) return NULL;
  report(&twin->reporter, STOKER_LOG_INFO, "recompiling for %s, since %s", target->name, why);
  variant *fresh = NULL;
  stoker_error *error;
  CATCH(error, fresh = compile_as_hinted(twin, target, old->fits ? twin->device : NULL));
  if (error && (old->fits || stoker_error_code(error) != STOKER_CANNOT_COMPILE))
    fail_with(error_within(error, "recompiling for %s, since %s", target->name, why));
  if (error)
    report(&twin->reporter, STOKER_LOG_WARNING, "dropping the plan for %s: %s", target->name,
           stoker_error_message(error));
  stoker_error_release(error);
  return fresh;
}

// The CPU reads some weights where the store has them, so it gets a copy of the plan instead.
static bool is_updated_in_place(const variant *old) {
  return old->resident && old->resident->device->memory != STOKER_MEMORY_HOST;
}

static void refuse_to_strand_graphs(const stoker_engine *engine, const bool *serves) {
  int stranded = engine->captured_lanes;
  EACH (old, engine->variants)
    if (*serves++) stranded -= old->captured_lanes;
  if (stranded > 0)
    fail(STOKER_INVALID_ARGUMENT, "Release the contexts whose runs were captured. Then refit, and capture again.",
         "a captured CUDA graph would keep the old weights, since the new ones need another plan than it runs");
}

// The twin is the engine as it will be, and owns what is made for it until that is handed over.
static stoker_engine *make_twin(arena *scratch, const stoker_engine *engine, weight_store *fresh) {
  stoker_engine *twin = arena_copy(scratch, engine, sizeof *engine);
  twin->arena = scratch;
  twin->variants = (variant_list){0};
  twin->weights_holder = NULL;
  arena_defer(scratch, release_variants, twin);
  set_weights(twin, fresh);
  // How narrow a weight may be rests on values too.
  const target *first = engine->variants.count ? &engine->variants.items[0]->plan->target : &engine->device->target;
  if (engine->source.settings.weights == STOKER_WEIGHTS_COMPACT) compact_weights(twin, first);
  return twin;
}

// By variant.
static const bool *find_serving_plans(arena *scratch, const stoker_engine *engine, const stoker_engine *twin,
                                      bool any_changed) {
  bool *serves = NEW_ARRAY(scratch, bool, engine->variants.count), all = engine->variants.count;
  for (int i = 0; i < engine->variants.count; i++)
    all &= serves[i] = !any_changed || would_compile_alike(twin, engine->variants.items[i]);
  if (!any_changed) return serves;
  if (!all) require_same_signature(scratch, twin);
  refuse_to_strand_graphs(engine, serves);
  return serves;
}

static void refit_on(arena *scratch, queue *on, stoker_engine *engine, weight_store *fresh, void *const *on_device) {
  const double start = os_seconds();
  stoker_engine *twin = make_twin(scratch, engine, fresh);
  const bool *changed = find_changes(scratch, engine->source.weights, twin->source.weights);
  const bool *serves = find_serving_plans(scratch, engine, twin, changed);
  const double checked = os_seconds();
  recipe_context weights = weight_store_context(twin->source.weights, engine->threads);
  weights.on_device = on_device;

  update_list updates = {0};
  EACH (old, engine->variants) {
    variant *next = !*serves++ ? compile_again(twin, old) : is_updated_in_place(old) ? old : copy_variant(twin, old);
    if (next == old) old->references++;
    if (next) add_variant(twin, next);
    if (next == old && changed)
      PUSH(scratch, updates, (variant_update){old, resident_prepare(scratch, old->resident, on, &weights, changed)});
  }
  choose_fitting_variants(twin);
  move_onto_device(twin);
  commit_updates(updates, on);
  report(&engine->reporter, STOKER_LOG_DEBUG, "refit: the passes took %.1f ms, and the new constants %.1f ms",
         (checked - start) * 1e3, (os_seconds() - checked) * 1e3);
  adopt_variants(engine, twin);
}

void refit(stoker_engine *engine, weight_store *fresh, void *const *on_device) {
  IN_SCRATCH(scratch, refit_on(scratch, enter_new_queue(scratch, engine->device), engine, fresh, on_device));
}
