// Builders for branches, loops, sequences and optionals. What is known while building is done while building: a short
// loop is unrolled, and a sequence whose elements are all at hand never exists at run time.
#pragma once

#include "graph/build.h"

// ---- Branches ----

// `bodies` are complete, and were begun when the module had `outer_symbols` symbols. Results that differ in rank give
// a tensor of unknown rank.
value_list ir_if(graph *g, dim condition, graph *const *bodies, int outer_symbols);

// ---- Loops ----

typedef struct turn_result {
  value_list carried, rows;
  value *go_on;  // one bool; NULL for always
} turn_result;

// Builds one turn in `g`, given its number as an INT64 scalar. It is called several times, and some are discarded.
typedef turn_result loop_body(void *context, graph *g, value *turn, value *const *carried);

// The carried values after at most `limit` turns, then each row's values stacked along a new first axis. The list is
// empty where a carried tensor changes its rank, unless the turns are few and their number is constant.
value_list ir_loop(graph *g, dim limit, value_list carried, loop_body *body, void *context);

// ---- Sequences: positions are integer scalars; NULL stands for the end ----

value *ir_sequence(graph *g, stoker_type element, value *const *tensors, int count);
value *ir_sequence_insert(graph *g, value *sequence, value *tensor, value *position);
value *ir_sequence_erase(graph *g, value *sequence, value *position);
value *ir_sequence_at(graph *g, value *sequence, value *position);
dim ir_sequence_length(graph *g, value *sequence);
// Concatenates along `axis`, or stacks along it as a new axis. The elements' rank must be known.
value *ir_sequence_join(graph *g, value *sequence, int axis, bool new_axis);

// ---- Optionals ----

// `type` is that of the content, which may be NULL.
value *ir_optional(graph *g, value *content, value_type type);
// These two also take a value that is not optional.
value *ir_optional_has(graph *g, value *optional);
value *ir_optional_get(graph *g, value *optional);

// ---- Randomness ----

// A UINT64 scalar that differs on each run, and on each turn of a loop.
value *ir_entropy(graph *g);

// ---- For builders ----

// The narrowest type that covers both, with NULL for each dimension in which they differ.
value_type type_join(value_type a, value_type b);
// Adds a result to a host op. A tensor gets a fresh symbol for each NULL dimension.
value *add_host_output(graph *g, node *host, value_type type);
