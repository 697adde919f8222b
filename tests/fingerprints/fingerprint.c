// fingerprint MODEL TARGET PRECISION: a line for each kernel that is proposed, with a hash of its source, its launches
// and its packed weights. Nothing is compiled, so it needs neither a GPU nor NVRTC.
#include <inttypes.h>
#include <stdio.h>

#include "base/hash.h"
#include "cuda/codegen/compiler.h"
#include "cuda/codegen/routine.h"
#include "cuda/cuda.h"
#include "engine/compile.h"

enum { DYNAMIC_SIZE = 4096 };

static const char *const routine_names[] = {
#define X(id, name) #name,
    ROUTINES(X)
#undef X
};

static uint64_t fingerprint(const site *site, kernel *proposed, translation_list *sources) {
  plan *plan = site->plan;
  if (proposed->scratch_bytes) {
    proposed->scratch = program_add_buffer(plan->program, BUFFER_LOCAL, proposed->scratch_bytes);
    kernel_use(plan, proposed, proposed->scratch);
  }
  write_kernel(plan->arena, plan, site->segment, proposed, sources);

  uint64_t hash = 0;
  EACH (code, proposed->images) hash = hash_kernel_source(plan->arena, hash, sources->items[code->id].source);
  EACH (field, proposed->dims) hash = hash_bytes(hash, &(int64_t){size_at(site, field)}, sizeof(int64_t));
  EACH (used, proposed->buffers)
    if (used->recipe)
      hash = hash_bytes(hash, recipe_elements(plan->arena, used->recipe, &(recipe_context){0}),
                        (size_t)size_at(site, used->bytes));
  return hash;
}

static void list_proposals(plan *plan) {
  const dim_table *dims = plan->program->dims;
  int64_t *symbols = NEW_ARRAY(plan->arena, int64_t, dims->symbols.count);
  EACH (symbol, dims->symbols) symbols[symbol->value] = MAX(symbol->low, MIN(DYNAMIC_SIZE, symbol->high));
  translation_list sources = {0};
  EACH (part, plan->program->segments)
    for (site site = {plan, part, 0, symbols, MOST_EFFORT}; site.stage < part->stages.count; site.stage++) {
      kernel_list proposals = {0};
      cuda_backend.propose(&site, &proposals);
      EACH (proposed, proposals)
        printf("%d.%d %016" PRIx64 " %s: %s\n", part->id, site.stage, fingerprint(&site, proposed, &sources),
               routine_names[proposed->routine], proposed->name);
    }
}

static void run(arena *scratch, const char *path, const char *target, const char *precision) {
  stoker_engine engine = {.source = model_adopt(scratch, model_read((file_origin){.path = path}, false))->source};
  settings *kept = &engine.source.settings;
  while (precision_name(kept->precision) && strcmp(precision_name(kept->precision), precision)) kept->precision++;
  plan plan = {.arena = scratch, .shared.arena = scratch};
  if (!precision_name(kept->precision) || !cuda_parse_target(target, &plan.target))
    fail(STOKER_INVALID_ARGUMENT, "Try sm_90 and fp16.", "there is no target %s or precision %s", target, precision);

  module *imported = import_source(scratch, &engine, NULL,
                                   import_signature(scratch, &engine.source, engine.plugins).needed, &plan.target);
  plan.precision = cuda_backend.resolve_precision(&plan.target, kept->precision);
  plan.program = optimise(imported, kept, &plan, &engine.reporter);
  list_proposals(&plan);
}

int main(int count, char **words) {
  if (count != 4) return fputs("usage: fingerprint MODEL TARGET PRECISION\n", stderr), 2;
  stoker_error *error;
  CATCH_IN_SCRATCH(error, scratch, run(scratch, words[1], words[2], words[3]));
  if (error) fprintf(stderr, "%s. %s\n", stoker_error_message(error), stoker_error_hint(error));
  return error != NULL;
}
