#include "plan/size_checks.h"

#include <inttypes.h>

#include "base/size.h"

enum { MOST_NAMED = 4, NEARBY = 1024, SAMPLES = 64 };

// One size is varied, and the others stay as the run has them.
typedef struct probe {
  const segment *part;
  int64_t *symbols;
  dim varied;
} probe;

static bool fits(const probe *p, int64_t size) {
  p->symbols[p->varied->value] = size;
  bool passes = size >= MAX(p->varied->low, 1);
  EACH (required, p->part->checks) passes = passes && check_passes(&required, p->symbols);
  return passes;
}

// Whether the sizes at both ends of a range all give `wanted`.
static bool all_give(const probe *p, int64_t first, int64_t last, bool wanted) {
  for (int64_t i = 0; i < SAMPLES && i <= last - first; i++)
    if (fits(p, first + i) != wanted || fits(p, last - i) != wanted) return false;
  return true;
}

// The size up to which the model runs, or 0 if it is not limited in that way. A size of 1 broadcasts, so says nothing.
static int64_t upper_limit(const probe *p, int64_t given) {
  const int64_t least = MAX(p->varied->low, 1);
  int64_t good = least, bad = given;
  while (bad - good > 1) {
    const int64_t middle = good + (bad - good) / 2;
    *(fits(p, middle) ? &good : &bad) = middle;
  }
  return good > least + 1 && all_give(p, least, good, true) && all_give(p, bad, given + SAMPLES, false) ? good : 0;
}

static int64_t nearest_fit(const probe *p, int64_t given, int step) {
  for (int64_t size = given + step; size > 1 && size - given <= NEARBY && given - size <= NEARBY; size += step)
    if (fits(p, size)) return size;
  return 0;
}

static void describe_size(text *out, const probe *p) {
  const int64_t given = p->symbols[p->varied->value], limit = upper_limit(p, given);
  const int64_t below = limit ? 0 : nearest_fit(p, given, -1), above = limit ? 0 : nearest_fit(p, given, 1);
  p->symbols[p->varied->value] = given;
  text_add(out, "%s is %" PRId64, p->varied->source, given);
  if (limit) text_add(out, ", but the model takes at most %" PRId64, limit);
  if (below && above) text_add(out, ", where %" PRId64 " or %" PRId64 " would fit", below, above);
  if (!below != !above) text_add(out, ", where %" PRId64 " would fit", below + above);
  text_add(out, "; ");
}

static void refuse(arena *scratch, const segment *part, const check *failed, const int64_t *symbols) {
  const dim_table *dims = failed->found->table;
  bool *used = NEW_ARRAY(scratch, bool, dims->symbols.count);
  dim_mark_symbols(failed->found, used);
  dim_mark_symbols(failed->expected, used);
  probe p = {part, arena_copy(scratch, symbols, (size_t)dims->symbols.count * sizeof *symbols), NULL};
  text inputs = {.arena = scratch};
  int named = 0;
  EACH (symbol, dims->symbols) {
    p.varied = symbol;
    if (used[symbol->value] && symbol->source && named++ < MOST_NAMED) describe_size(&inputs, &p);
  }
  fail(STOKER_INVALID_ARGUMENT, "The inputs' shapes do not fit the model or each other: cut, pad or resize them.",
       "%snode '%s' (%s): %s is %" PRId64 ", but must be %" PRId64, text_get(&inputs), failed->origin->name,
       failed->origin->op_type, failed->subject, dim_evaluate(failed->found, symbols),
       dim_evaluate(failed->expected, symbols));
}

void fail_check(const segment *part, const check *failed, const int64_t *symbols) {
  stoker_error *error;
  CATCH_IN_SCRATCH(error, scratch, refuse(scratch, part, failed, symbols));
  fail_with(error);
}

void fail_stray_index(const program *code, const int64_t *symbols, stoker_error *stray) {
  EACH (part, code->segments)
    EACH (advice, part->checks) {
      if (!advice.advisory || check_passes(&advice, symbols)) continue;
      stoker_error *error;
      CATCH(error, fail_check(part, &advice, symbols));
      error = error_within(error, "%s", stoker_error_message(stray));
      stoker_error_release(stray);
      fail_with(error);
    }
  fail_with(stray);
}
