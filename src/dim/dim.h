// Symbolic dimensions: integer expressions over symbols whose values only a run knows.
//
// Expressions are kept as polynomials over atoms, and interned, so `a == b` proves that two are always equal. Each
// carries bounds, which decide comparisons such as `batch >= 0`. Arithmetic wraps at 64 bits, as INT64 tensors do.
#pragma once

#include "base/table.h"
#include "base/text.h"

typedef const struct dim_node *dim;

typedef struct dim_table {
  arena *arena;
  table interned;
  VEC(dim) nodes;    // by id; operands come before their users
  VEC(dim) symbols;  // by index
} dim_table;

typedef enum dim_kind {
  DIM_CONSTANT,
  DIM_SUM,      // value + the terms
  DIM_PRODUCT,  // a * b, where b is an atom and a is an atom or a product of earlier ones
  // The atoms:
  DIM_SYMBOL,  // `value` is its index
  DIM_DIV,     // floor(a / b), and 0 where b is 0
  DIM_MIN,
  DIM_MAX,
  DIM_LESS,  // 0 or 1, as is DIM_EQUAL
  DIM_EQUAL,
  DIM_BROADCAST,  // b where a is 1, else a
} dim_kind;

typedef struct dim_term {
  int64_t coefficient;
  dim monomial;
} dim_term;

struct dim_node {
  dim_table *table;
  dim_kind kind;
  int id;
  int64_t low, high;  // INT64_MIN and INT64_MAX stand for no bound
  int extent;         // how many nodes it has when written out in full, up to INT16_MAX
  int symbol_limit;   // more than the index of any symbol in it
  int64_t value;
  dim a, b;
  const dim_term *terms;  // by the monomial's id
  int term_count;
  // Of a symbol. They come from the model, so they are for messages only.
  const char *name;
  const char *source;  // such as "dimension 1 of the input 'x'"; NULL unless it is a size of an input
};

// The bound on a symbol that is a tensor's size.
#define DIM_LARGEST_SIZE ((int64_t)1 << 48)

dim_table *dim_table_create(arena *arena);
// Forgets all but the first `count` nodes, as if they had never been made. None of them may be a symbol or in use.
void dim_table_rewind(dim_table *table, int count);
dim dim_constant(dim_table *table, int64_t value);
// A new symbol, distinct from all others whatever its name.
dim dim_symbol(dim_table *table, const char *name, int64_t low, int64_t high);
// `source` outlives the table.
static inline void dim_set_source(dim symbol, const char *source) { ((struct dim_node *)symbol)->source = source; }

// A sum or a product of too many terms keeps its operands whole, and then proves less.
dim dim_add(dim a, dim b);
dim dim_sub(dim a, dim b);
dim dim_mul(dim a, dim b);
// Rounds down. A symbolic divisor that goes exactly is cancelled, as if it were never 0.
dim dim_div(dim a, dim b);
dim dim_min(dim a, dim b);
dim dim_max(dim a, dim b);
// The size that two sizes broadcast to, provided that they do.
dim dim_broadcast(dim a, dim b);

// Conditions are 0 or 1.
dim dim_less(dim a, dim b);
dim dim_equal(dim a, dim b);
dim dim_select(dim condition, dim then, dim otherwise);

static inline dim dim_plus(dim a, int64_t b) { return dim_add(a, dim_constant(a->table, b)); }
static inline dim dim_times(dim a, int64_t b) { return dim_mul(a, dim_constant(a->table, b)); }
static inline dim dim_over(dim a, int64_t b) { return dim_div(a, dim_constant(a->table, b)); }
static inline dim dim_ceil_over(dim a, int64_t b) { return dim_over(dim_plus(a, b - 1), b); }
static inline dim dim_mod(dim a, dim b) { return dim_sub(a, dim_mul(dim_div(a, b), b)); }

static inline bool dim_is_constant(dim a) { return a->kind == DIM_CONSTANT; }
static inline bool dim_is(dim a, int64_t value) { return dim_is_constant(a) && a->value == value; }
// These answer false where they cannot prove it.
bool dim_at_most(dim a, dim b);
bool dim_is_multiple(dim a, int64_t sizes);

// Narrows the bounds of `a`, and of what it is made from. The caller sees to it that a run fails where this is false.
void dim_assume_at_least(dim a, int64_t least);

// What a dimension of that kind makes of two values. DIM_SUM adds them.
int64_t dim_apply(dim_kind kind, int64_t x, int64_t y);
// These three only read, so threads may share the table. `symbols` and `used` are indexed by symbol.
int64_t dim_evaluate(dim a, const int64_t *symbols);
void dim_mark_symbols(dim a, bool *used);
void dim_print(text *out, dim a);

// Recent values at one setting of the symbols. It starts as zeros.
enum { DIMS_REMEMBERED = 256 };
typedef struct dim_memo {
  dim met[DIMS_REMEMBERED];
  int64_t values[DIMS_REMEMBERED];
} dim_memo;
// As dim_evaluate, for many dimensions that repeat, as those of a model's layers do.
int64_t dim_recall(dim a, const int64_t *symbols, dim_memo *known);

const char *dim_format(dim a);
