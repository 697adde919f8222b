// Reading dimensions: their values, their symbols and their text.
#include <inttypes.h>

#include "base/size.h"
#include "dim/dim.h"

// Expressions share their parts, and a chain of layers can double the written length at each link. So a walk
// remembers the large parts that it has met.
enum { SMALL_EXTENT = 32, LONGEST_PRINTED = 100 };

int64_t dim_apply(dim_kind kind, int64_t x, int64_t y) {
  switch (kind) {
    case DIM_SUM: return (int64_t)((uint64_t)x + (uint64_t)y);
    case DIM_PRODUCT: return (int64_t)((uint64_t)x * (uint64_t)y);
    case DIM_DIV: return y == 0 ? 0 : y == -1 ? (int64_t)(0 - (uint64_t)x) : floor_div(x, y);
    case DIM_MIN: return MIN(x, y);
    case DIM_MAX: return MAX(x, y);
    case DIM_LESS: return x < y;
    case DIM_EQUAL: return x == y;
    default: return x == 1 ? y : x;
  }
}

static int64_t evaluate(dim a, const int64_t *symbols, dim_memo *known) {
  if (a->kind == DIM_CONSTANT) return a->value;
  if (a->kind == DIM_SYMBOL) return symbols[a->value];
  const int place = a->id % DIMS_REMEMBERED;
  if (known && known->met[place] == a) return known->values[place];

  uint64_t result = (uint64_t)a->value;
  for (int i = 0; i < a->term_count; i++)
    result += (uint64_t)a->terms[i].coefficient * (uint64_t)evaluate(a->terms[i].monomial, symbols, known);
  if (a->a) result = (uint64_t)dim_apply(a->kind, evaluate(a->a, symbols, known), evaluate(a->b, symbols, known));
  if (known) {
    known->met[place] = a;
    known->values[place] = (int64_t)result;
  }
  return (int64_t)result;
}

int64_t dim_evaluate(dim a, const int64_t *symbols) {
  if (a->extent <= SMALL_EXTENT) return evaluate(a, symbols, NULL);
  return evaluate(a, symbols, &(dim_memo){0});
}

int64_t dim_recall(dim a, const int64_t *symbols, dim_memo *known) { return evaluate(a, symbols, known); }

static void mark_symbols(dim a, bool *used, dim *met) {
  if (met && met[a->id % DIMS_REMEMBERED] == a) return;
  if (a->kind == DIM_SYMBOL) used[a->value] = true;
  for (int i = 0; i < a->term_count; i++) mark_symbols(a->terms[i].monomial, used, met);
  if (a->a) mark_symbols(a->a, used, met), mark_symbols(a->b, used, met);
  if (met) met[a->id % DIMS_REMEMBERED] = a;
}

void dim_mark_symbols(dim a, bool *used) {
  mark_symbols(a, used, a->extent <= SMALL_EXTENT ? NULL : (dim[DIMS_REMEMBERED]){0});
}

static void print_factor(text *out, dim a) {
  const bool bare = a->kind != DIM_SUM && a->kind != DIM_DIV;
  if (!bare) text_add(out, "(");
  dim_print(out, a);
  if (!bare) text_add(out, ")");
}

static void print_sum(text *out, dim a) {
  for (int i = 0; i < a->term_count; i++) {
    const int64_t coefficient = a->terms[i].coefficient;
    if (i && coefficient > 0) text_add(out, "+");
    if (coefficient == -1) text_add(out, "-");
    if (coefficient != 1 && coefficient != -1) text_add(out, "%" PRId64 "*", coefficient);
    print_factor(out, a->terms[i].monomial);
  }
  if (a->value) text_add(out, "%+" PRId64, a->value);
}

void dim_print(text *out, dim a) {
  static const char *const functions[] = {"min", "max", "less", "equal", "broadcast"};
  if (a->extent > LONGEST_PRINTED) {
    text_add(out, "formula%d", a->id);
    return;
  }
  switch (a->kind) {
    case DIM_CONSTANT: text_add(out, "%" PRId64, a->value); break;
    case DIM_SYMBOL: text_add(out, "%s", a->name); break;
    case DIM_SUM: print_sum(out, a); break;
    case DIM_PRODUCT:
    case DIM_DIV:
      print_factor(out, a->a);
      text_add(out, a->kind == DIM_DIV ? "/" : "*");
      print_factor(out, a->b);
      break;
    default:
      text_add(out, "%s(", functions[a->kind - DIM_MIN]);
      dim_print(out, a->a);
      text_add(out, ",");
      dim_print(out, a->b);
      text_add(out, ")");
  }
}

const char *dim_format(dim a) {
  text out = {.arena = a->table->arena};
  dim_print(&out, a);
  return text_get(&out);
}
