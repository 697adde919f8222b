// The algebra of dimensions. Every constructor returns the canonical form.
#include "dim/dim.h"

#include <stdlib.h>

#include "base/size.h"

static int64_t wrapping_add(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }
static int64_t wrapping_mul(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }

// ---- Bounds ----

typedef struct range {
  int64_t low, high;
} range;

static range range_of(dim a) { return (range){a->low, a->high}; }
static bool unbounded(int64_t bound) { return bound == INT64_MIN || bound == INT64_MAX; }

static int64_t bound_add(int64_t a, int64_t b, int64_t no_bound) {
  int64_t sum;
  return unbounded(a) || unbounded(b) || __builtin_add_overflow(a, b, &sum) ? no_bound : sum;
}

static int64_t bound_mul(int64_t a, int64_t b) {
  int64_t product;
  if (!a || !b) return 0;
  if (unbounded(a) || unbounded(b) || __builtin_mul_overflow(a, b, &product))
    return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
  return product;
}

static range range_mul(range a, range b) {
  const int64_t p = bound_mul(a.low, b.low), q = bound_mul(a.low, b.high);
  const int64_t r = bound_mul(a.high, b.low), s = bound_mul(a.high, b.high);
  return (range){MIN(MIN(p, q), MIN(r, s)), MAX(MAX(p, q), MAX(r, s))};
}

static range range_div(range a, range b) {
  if (b.low < 0) return (range){INT64_MIN, INT64_MAX};
  if (b.low != b.high || !b.low) return (range){MIN(a.low, 0), MAX(a.high, 0)};
  return (range){unbounded(a.low) ? a.low : floor_div(a.low, b.low),
                 unbounded(a.high) ? a.high : floor_div(a.high, b.low)};
}

static range infer_range(dim node) {
  const dim a = node->a, b = node->b;
  range sum = {node->value, node->value};
  switch (node->kind) {
    case DIM_SYMBOL: return range_of(node);
    case DIM_PRODUCT: return range_mul(range_of(a), range_of(b));
    case DIM_DIV: return range_div(range_of(a), range_of(b));
    case DIM_MIN: return (range){MIN(a->low, b->low), MIN(a->high, b->high)};
    case DIM_MAX: return (range){MAX(a->low, b->low), MAX(a->high, b->high)};
    case DIM_LESS:
    case DIM_EQUAL: return (range){0, 1};
    case DIM_BROADCAST: return (range){MIN(a->low, b->low), MAX(a->high, b->high)};
    default:
      for (int i = 0; i < node->term_count; i++) {
        const dim_term term = node->terms[i];
        const range part = range_mul((range){term.coefficient, term.coefficient}, range_of(term.monomial));
        sum = (range){bound_add(sum.low, part.low, INT64_MIN), bound_add(sum.high, part.high, INT64_MAX)};
      }
      return sum;
  }
}

// ---- Interning ----

// A polynomial being worked on. The constant is the term with no monomial.
enum { MOST_TERMS = 128, MOST_FACTORS = 32 };
typedef struct polynomial {
  int count;
  bool overflowed;  // some terms found no room
  dim_term terms[MOST_TERMS];
} polynomial;

static _Noreturn void fail_too_complex(void) {
  fail(STOKER_UNSUPPORTED, "Give the inputs fixed shapes, with --shape or the `shapes` option.",
       "a dimension's formula has more than %d factors", MOST_FACTORS);
}

static void add_operand(struct dim_node *to, dim operand) {
  to->extent = MIN(to->extent + operand->extent, INT16_MAX);
  to->symbol_limit = MAX(to->symbol_limit, operand->symbol_limit);
}

