#include "engine/plan_cache.h"

#include <inttypes.h>

#include "base/cache.h"
#include "base/hash.h"
#include "engine/variants.h"

// A restored plan is never dropped, so an engine that keeps compiling new ones must not hand them all on.
enum { MOST_CACHED_PLANS = 8 };

void set_signature(stoker_engine *engine, signature ports) {
  engine->signature = ports;
  for (int i = ports.inputs.count - 1; i >= 0; i--)
    *table_at_name(&engine->input_names, ports.inputs.items[i].name) = &ports.inputs.items[i];
  for (int i = ports.outputs.count - 1; i >= 0; i--)
    *table_at_name(&engine->output_names, ports.outputs.items[i].name) = &ports.outputs.items[i];
}

void add_plan_sections(arena *arena, section_list *to, const signature *ports, variant_list variants) {
  PUSH(arena, *to, archive_signature(arena, ports));
  EACH (held, variants) {
    PUSH(arena, *to, held->steps);
    PUSH(arena, *to, held->data);
  }
}

void keep_generator_plan(stoker_engine *engine, section steps, section data) {
  arena *holder = arena_create(engine->arena), *old = engine->generator_plan.holder;
  steps.kind = SECTION_GENERATOR_PLAN;
  engine->generator_plan = (saved_plan){holder, section_hold(holder, steps), section_hold(holder, data)};
  arena_destroy(old);
}

void restore_plans(arena *scratch, stoker_engine *engine, section_list sections) {
  for (int i = 0; i < sections.count; i++) {
    const section part = sections.items[i];
    if (part.kind == SECTION_SIGNATURE && !has_signature(engine) && is_readable(scratch, part))
      set_signature(engine, restore_signature(engine->arena, part));
    if (part.kind == SECTION_GENERATOR_PLAN && i + 1 < sections.count && is_readable(scratch, part))
      keep_generator_plan(engine, part, sections.items[i + 1]);
    if (part.kind != SECTION_PLAN) continue;
    if (has_signature(engine) && i + 1 < sections.count && is_readable(scratch, part))
      add_variant(engine, restore_variant(&engine->signature, engine->plugins, part, sections.items[i + 1]));
    else
      PUSH(engine->arena, engine->foreign_targets, archived_target_name(engine->arena, part));
  }
}

// ---- The cache ----

static const char *cache_name(arena *scratch, const stoker_engine *engine, const target *named) {
  const target *on = named ? named : &engine->device->target;
  // A build looks for its plans before it has timed anything.
  source untimed = engine->source;
  untimed.settings.slow_layers = (name_list){0}, untimed.settings.least_coded_size = 0;
  const section_list sections = source_sections(scratch, &untimed);
  text key = {.arena = scratch};
  text_add(&key, "%s %s %d %d %d %s", build_id, on->name, on->architecture, on->processors, on->driver_version,
           named ? "" : engine->device->description);
  EACH (part, sections) text_add(&key, " %" PRIx64, part.checksum);
  EACH (x, engine->source.weights->weights) text_add(&key, " %" PRIx64, x.checksum);
  return format(scratch, "plan-%016" PRIx64, hash_bytes(0, key.chars, key.length));
}

bool restore_cached_plans(arena *scratch, stoker_engine *engine, const target *named) {
  const os_input entry = input_from_memory(cache_read(scratch, cache_name(scratch, engine, named)));
  if (!entry.size) return false;
  const int known = engine->variants.count;
  const section_list sections = engine_file_read(scratch, &entry, 0).sections;
  restore_plans(scratch, engine, sections);
  // A refit runs the passes again, and must spare the same layers.
  EACH (part, sections) {
    if (named || part.kind != SECTION_SETTINGS) continue;
    const settings timed = restore_settings(engine->arena, part);
    engine->source.settings.slow_layers = timed.slow_layers;
    engine->source.settings.least_coded_size = timed.least_coded_size;
  }
  return named ? engine->variants.count > known : choose_fitting_variants(engine);
}

void cache_plans(arena *scratch, const stoker_engine *engine, const target *named) {
  variant_list chosen = {0};
  EACH (held, engine->variants)
    if (named ? !strcmp(held->plan->target.name, named->name) : held->fits) PUSH(scratch, chosen, held);
  if (!chosen.count || chosen.count > MOST_CACHED_PLANS) return;
  section_list sections = {0};
  PUSH(scratch, sections, settings_section(scratch, &engine->source.settings));
  add_plan_sections(scratch, &sections, &engine->signature, chosen);
  const span_list pieces = engine_file_write(scratch, sections);
  if (!cache_write(cache_name(scratch, engine, named), pieces.items, pieces.count))
    report(&engine->reporter, STOKER_LOG_DEBUG, "the plan could not be kept in the cache");
}
