// Plans as sections.
#include "base/compress.h"
#include "base/hash.h"
#include "base/size.h"
#include "cpu/cpu.h"
#include "format/plan_archive.h"
#include "format/targets.h"

ARCHIVED_SIZE(kernel, 176);
ARCHIVED_SIZE(schedule, 24);
ARCHIVED_SIZE(target, 48);
ARCHIVED_SIZE(plan, 168);

// ---- Plans ----

static void archive_kernel(plan_archive *p, kernel *k) {
  FIELD(p, k->first_stage);
  FIELD(p, k->stage_count);
  FIELD(p, k->routine);
  FIELD_ARRAY(p, k->settings, KERNEL_SETTINGS);
  archive_text(&p->a, &k->name);
  archive_dim(p, &k->scratch_bytes);
  ITEMS (p, used, k->buffers) archive_buffer(p, used);
  archive_buffer(p, &k->scratch);
  ITEMS (p, size, k->dims) archive_dim(p, size);
  ITEMS (p, code, k->images) archive_image(p, code);
  archive_dim(p, &k->load);
  FIELD(p, k->realised);
  FIELD(p, k->picoseconds);
}

static void archive_schedule(plan_archive *p, schedule *s) {
  const program *code = p->plan->program;
  if (READING(p))
    *s = (schedule){.symbols = NEW_ARRAY(p->a.arena, int64_t, code->dims->symbols.count),
                    .segments = NEW_ARRAY(p->a.arena, kernel_list, code->segments.count),
                    .work = NEW_ARRAY(p->a.arena, int64_t, code->segments.count)};
  // Known already, but every item of an array must take a byte, and a schedule may hold nothing else.
  int symbol_count = code->dims->symbols.count;
  FIELD(p, symbol_count);
  archive_require(symbol_count == code->dims->symbols.count);
  for (int i = 0; i < symbol_count; i++) FIELD(p, s->symbols[i]);
  for (int i = 0; i < code->segments.count; i++) {
    ITEMS (p, chosen, s->segments[i]) archive_kernel(p, OWNED(p, *chosen));
    FIELD(p, s->work[i]);
  }
}

static void archive_pin(plan_archive *p, pin *pinned, stoker_type type) {
  FIELD(p, pinned->level);
  FIELD(p, pinned->rank);
  archive_require(pinned->rank <= MAX_RANK && (pinned->level < PIN_SHAPE || pinned->rank >= 0));
  if (pinned->level >= PIN_SHAPE)
    archive_block(&p->a, (const void **)&pinned->sizes, (size_t)pinned->rank * sizeof(int64_t));
  bool has_example = pinned->example && pinned->rank > 0;
  FIELD(p, has_example);
  archive_require(!has_example || pinned->rank > 0);
  if (has_example) archive_block(&p->a, (const void **)&pinned->example, (size_t)pinned->rank * sizeof(int64_t));
  if (pinned->level == PIN_VALUE)
    archive_block(&p->a, &pinned->data, (size_t)size_mul(size_product(pinned->sizes, pinned->rank), type_size(type)));
}

// Images are compressed together, since they are much alike. Only the plan that is loaded is ever expanded.
static void archive_code(plan_archive *p) {
  span compressed = {0};
  if (p->code_size > INT32_MAX)
    fail(STOKER_UNSUPPORTED, "Give fewer shape hints, or split the model.", "a plan would have over 2 GiB of code");
  if (p->code_size) compressed = compress_code(p->scratch, join_spans(p->scratch, p->code.items, p->code.count));
  FIELD(p, p->code_size);
  archive_data(p, &compressed);
  if (!READING(p)) return;
  archive_require(p->code_size <= INT32_MAX);
  EACH (code, p->plan->images)
    archive_require(code->offset <= p->code_size && code->bytes.size <= p->code_size - code->offset);
  p->plan->compressed_code = compressed;
}