static dim intern(dim_table *table, struct dim_node node) {
  const range bounds = infer_range(&node);
  if (bounds.low == bounds.high && !unbounded(bounds.low) && node.kind != DIM_CONSTANT && node.kind != DIM_SYMBOL)
    return dim_constant(table, bounds.low);

  int64_t key[4 + 2 * MOST_TERMS];
  size_t length = 0;
  key[length++] = node.kind;
  key[length++] = node.value;
  if (node.a) {
    key[length++] = node.a->id;
    key[length++] = node.b->id;
  }
  for (int i = 0; i < node.term_count; i++) {
    key[length++] = node.terms[i].coefficient;
    key[length++] = node.terms[i].monomial->id;
  }
  void **known = table_at(&table->interned, key, length * sizeof *key);
  const dim found = *known;
  if (found && found->id < table->nodes.count && table->nodes.items[found->id] == found) return found;

  node.table = table;
  node.id = table->nodes.count;
  node.low = bounds.low;
  node.high = bounds.high;
  node.extent = 1;
  if (node.kind == DIM_SYMBOL) node.symbol_limit = (int)node.value + 1;
  if (node.a) add_operand(&node, node.a), add_operand(&node, node.b);
  for (int i = 0; i < node.term_count; i++) add_operand(&node, node.terms[i].monomial);
  if (node.terms) node.terms = arena_copy(table->arena, node.terms, (size_t)node.term_count * sizeof *node.terms);
  struct dim_node *fresh = arena_copy(table->arena, &node, sizeof node);
  PUSH(table->arena, table->nodes, fresh);
  return *known = fresh;
}

static dim intern_pair(dim_kind kind, dim a, dim b) {
  return intern(a->table, (struct dim_node){.kind = kind, .a = a, .b = b});
}

static dim intern_commutative(dim_kind kind, dim a, dim b) {
  return a->id < b->id ? intern_pair(kind, a, b) : intern_pair(kind, b, a);
}

dim_table *dim_table_create(arena *arena) {
  dim_table *table = NEW(arena, dim_table);
  table->arena = table->interned.arena = arena;
  return table;
}

void dim_table_rewind(dim_table *table, int count) { table->nodes.count = count; }

dim dim_constant(dim_table *table, int64_t value) {
  return intern(table, (struct dim_node){.kind = DIM_CONSTANT, .value = value});
}

dim dim_symbol(dim_table *table, const char *name, int64_t low, int64_t high) {
  const dim symbol = intern(table, (struct dim_node){.kind = DIM_SYMBOL,
                                                     .value = table->symbols.count,
                                                     .low = low,
                                                     .high = high,
                                                     .name = arena_string(table->arena, name, strlen(name))});
  PUSH(table->arena, table->symbols, symbol);
  return symbol;
}

static void raise_low(dim a, int64_t least) {
  if (least <= a->low || least > a->high || least > DIM_LARGEST_SIZE || least < -DIM_LARGEST_SIZE) return;
  ((struct dim_node *)a)->low = least;
  if (a->kind == DIM_MIN) raise_low(a->a, least), raise_low(a->b, least);
  if (a->kind == DIM_DIV && dim_is_constant(a->b)) raise_low(a->a, bound_mul(least, a->b->value));
  if (a->kind == DIM_SUM && a->term_count == 1 && a->terms->coefficient > 0 && llabs(a->value / 2) < DIM_LARGEST_SIZE)
    raise_low(a->terms->monomial, -floor_div(a->value - least, a->terms->coefficient));
}

void dim_assume_at_least(dim a, int64_t least) {
  raise_low(a, least);
  EACH (node, a->table->nodes) {
    const range bounds = infer_range(node);
    ((struct dim_node *)node)->low = MAX(node->low, bounds.low);
    ((struct dim_node *)node)->high = MIN(node->high, bounds.high);
  }
}

// ---- Monomials: NULL stands for 1 ----

static int list_factors(dim monomial, dim *factors, int count) {
  for (; monomial; monomial = monomial->kind == DIM_PRODUCT ? monomial->a : NULL) {
    if (count == MOST_FACTORS) fail_too_complex();
    factors[count++] = monomial->kind == DIM_PRODUCT ? monomial->b : monomial;
  }
  return count;
}

