// What a lowering function works with. To add an operator, write one and list it in its family's table.
#pragma once

#include "graph/build.h"
#include "graph/constant.h"
#include "onnx/import.h"

typedef struct importer importer;

// One ONNX node being lowered.
typedef struct call {
  importer *importer;
  graph *g;
  const onnx_node *node;
  int64_t opset;  // of the node's domain
  int variant;    // from the operator's table entry
  value_list inputs;
  value **outputs;  // for results after the first; there is room for all that the node names
} call;

// Returns the first output.
typedef value *lowering(call *c);

typedef struct operator_entry {
  const char *name;
  lowering *lower;
  int variant;  // lets several operators share a function
} operator_entry;

typedef struct operator_family {
  const char *domain;
  const operator_entry *entries;
  int count;
} operator_family;

#define OPERATOR_FAMILY(family, domain, entries) \
  const operator_family family##_operators = {domain, entries, COUNT_OF(entries)}

// NULL if there is no such operator.
const operator_entry *find_operator(const char *domain, const char *name);

// ---- Inputs ----

value *input(const call *c, int index);
// NULL where it is left out.
value *optional_input(const call *c, int index);
// The elements of a value that must be known now. If it depends on the model's inputs, the model is specialised.
const void *require_constant(const call *c, value *x);
integer_list require_integers(const call *c, value *x);
// An axis that may count from the end, as one that does not.
int normalise_axis(int64_t axis, int rank);

// ---- Attributes ----

// NULL where it is absent.
const onnx_attribute *attribute(const call *c, const char *name);
int64_t integer_attribute(const call *c, const char *name, int64_t otherwise);
double float_attribute(const call *c, const char *name, double otherwise);
const char *string_attribute(const call *c, const char *name, const char *otherwise);
// Empty where it is absent.
integer_list integers_attribute(const call *c, const char *name);

// Fails unless `type` is ONNX's number for one of Stoker's types.
stoker_type require_type(int64_t type);
value *import_tensor(graph *g, const onnx_tensor *tensor);
// Gives up on this import, asking for the inputs on which `x` depends to be pinned.
_Noreturn void specialise_on(importer *importer, value *x);
