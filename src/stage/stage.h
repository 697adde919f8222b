// Stages: fusion as data. This is all that a back end sees of a model.
//
// A stage is a skeleton (a loop nest: matmul, conv, norm...), an expression that yields each operand's elements, and
// an epilogue that turns each element of the result into stores. A map stage is an epilogue alone.
#pragma once

#include "stage/view.h"

typedef enum term_kind {
  TERM_LITERAL,
  TERM_RESULT,  // the skeleton's result at this position; only in an epilogue
  TERM_LOAD,    // `view` at this position
  TERM_GATHER,  // likewise, moved by each operand times its index_strides. See OP_GATHER for the range.
  TERM_CALL,
} term_kind;

// Floats narrower than FP32 may be carried in FP32 from term to term. They are rounded by a cast and by a store.
typedef struct term {
  term_kind kind;
  stoker_type type;  // a view's own type may be a narrower float
  function fn;
  int operand_count, operands[3];  // earlier terms
  scalar literal;
  view view;
  dim index_strides[3], index_limits[3];
} term;

static inline bool has_view(const term *term) { return term->kind == TERM_LOAD || term->kind == TERM_GATHER; }

typedef struct store {
  int term;
  view view;
} store;

// A scalar program, run at each position of `space`. Every view in it has that shape.
typedef struct expression {
  shape space;
  VEC(term) terms;  // an operand's value is its last term
  VEC(store) stores;
} expression;

typedef struct stage {
  op op;  // a skeleton, or OP_MAP
  attributes as;
  stoker_precision precision;
  // One for each of the op's inputs. A scatter has (indices, updates) and an epilogue of one plain store, which it
  // updates in place; sort and nms have one plain store too. No other stage reads what it writes.
  VEC(expression) operands;
  stoker_type result_type;
  expression epilogue;
  VEC(const origin *) origins;
} stage;

// The view, where the operand is nothing but a load from memory; else NULL.
const view *plain_load(const expression *operand);
// Merges equal terms and drops unused ones. An expression with no stores keeps `root`, as its last term.
void expression_tidy(arena *arena, expression *expression, int root);

void stage_for_each_view(const stage *stage, void (*visit)(const view *, bool written, void *), void *context);
void stage_for_each_dim(const stage *stage, void (*visit)(dim, void *), void *context);
void stage_print(text *out, const stage *stage);