static int compare_factors(const void *a, const void *b) { return (*(const dim *)a)->id - (*(const dim *)b)->id; }

static dim multiply_factors(dim *factors, int count) {
  qsort(factors, (size_t)count, sizeof(dim), compare_factors);
  dim product = NULL;
  for (int i = 0; i < count; i++) product = product ? intern_pair(DIM_PRODUCT, product, factors[i]) : factors[i];
  return product;
}

static dim monomial_mul(dim a, dim b) {
  dim factors[MOST_FACTORS];
  return multiply_factors(factors, list_factors(b, factors, list_factors(a, factors, 0)));
}

static bool divide_term(dim_term a, dim_term b, dim_term *quotient) {
  if (a.coefficient == INT64_MIN || a.coefficient % b.coefficient) return false;
  dim left[MOST_FACTORS], taken[MOST_FACTORS];
  int count = list_factors(a.monomial, left, 0);
  for (int i = list_factors(b.monomial, taken, 0) - 1; i >= 0; i--) {
    int position = 0;
    while (position < count && left[position] != taken[i]) position++;
    if (position == count) return false;
    left[position] = left[--count];
  }
  *quotient = (dim_term){a.coefficient / b.coefficient, multiply_factors(left, count)};
  return true;
}

// Graded order, which long division needs.
static bool outranks(dim a, dim b) {
  dim of_a[MOST_FACTORS], of_b[MOST_FACTORS];
  const int degree = list_factors(a, of_a, 0), other = list_factors(b, of_b, 0);
  if (degree != other) return degree > other;
  for (int i = 0; i < degree; i++)
    if (of_a[i] != of_b[i]) return of_a[i]->id > of_b[i]->id;
  return false;
}

// ---- Polynomials ----

static void add_term(polynomial *sum, int64_t coefficient, dim monomial) {
  int position = 0;
  while (position < sum->count && sum->terms[position].monomial != monomial) position++;
  sum->overflowed |= position == MOST_TERMS;
  if (position == MOST_TERMS) return;
  if (position == sum->count) sum->terms[sum->count++] = (dim_term){0, monomial};
  sum->terms[position].coefficient = wrapping_add(sum->terms[position].coefficient, coefficient);
  if (!sum->terms[position].coefficient) sum->terms[position] = sum->terms[--sum->count];
}

// sum += a * by
static void add_product(polynomial *sum, dim a, dim_term by) {
  if (a->kind != DIM_CONSTANT && a->kind != DIM_SUM) {
    add_term(sum, by.coefficient, monomial_mul(a, by.monomial));
    return;
  }
  add_term(sum, wrapping_mul(a->value, by.coefficient), by.monomial);
  for (int i = 0; i < a->term_count; i++)
    add_term(sum, wrapping_mul(a->terms[i].coefficient, by.coefficient),
             monomial_mul(a->terms[i].monomial, by.monomial));
}

static void expand(dim a, polynomial *out) {
  out->count = out->overflowed = 0;
  add_product(out, a, (dim_term){1, NULL});
}

static int compare_terms(const void *a, const void *b) {
  return ((const dim_term *)a)->monomial->id - ((const dim_term *)b)->monomial->id;
}

static dim collapse(dim_table *table, polynomial *sum) {
  int64_t constant = 0;
  for (int i = sum->count - 1; i >= 0; i--)
    if (!sum->terms[i].monomial) {
      constant = sum->terms[i].coefficient;
      sum->terms[i] = sum->terms[--sum->count];
    }
  if (!sum->count) return dim_constant(table, constant);
  if (sum->count == 1 && sum->terms[0].coefficient == 1 && !constant) return sum->terms[0].monomial;
  qsort(sum->terms, (size_t)sum->count, sizeof *sum->terms, compare_terms);
  return intern(table,
                (struct dim_node){.kind = DIM_SUM, .value = constant, .terms = sum->terms, .term_count = sum->count});
}

