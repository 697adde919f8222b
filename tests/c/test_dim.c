// The simplifier against plain arithmetic, on random expressions.
#include <inttypes.h>

#include "base/size.h"
#include "dim/guard.h"
#include "harness.h"

enum { SYMBOLS = 4, POINTS = 24, EXPRESSIONS = 6000 };
static const int64_t lows[SYMBOLS] = {0, 0, 1, -6};

// An expression, and what it must come to at each point. A point drops out where an operation's contract is broken.
typedef struct sample {
  dim formula;
  int64_t values[POINTS];
  bool undefined[POINTS];
} sample;

typedef struct generator {
  uint64_t state;
  dim_table *table;
  int64_t points[POINTS][SYMBOLS];
} generator;

static sample leaf(generator *from, bool constant) {
  const int64_t number = draw(&from->state, 12) - 3, symbol = draw(&from->state, SYMBOLS);
  sample made = {.formula = constant ? dim_constant(from->table, number) : from->table->symbols.items[symbol]};
  for (int p = 0; p < POINTS; p++) made.values[p] = constant ? number : from->points[p][symbol];
  return made;
}

enum { ADD, SUB, MUL, DIV, MOD, LEAST, MOST, BROADCAST, LESS, EQUAL, SELECT, OPERATIONS };

static int64_t plainly(int operation, int64_t x, int64_t y, bool *undefined) {
  *undefined |= (operation == DIV || operation == MOD) && y == 0;
  *undefined |= operation == BROADCAST && (x < 0 || y < 0 || (x != y && x != 1 && y != 1));
  if (*undefined) return 0;
  const int64_t quotient = y ? floor_div(x, y) : 0;
  const int64_t results[] = {x + y,     x - y,          x * y, quotient, x - quotient * y, MIN(x, y),
                             MAX(x, y), x == 1 ? y : x, x < y, x == y,   x < y ? 2 * x : y};
  return results[operation];
}

static dim select_by_order(dim x, dim y) { return dim_select(dim_less(x, y), dim_times(x, 2), y); }

static void check_sample(const generator *from, const sample *made, const sample *a, const sample *b, int operation) {
  const bool ordered = dim_at_most(a->formula, b->formula), even = dim_is_multiple(made->formula, 2);
  for (int p = 0; p < POINTS; p++) {
    if (made->undefined[p]) continue;
    const int64_t expected = made->values[p], found = dim_evaluate(made->formula, from->points[p]);
    if (found == expected && made->formula->low <= found && found <= made->formula->high &&
        (!ordered || a->values[p] <= b->values[p]) && (!even || found % 2 == 0))
      continue;
    fail_msg("operation %d on %s = %" PRId64 " and %s = %" PRId64 " gives %s = %" PRId64 " in %" PRId64 "..%" PRId64
             ", expected %" PRId64,
             operation, dim_format(a->formula), a->values[p], dim_format(b->formula), b->values[p],
             dim_format(made->formula), found, made->formula->low, made->formula->high, expected);
  }
}

static int64_t symbol_at(const void *point, int64_t place) { return ((const int64_t *)point)[place]; }

static void check_guard(const generator *from, dim condition) {
  if (condition->extent > LONGEST_CONDITION) return;
  guard code = {0};
  guard_require(from->table->arena, &code, condition, (int64_t[]){0, 1, 2, 3});
  guard_compare(from->table->arena, &code, 0, 1, false);
  for (int p = 0; p < POINTS; p++) {
    const int64_t *point = from->points[p];
    assert_int_equal(guard_holds(code, symbol_at, point), dim_evaluate(condition, point) == 1 && point[0] != point[1]);
  }
}

static sample grow(generator *from, int depth) {
  static dim (*const builders[])(dim, dim) = {dim_add, dim_sub,       dim_mul,  dim_div,   dim_mod,        dim_min,
                                              dim_max, dim_broadcast, dim_less, dim_equal, select_by_order};
  if (!depth) return leaf(from, draw(&from->state, 3) == 0);
  const sample a = grow(from, depth - 1);
  const sample b = draw(&from->state, 2) ? leaf(from, true) : grow(from, (int)draw(&from->state, MIN(depth, 2)));
  const bool swap = draw(&from->state, 4) == 0;
  const sample *x = swap ? &b : &a, *y = swap ? &a : &b;
  const int operation = (int)draw(&from->state, OPERATIONS);
  sample made = {.formula = builders[operation](x->formula, y->formula)};
  for (int p = 0; p < POINTS; p++) {
    made.undefined[p] = x->undefined[p] || y->undefined[p];
    made.values[p] = plainly(operation, x->values[p], y->values[p], &made.undefined[p]);
  }
  check_sample(from, &made, x, y, operation);
  if (operation == LESS || operation == EQUAL) check_guard(from, made.formula);
  return made;
}

