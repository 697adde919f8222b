#include "dim/guard.h"

static void emit(arena *arena, guard *to, dim_kind kind, int64_t value) { PUSH(arena, *to, (guard_step){kind, value}); }

static void emit_dim(arena *arena, guard *to, dim a, const int64_t *places) {
  if (a->a) {
    emit_dim(arena, to, a->a, places);
    emit_dim(arena, to, a->b, places);
  }
  emit(arena, to, a->kind == DIM_SUM ? DIM_CONSTANT : a->kind, a->kind == DIM_SYMBOL ? places[a->value] : a->value);
  for (int i = 0; i < a->term_count; i++) {
    emit_dim(arena, to, a->terms[i].monomial, places);
    emit(arena, to, DIM_CONSTANT, a->terms[i].coefficient);
    emit(arena, to, DIM_PRODUCT, 0);
    emit(arena, to, DIM_SUM, 0);
  }
}

void guard_require(arena *arena, guard *to, dim condition, const int64_t *places) {
  const bool first = !to->count;
  emit_dim(arena, to, condition, places);
  if (!first) emit(arena, to, DIM_MIN, 0);
}

void guard_compare(arena *arena, guard *to, int64_t place, int64_t other, bool equal) {
  guard_step steps[] = {
      {DIM_SYMBOL, place}, {DIM_SYMBOL, other}, {DIM_EQUAL, 0}, {DIM_CONSTANT, equal}, {DIM_EQUAL, 0}};
  guard_join(arena, to, (guard){.items = steps, .count = COUNT_OF(steps)});
}

void guard_size(arena *arena, guard *to, int64_t place, int64_t size) {
  guard_step steps[] = {{DIM_SYMBOL, place}, {DIM_CONSTANT, size}, {DIM_EQUAL, 0}};
  guard_join(arena, to, (guard){.items = steps, .count = COUNT_OF(steps)});
}

void guard_join(arena *arena, guard *to, guard other) {
  const bool both = to->count && other.count;
  EACH (step, other) PUSH(arena, *to, step);
  if (both) emit(arena, to, DIM_MIN, 0);
}

bool guard_holds(guard code, int64_t (*size_at)(const void *user, int64_t place), const void *user) {
  int64_t stack[LONGEST_CONDITION + 4];
  int depth = 0;
  EACH (step, code) {
    const bool pushes = step.kind == DIM_CONSTANT || step.kind == DIM_SYMBOL;
    if (pushes ? depth == COUNT_OF(stack) : depth < 2) return false;
    if (pushes) {
      stack[depth++] = step.kind == DIM_SYMBOL ? size_at(user, step.value) : step.value;
    } else {
      depth--;
      stack[depth - 1] = dim_apply((dim_kind)step.kind, stack[depth - 1], stack[depth]);
    }
  }
  return !depth || stack[0] == 1;
}
