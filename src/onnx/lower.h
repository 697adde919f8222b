// What a lowering function works with. To add an operator, write one and list it in its family's table. Ask for
// inputs and attributes through these functions: any that is not asked for is refused (unread.h).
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
  // What the functions below have been asked for: see unread.h.
  attribute_list *attributes_read;
  bool *inputs_read;
} call;

// The same call, building into another graph, such as a loop's body.
static inline call call_within(const call *c, graph *g) {
  call within = *c;
  within.g = g;
  return within;
}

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

// For a family that answers in every domain.
#define ANY_DOMAIN "*"

#define OPERATOR_FAMILY(family, domain, entries) \
  const operator_family family##_operators = {domain, entries, COUNT_OF(entries)}

// NULL if there is no such operator.
const operator_entry *find_operator(const char *domain, const char *name);

// Whether the model names this as its producer.
bool is_made_by(const call *c, const char *producer);

// ---- Inputs ----

value *input(const call *c, int index);
// NULL where it is left out.
value *optional_input(const call *c, int index);
// The elements of a value that must be known now. If it depends on the model's inputs, the model is specialised.
const void *require_constant(const call *c, value *x);
integer_list require_integers(const call *c, value *x);
int64_t require_size(const call *c, dim size);
// The value of a condition on which a rank depends. If only data can tell, the rest of the graph is built both ways;
// once that has been done too often, the condition is taken to be false, and a run in which it is true fails.
bool decide(const call *c, dim condition);
// `x` as a tensor of known rank. An optional gives its content, and an unknown rank has the model specialised.
value *require_tensor(const call *c, value *x);
// An axis that may count from the end, as one that does not.
int normalise_axis(int64_t axis, int rank);
// Fails if an axis is named twice.
axis_set normalise_axes(integer_list axes, int rank);
// The axes from `first` up to but not including `end`.
static inline axis_set axis_range(int first, int end) { return (AXIS(end) - 1) & ~(AXIS(first) - 1); }
// An input that must have at least this rank.
value *input_of_rank(const call *c, int index, int least_rank);
// An input of one element, as a scalar; NULL where it is left out or empty.
value *scalar_input(const call *c, int index);
// An input of one integer, as a dimension in low..high.
dim dim_input(const call *c, int index, int64_t low, int64_t high);
bool wants_output(const call *c, int index);
// Does nothing where the node has no such output.
void set_output(const call *c, int index, value *x);

// ---- Attributes ----

// NULL where it is absent.
const onnx_attribute *find_attribute(attribute_list among, const char *name);
const onnx_attribute *attribute(const call *c, const char *name);
int64_t integer_attribute(const call *c, const char *name, int64_t otherwise);
double float_attribute(const call *c, const char *name, double otherwise);
const char *string_attribute(const call *c, const char *name, const char *otherwise);
// Empty where it is absent.
integer_list integers_attribute(const call *c, const char *name);
// The position of a string attribute's value among `choices`, which ends with NULL. The first is the default.
int choice_attribute(const call *c, const char *name, const char *const *choices);
#define CHOICE(c, name, ...) choice_attribute(c, name, (const char *const[]){__VA_ARGS__, NULL})
// An integer attribute that must be in 1..INT32_MAX. With 0 for `otherwise`, it must be present.
int64_t positive_attribute(const call *c, const char *name, int64_t otherwise);
// The attribute "axis" of a tensor of the given rank.
int axis_attribute(const call *c, int64_t otherwise, int rank);
stoker_type type_attribute(const call *c, const char *name, stoker_type otherwise);

// ---- Operands that were attributes in early opsets and are inputs in later ones. Empty or NULL where absent. ----

integer_list integers_operand(const call *c, const char *name, int index);
value *tensor_operand(const call *c, const char *name, int index);

typedef struct dim_list {
  const dim *items;
  int count;
} dim_list;
dim_list dims_operand(const call *c, const char *name, int index, int64_t low, int64_t high);
shape shape_operand(const call *c, const char *name, int index);

// Fails unless `type` is ONNX's number for one of Stoker's types.
stoker_type require_type(int64_t type);
value *import_tensor(graph *g, const onnx_tensor *tensor);
// Gives up on this import, asking for the inputs on which `x` depends to be pinned.
_Noreturn void specialise_on(importer *importer, value *x);
// Likewise, where only the sizes of `x` must be known.
_Noreturn void specialise_on_shape(importer *importer, value *x);