// The label and the target's name come first in every release, so that any can say what a plan is for.
static void archive_plan(plan_archive *p, pin *pins, uint64_t *fingerprint) {
  plan *whole = p->plan;
  const char *label = whole->target.backend == &cpu_backend ? build_id : PLAN_VERSION, *name = whole->target.name;
  archive_text(&p->a, &label);
  archive_text(&p->a, &name);
  if (READING(p)) archive_require(name && parse_target(name, 1, &whole->target));
  FIELD(p, whole->target.architecture);
  FIELD(p, whole->target.processors);
  FIELD(p, whole->target.driver_version);
  FIELD(p, whole->precision);
  FIELD(p, whole->driver_needed);
  FIELD(p, *fingerprint);
  for (int i = 0; i < p->ports->inputs.count; i++) archive_pin(p, &pins[i], p->ports->inputs.items[i].type);
  archive_program(p, OWNED(p, whole->program));
  archive_image(p, &whole->recipe_code);  // before the others, since a load needs it first
  ITEMS (p, tuned, whole->schedules) archive_schedule(p, tuned);
  archive_code(p);
}

// ---- Variants ----

static void need(const buffer *used, void *needed) { ((bool *)needed)[used->id] = true; }

static bool *find_needed(arena *arena, const plan *plan) {
  bool *needed = NEW_ARRAY(arena, bool, plan->program->buffers.count);
  block_for_each_read(plan->program->main, need, needed);
  EACH (tuned, plan->schedules)
    for (int i = 0; i < plan->program->segments.count; i++)
      EACH (chosen, tuned.segments[i])
        EACH (used, chosen->buffers) needed[used->id] = true;
  return needed;
}

static uint64_t fingerprint_in(arena *scratch, const program *code) {
  plan_archive writer = {.a.arena = scratch, .scratch = scratch};
  archive_program(&writer, (program *)code);
  PUSH(scratch, writer.pieces, writer.a.bytes);
  return hash_pieces(writer.pieces.items, writer.pieces.count);
}

uint64_t program_fingerprint(const program *code) {
  uint64_t found = 0;
  IN_SCRATCH(scratch, found = fingerprint_in(scratch, code));
  return found;
}

static variant *read_variant(arena *own, const signature *ports, plugin_list plugins, section steps, section data) {
  archive_require(data.kind == SECTION_PLAN_DATA);
  variant *fresh = NEW(own, variant);
  *fresh = (variant){.references = 1,
                     .arena = own,
                     .steps = section_hold(own, steps),
                     .data = section_hold(own, data),
                     .pins = NEW_ARRAY(own, pin, ports->inputs.count),
                     .plan = NEW(own, plan)};
  fresh->plan->arena = fresh->plan->shared.arena = own;
  plan_archive reader = {.a = archive_reader(own, section_bytes(steps)),
                         .scratch = arena_create(own),
                         .ports = ports,
                         .plugins = plugins,
                         .plan = fresh->plan,
                         .data = section_bytes(data)};
  archive_plan(&reader, fresh->pins, &fresh->fingerprint);
  arena_destroy(reader.scratch);
  return fresh;
}

static variant *write_variant(arena *own, const signature *ports, plugin_list plugins, const pin *pins,
                              const plan *compiled) {
  arena *scratch = arena_create(own);
  plan_archive writer = {.a.arena = scratch,
                         .scratch = scratch,
                         .ports = ports,
                         .plugins = plugins,
                         .plan = (plan *)compiled,
                         .needed = find_needed(scratch, compiled)};
  archive_plan(&writer, (pin *)pins, &(uint64_t){program_fingerprint(compiled->program)});
  const section steps = section_create(own, SECTION_PLAN, writer.a.bytes);
  const section data = section_join(own, SECTION_PLAN_DATA, writer.pieces.items, writer.pieces.count);
  arena_destroy(scratch);
  return read_variant(own, ports, plugins, steps, data);
}

variant *archive_variant(const signature *ports, plugin_list plugins, const pin *pins, const plan *compiled) {
  variant *fresh = NULL;
  IN_NEW_ARENA(own, fresh = write_variant(own, ports, plugins, pins, compiled));
  return fresh;
}

variant *restore_variant(const signature *ports, plugin_list plugins, section steps, section data) {
  variant *fresh = NULL;
  IN_NEW_ARENA(own, fresh = read_variant(own, ports, plugins, steps, data));
  return fresh;
}