TEST(random_expressions_keep_their_values_and_bounds) {
  generator from = {.state = 1};
  for (int i = 0; i < EXPRESSIONS; i++) {
    struct arena *scratch = arena_create(arena);
    from.table = dim_table_create(scratch);
    for (int s = 0; s < SYMBOLS; s++) {
      dim_symbol(from.table, format(scratch, "%c", 'a' + s), lows[s], s == 1 ? DIM_LARGEST_SIZE : 12);
      for (int p = 0; p < POINTS; p++) from.points[p][s] = lows[s] + draw(&from.state, p % 2 ? 3 : 13 - lows[s]);
    }
    grow(&from, 1 + i % 4);
    arena_destroy(scratch);
  }
}

TEST(common_identities_are_proved) {
  dim_table *table = dim_table_create(arena);
  const dim n = dim_symbol(table, "n", 0, DIM_LARGEST_SIZE), m = dim_symbol(table, "m", 0, DIM_LARGEST_SIZE);
  assert_ptr_equal(dim_div(dim_times(dim_mul(n, m), 768), dim_times(n, 64)), dim_times(m, 12));
  assert_ptr_equal(dim_ceil_over(dim_ceil_over(n, 2), 2), dim_ceil_over(n, 4));
  assert_ptr_equal(dim_sub(dim_add(n, m), n), m);
  assert_ptr_equal(dim_min(dim_add(n, m), n), n);
  assert_ptr_equal(dim_broadcast(dim_min(n, dim_constant(table, 512)), n), n);
  assert_true(dim_is(dim_equal(n, dim_constant(table, -1)), 0));
  assert_true(dim_is(dim_mod(dim_times(n, 6), dim_constant(table, 3)), 0));
  assert_string_equal(dim_format(dim_plus(dim_times(dim_over(n, 2), 3), -1)), "3*(n/2)-1");
}

// Exporters write these for "to the end" and "from the start".
TEST(the_extremes_of_int64_clamp_correctly) {
  dim_table *table = dim_table_create(arena);
  const dim n = dim_symbol(table, "n", 0, DIM_LARGEST_SIZE), any = dim_symbol(table, "any", INT64_MIN, INT64_MAX);
  const dim most = dim_constant(table, INT64_MAX), least = dim_constant(table, INT64_MIN);
  assert_ptr_equal(dim_min(most, n), n);
  assert_ptr_equal(dim_max(least, n), n);
  const int64_t extremes[] = {INT64_MIN, INT64_MIN + 1, -1, 0, 5, INT64_MAX};
  for (int i = 0; i < COUNT_OF(extremes); i++) {
    const int64_t point[] = {5, extremes[i]};
    assert_int_equal(dim_evaluate(dim_less(any, dim_constant(table, 0)), point), extremes[i] < 0);
    assert_int_equal(dim_evaluate(dim_less(any, n), point), extremes[i] < 5);
    assert_int_equal(dim_evaluate(dim_less(n, any), point), 5 < extremes[i]);
    assert_int_equal(dim_evaluate(dim_equal(any, n), point), extremes[i] == 5);
    assert_int_equal(dim_evaluate(dim_equal(any, least), point), extremes[i] == INT64_MIN);
  }
}

TEST(a_formula_that_doubles_at_each_link_stays_cheap) {
  dim_table *table = dim_table_create(arena);
  const dim n = dim_symbol(table, "n", 0, DIM_LARGEST_SIZE), m = dim_symbol(table, "m", 0, DIM_LARGEST_SIZE);
  dim size = n;
  int64_t expected = 1000;
  for (int link = 0; link < 200; link++) {
    size = dim_max(dim_min(dim_plus(size, -1), dim_add(dim_over(size, 2), m)), dim_over(size, 3));
    expected = MAX(MIN(expected - 1, expected / 2 + 400), expected / 3);
  }
  assert_int_equal(dim_evaluate(size, (int64_t[]){1000, 400}), expected);
  bool used[2] = {0};
  dim_mark_symbols(size, used);
  assert_true(used[0] && used[1]);
  assert_in_range(strlen(dim_format(size)), 1, 100);
}

TEST(sums_and_products_may_have_any_number_of_terms) {
  enum { TERMS = 500 };
  dim_table *table = dim_table_create(arena);
  dim sum = dim_constant(table, 0);
  int64_t point[TERMS], total = 0;
  for (int i = 0; i < TERMS; i++) {
    sum = dim_add(sum, dim_symbol(table, "n", 0, 9));
    total += point[i] = i % 7;
  }
  assert_int_equal(dim_evaluate(sum, point), total);
  assert_int_equal(dim_evaluate(dim_mul(sum, dim_plus(sum, 1)), point), total * (total + 1));
  assert_int_equal(sum->high, 9 * TERMS);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(random_expressions_keep_their_values_and_bounds),
      cmocka_unit_test(a_formula_that_doubles_at_each_link_stays_cheap),
      cmocka_unit_test(sums_and_products_may_have_any_number_of_terms),
      cmocka_unit_test(common_identities_are_proved),
      cmocka_unit_test(the_extremes_of_int64_clamp_correctly),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
