// The passes run again on the new weights. Every decision that rested on a value is thereby made again, and if the
// same stages and recipes come out, the old kernels serve.
#include "engine/refit.h"

#include "engine/compile.h"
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
weight_store *matching_weights(arena *holder, const weight_store *own, const weight_store *model) {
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
    weight_store_add(fresh, other ? weight_encode(scratch, other, old.encoding, old.axis) : old);
  }
  arena_destroy(scratch);
  return fresh;
}

// ---- The plans ----

static bool same_values(const weight_store *a, const weight_store *b) {
  for (int i = 0; i < a->weights.count; i++)
    if (a->weights.items[i].checksum != b->weights.items[i].checksum) return false;
  return true;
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

// The twin is the engine as it will be, and owns what is made for it until that is handed over.
static void refit_in(arena *scratch, stoker_engine *engine, weight_store *fresh) {
  stoker_engine *twin = arena_copy(scratch, engine, sizeof *engine);
  twin->arena = scratch;
  twin->variants = (variant_list){0};
  twin->weights_holder = NULL;
  arena_defer(scratch, release_variants, twin);
  set_weights(twin, fresh);

  const bool unchanged = same_values(engine->source.weights, fresh);
  if (!unchanged && !engine->variants.count) require_same_signature(scratch, twin);
  EACH (old, engine->variants) {
    const bool serves = unchanged || would_compile_alike(twin, old);
    if (!serves) require_same_signature(scratch, twin);
    variant *next = serves ? copy_variant(twin, old) : compile_again(twin, old);
    if (next) add_variant(twin, next);
  }
  choose_fitting_variants(twin);
  move_onto_device(twin);
  adopt_variants(engine, twin);
}

void refit(stoker_engine *engine, weight_store *fresh) { IN_SCRATCH(scratch, refit_in(scratch, engine, fresh)); }
