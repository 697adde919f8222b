// What the three files of make_stages share: make_stages.c walks the graph, expressions.c turns values into terms,
// and residences.c keeps track of where values are in memory and puts them where they are wanted.
#pragma once

#include "passes/lower/layout.h"

// A place where a value is in memory. A value that is wished in several layouts has several.
typedef struct residence {
  view view;
  struct residence *older;
} residence;

// Where a value is at hand in registers, so that one more store costs no more than the writing.
typedef struct live_term {
  stage *stage;
  const segment *segment;
  int term, extra_stores;
} live_term;

typedef struct stager {
  arena *arena;
  module *module;
  program *program;
  const pass_options *options;
  fusion fusion;
  layout layout;
  block *block;
  residence **residences;  // by value
  live_term *live_terms;   // by value
  value_list settled;      // in the order in which they gained a residence, so that a body's can be forgotten
} stager;

// An expression being built, and the stage that it belongs to.
typedef struct draft {
  stage *stage;
  expression *expression;
} draft;

// ---- make_stages.c ----

// The segment to which stages are now added.
segment *open_segment(stager *state);
void append_stage(stager *state, stage *fresh);

// ---- expressions.c: each function that returns an int appends terms, and returns the one that yields the value ----

void credit(stager *state, stage *to, const node *contributor);
int add_term(stager *state, draft to, term fresh);
int add_load(stager *state, draft to, const value *x, view from);
// Loads `x` if it is in memory, and otherwise computes it from what is.
int compute(stager *state, draft to, value *x);
// For an elementwise node, given the terms for its inputs; a gather's table has none.
int apply_elementwise(stager *state, draft to, const node *current, const int *inputs);

// ---- residences.c ----

// Records that `x` is in memory.
void settle(stager *state, value *x, view place);
// Forgets all but the first `count` of `settled`.
void unsettle(stager *state, int count);
// Whether `x` is a view of something in memory, if strides allow, rather than something to compute.
bool rests_in_memory(stager *state, value *x);
// Where `x` already lies, perhaps as a view of another value.
bool find_in_memory(stager *state, value *x, view *found);

// These see to it that `x` is in memory, by a store in the stage that makes it if they can, and else by a new stage.
void write_to(stager *state, value *x, view destination);
void write_parts(stager *state, const node *concat, view destination);
// For a scatter, which then changes the destination.
void write_target(stager *state, value *x, view destination);
view in_memory(stager *state, value *x);
view as_wished(stager *state, value *x, operand_wish wish);
// Dense and in its own type, from the start of a buffer.
buffer *as_port(stager *state, value *x);