// Makes one atom, with the same value, of whichever has more terms.
static void seal_longer(dim *a, dim *b) {
  dim *longer = (*a)->term_count >= (*b)->term_count ? a : b;
  *longer = intern_pair(DIM_MAX, *longer, dim_constant((*a)->table, INT64_MIN));
}

static dim add_multiple(dim a, dim b, int64_t times) {
  polynomial sum;
  for (;; seal_longer(&a, &b)) {
    expand(a, &sum);
    add_product(&sum, b, (dim_term){times, NULL});
    if (!sum.overflowed) break;
  }
  return collapse(a->table, &sum);
}

dim dim_add(dim a, dim b) { return add_multiple(a, b, 1); }
dim dim_sub(dim a, dim b) { return add_multiple(a, b, -1); }

dim dim_mul(dim a, dim b) {
  polynomial terms, product;
  for (;; seal_longer(&a, &b)) {
    expand(b, &terms);
    product.count = product.overflowed = 0;
    for (int i = 0; i < terms.count; i++) add_product(&product, a, terms.terms[i]);
    if (!product.overflowed) break;
  }
  return collapse(a->table, &product);
}

// ---- Division ----

static dim_term leading_term(const polynomial *sum) {
  dim_term leader = sum->terms[0];
  for (int i = 1; i < sum->count; i++)
    if (outranks(sum->terms[i].monomial, leader.monomial)) leader = sum->terms[i];
  return leader;
}

static dim divide_exactly(dim a, dim b) {
  polynomial rest, quotient;
  expand(b, &rest);
  const dim_term divisor = leading_term(&rest);
  expand(a, &rest);
  quotient.count = quotient.overflowed = 0;
  while (rest.count) {
    dim_term part;
    if (!divide_term(leading_term(&rest), divisor, &part)) return NULL;
    add_term(&quotient, part.coefficient, part.monomial);
    add_product(&rest, b, (dim_term){-part.coefficient, part.monomial});
    if (rest.overflowed || quotient.overflowed) return NULL;
  }
  return collapse(a->table, &quotient);
}

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : llabs(a); }

// (divisor * whole + rest) / divisor is whole + rest / divisor, and a factor common to that fraction cancels.
static dim divide_by_constant(dim a, int64_t divisor) {
  polynomial rest, whole;
  expand(a, &rest);
  whole.count = whole.overflowed = 0;
  int64_t common = divisor;
  for (int i = rest.count - 1; i >= 0; i--) {
    const dim_term term = rest.terms[i];
    if (term.monomial && term.coefficient % divisor) {
      common = gcd(common, term.coefficient % divisor);
      continue;
    }
    const int64_t quotient = floor_div(term.coefficient, divisor);
    add_term(&whole, quotient, term.monomial);
    add_term(&rest, wrapping_mul(quotient, -divisor), term.monomial);
  }
  for (int i = 0; i < rest.count; i++) rest.terms[i].coefficient /= common;
  divisor /= common;

  dim numerator = collapse(a->table, &rest);
  // (x / c + k) / d is (x + k * c) / (c * d), which keeps chains of strided layers flat.
  const int64_t offset = numerator->kind == DIM_SUM ? numerator->value : 0;
  const dim inner = dim_plus(numerator, -offset);
  const bool nested = inner->kind == DIM_DIV && dim_is_constant(inner->b) && inner->b->value < INT32_MAX / divisor;
  const dim fraction = nested ? dim_over(dim_plus(inner->a, offset * inner->b->value), divisor * inner->b->value)
                              : intern_pair(DIM_DIV, numerator, dim_constant(a->table, divisor));
  return dim_add(collapse(a->table, &whole), fraction);
}

dim dim_div(dim a, dim b) {
  if (dim_is(b, 0)) return b;
  if (dim_is_constant(b) && b->value != INT64_MIN)
    return b->value > 0 ? divide_by_constant(a, b->value) : divide_by_constant(dim_times(a, -1), -b->value);
  const dim exact = divide_exactly(a, b);
  return exact ? exact : intern_pair(DIM_DIV, a, b);
}

// ---- Order ----

