// Reading dimensions: their values, their symbols and their text.
#include <inttypes.h>

#include "base/size.h"
#include "dim/dim.h"

int64_t dim_evaluate(dim a, const int64_t *symbols) {
  if (a->kind == DIM_CONSTANT) return a->value;
  if (a->kind == DIM_SYMBOL) return symbols[a->value];
  if (a->kind == DIM_SUM) {
    uint64_t sum = (uint64_t)a->value;
    for (int i = 0; i < a->term_count; i++)
      sum += (uint64_t)a->terms[i].coefficient * (uint64_t)dim_evaluate(a->terms[i].monomial, symbols);
    return (int64_t)sum;
  }
  const int64_t x = dim_evaluate(a->a, symbols), y = dim_evaluate(a->b, symbols);
  switch (a->kind) {
    case DIM_PRODUCT: return (int64_t)((uint64_t)x * (uint64_t)y);
    case DIM_DIV: return y == 0 ? 0 : y == -1 ? (int64_t)(0 - (uint64_t)x) : floor_div(x, y);
    case DIM_MIN: return MIN(x, y);
    case DIM_MAX: return MAX(x, y);
    case DIM_LESS: return x < y;
    case DIM_EQUAL: return x == y;
    default: return x == 1 ? y : x;
  }
}

void dim_mark_symbols(dim a, bool *used) {
  if (a->kind == DIM_SYMBOL) used[a->value] = true;
  for (int i = 0; i < a->term_count; i++) dim_mark_symbols(a->terms[i].monomial, used);
  if (!a->a) return;
  dim_mark_symbols(a->a, used);
  dim_mark_symbols(a->b, used);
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