// Each step may try several ways, so the search is kept shallow.
static bool prove_at_most(dim a, dim b, int steps) {
  if (a == b || a->high <= b->low) return true;
  if (a->low > b->high || !steps--) return false;
  if (a->kind == DIM_MIN && (prove_at_most(a->a, b, steps) || prove_at_most(a->b, b, steps))) return true;
  if (b->kind == DIM_MAX && (prove_at_most(a, b->a, steps) || prove_at_most(a, b->b, steps))) return true;
  if (a->kind == DIM_MAX && prove_at_most(a->a, b, steps) && prove_at_most(a->b, b, steps)) return true;
  if (b->kind == DIM_MIN && prove_at_most(a, b->a, steps) && prove_at_most(a, b->b, steps)) return true;
  if (a->kind == DIM_DIV && a->a->low >= 0 && a->b->low >= 0 && prove_at_most(a->a, b, steps)) return true;
  return !dim_is_constant(a) && !dim_is_constant(b) && dim_sub(b, a)->low >= 0;
}

bool dim_at_most(dim a, dim b) { return prove_at_most(a, b, 5); }

bool dim_is_multiple(dim a, int64_t sizes) {
  if (a->kind != DIM_CONSTANT && a->kind != DIM_SUM) return sizes == 1;
  for (int i = 0; i < a->term_count; i++)
    if (a->terms[i].coefficient % sizes) return false;
  return a->value % sizes == 0;
}

dim dim_min(dim a, dim b) { return dim_at_most(a, b) ? a : dim_at_most(b, a) ? b : intern_commutative(DIM_MIN, a, b); }
dim dim_max(dim a, dim b) { return dim_at_most(a, b) ? b : dim_at_most(b, a) ? a : intern_commutative(DIM_MAX, a, b); }

// Whether `a` must be the result of broadcasting it with `b`.
static bool absorbs(dim a, dim b) {
  if (a == b || dim_is(b, 1) || a->low > 1 || dim_is(a, 0)) return true;
  if (a->kind == DIM_BROADCAST && (absorbs(a->a, b) || absorbs(a->b, b))) return true;
  // A table cut to the length at hand, as position embeddings are: min(512, n) with n.
  return b->kind == DIM_MIN && ((b->a == a && b->b->low >= 1) || (b->b == a && b->a->low >= 1));
}

dim dim_broadcast(dim a, dim b) {
  if (dim_is_constant(b) && b->value != 1) return b;
  return absorbs(a, b) ? a : absorbs(b, a) ? b : intern_commutative(DIM_BROADCAST, a, b);
}

static bool provably_less(dim a, dim b) {
  if (a->high < b->low) return true;
  // The difference of two unbounded numbers may wrap.
  if (unbounded(a->low) || unbounded(b->high) || dim_is_constant(a) || dim_is_constant(b)) return false;
  return dim_sub(b, a)->low > 0;
}

dim dim_less(dim a, dim b) {
  if (provably_less(a, b)) return dim_constant(a->table, 1);
  return dim_at_most(b, a) ? dim_constant(a->table, 0) : intern_pair(DIM_LESS, a, b);
}

dim dim_equal(dim a, dim b) {
  if (a == b || provably_less(a, b) || provably_less(b, a)) return dim_constant(a->table, a == b);
  if (a->low >= 0 && a->high <= 1 && dim_is_constant(b)) return b->value ? a : dim_plus(dim_times(a, -1), 1);
  return intern_commutative(DIM_EQUAL, a, b);
}

dim dim_select(dim condition, dim then, dim otherwise) {
  if (dim_is_constant(condition)) return condition->value ? then : otherwise;
  // The max changes no value, but keeps a choice between two sizes provably a size.
  const dim blend = dim_add(otherwise, dim_mul(condition, dim_sub(then, otherwise)));
  const int64_t low = MIN(then->low, otherwise->low);
  return unbounded(low) ? blend : dim_max(blend, dim_constant(blend->table, low));
}
