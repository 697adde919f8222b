// Builders for sequences and optionals.
#include "graph/build_control.h"
#include "graph/constant.h"

static value *container(graph *g, container_verb verb, int axis, value *const *inputs, int count, value_type type) {
  return add_host_output(
      g, graph_add_node(g, OP_CONTAINER, &(attributes){.container = {verb, axis, NULL}}, inputs, count), type);
}

// Positions go by dimension, so that the host reads from the device only those that it cannot know.
static value *at_position(graph *g, container_verb verb, dim position, value *const *inputs, int count,
                          value_type type) {
  value *result = container(g, verb, 0, inputs, count, type);
  result->producer->as.container.position = position;
  return result;
}

static const node *made_with(const value *x, container_verb verb) {
  const node *maker = made_by(x, OP_CONTAINER);
  return maker && maker->as.container.verb == verb ? maker : NULL;
}

// ---- Sequences ----

static value *require_sequence(graph *g, value *x) {
  if (x->type.kind != STOKER_SEQUENCE) fail_invalid_model("a tensor stands where a sequence must");
  return ir_optional_get(g, x);
}

static value_type with_element(value_type sequence, const value *tensor) {
  if (tensor->type.kind != STOKER_TENSOR || tensor->type.optional) fail_invalid_model("a sequence holds only tensors");
  value_type single = tensor->type;
  single.kind = STOKER_SEQUENCE;
  return type_join(sequence, single);
}

static dim read_position(graph *g, value *position) {
  return position ? ir_read_dims(g, ir_reshape(g, position, SCALAR_SHAPE), INT64_MIN, INT64_MAX)[0] : NULL;
}

// The elements, and the position among `extra` more than them, if all that is known now. A position out of range is
// left for a run to find, since it may lie on a path that none takes.
static bool known_at(value *sequence, dim position, int extra, value_list *elements, int *index) {
  const node *maker = made_with(sequence, SEQUENCE_MAKE);
  if (!maker || (position && !dim_is_constant(position))) return false;
  const int count = maker->inputs.count;
  const int64_t offset = !position             ? count - 1 + extra
                         : position->value < 0 ? position->value + count
                                               : position->value;
  *elements = maker->inputs;
  *index = (int)offset;
  return offset >= 0 && offset < count + extra;
}

// `elements` with `removed` of them at `index` giving way to `added`, which may be NULL.
static value *splice(graph *g, stoker_type element, value_list elements, int index, int removed, value *added) {
  value_list spliced = {0};
  for (int i = 0; i < index; i++) PUSH(g->module->arena, spliced, elements.items[i]);
  if (added) PUSH(g->module->arena, spliced, added);
  for (int i = index + removed; i < elements.count; i++) PUSH(g->module->arena, spliced, elements.items[i]);
  return ir_sequence(g, element, spliced.items, spliced.count);
}

value *ir_sequence(graph *g, stoker_type element, value *const *tensors, int count) {
  value_type type = {STOKER_SEQUENCE, false, element, {.rank = RANK_OF_NOTHING}};
  for (int i = 0; i < count; i++) type = with_element(type, tensors[i]);
  return container(g, SEQUENCE_MAKE, 0, tensors, count, type);
}

value *ir_sequence_insert(graph *g, value *sequence, value *tensor, value *position) {
  sequence = require_sequence(g, sequence);
  const dim offset = read_position(g, position);
  value_list elements;
  int index;
  if (known_at(sequence, offset, 1, &elements, &index))
    return splice(g, element_of(sequence), elements, index, 0, tensor);
  return at_position(g, SEQUENCE_INSERT, offset, (value *[]){sequence, tensor}, 2,
                     with_element(sequence->type, tensor));
}

value *ir_sequence_erase(graph *g, value *sequence, value *position) {
  sequence = require_sequence(g, sequence);
  const dim offset = read_position(g, position);
  value_list elements;
  int index;
  if (known_at(sequence, offset, 0, &elements, &index))
    return splice(g, element_of(sequence), elements, index, 1, NULL);
  return at_position(g, SEQUENCE_ERASE, offset, &sequence, 1, sequence->type);
}

// What is taken from a container that is always empty never exists, so any rank will do.
static value_type content_type(value_type type, stoker_kind kind) {
  type.kind = kind;
  type.optional = false;
  if (kind == STOKER_TENSOR && type.shape.rank == RANK_OF_NOTHING) type.shape = SCALAR_SHAPE;
  return type;
}

value *ir_sequence_at(graph *g, value *sequence, value *position) {
  sequence = require_sequence(g, sequence);
  const dim offset = read_position(g, position);
  value_list elements;
  int index;
  if (known_at(sequence, offset, 0, &elements, &index)) return elements.items[index];
  return at_position(g, SEQUENCE_AT, offset, &sequence, 1, content_type(sequence->type, STOKER_TENSOR));
}

// A question about a container, whose answer is bound to a symbol.
static dim ask(graph *g, container_verb verb, value *value, const char *name, int64_t most) {
  const dim answer =
      dim_symbol(g->module->dims, format(g->module->arena, "%s(%s)", name, value->name ? value->name : ""), 0, most);
  node *question = graph_add_node(g, OP_CONTAINER, &(attributes){.container = {verb, 0, answer}}, &value, 1);
  PUSH(g->module->arena, question->fresh_symbols, answer);
  return answer;
}

dim ir_sequence_length(graph *g, value *sequence) {
  sequence = require_sequence(g, sequence);
  const node *maker = made_with(sequence, SEQUENCE_MAKE);
  return maker ? ir_dim(g, maker->inputs.count) : ask(g, SEQUENCE_LENGTH, sequence, "length", DIM_LARGEST_SIZE);
}

value *ir_sequence_join(graph *g, value *sequence, int axis, bool new_axis) {
  sequence = require_sequence(g, sequence);
  const node *maker = made_with(sequence, SEQUENCE_MAKE);
  if (maker && maker->inputs.count) {
    value_list parts = {0};
    EACH (part, maker->inputs)
      PUSH(g->module->arena, parts,
           new_axis ? ir_reshape(g, part, shape_insert(shape_of(part), axis, ir_dim(g, 1))) : part);
    return ir_concat(g, parts.items, parts.count, axis);
  }
  value_type type = content_type(sequence->type, STOKER_TENSOR);
  if (!new_axis && (!axis || !type.shape.dims[axis])) {
    type.shape.dims[axis] = NULL;
    return container(g, SEQUENCE_JOIN, axis, &sequence, 1, type);
  }
  // The host copies each run of elements on its own, so it only stacks whole tensors, and a kernel interleaves them.
  type.shape = shape_insert(type.shape, 0, NULL);
  value *stack = ir_move_axis(g, container(g, SEQUENCE_STACK, 0, &sequence, 1, type), 0, axis);
  if (new_axis) return stack;
  const dim joined = dim_mul(dim_of(stack, axis), dim_of(stack, axis + 1));
  return ir_reshape(g, stack, shape_with(shape_remove(shape_of(stack), axis), axis, joined));
}

// ---- Optionals ----

value *ir_optional(graph *g, value *content, value_type type) {
  if (!content) type.shape = (shape){.rank = RANK_OF_NOTHING};
  type.optional = true;
  return container(g, OPTIONAL_MAKE, 0, &content, content != NULL, type);
}

value *ir_optional_has(graph *g, value *optional) {
  const node *maker = made_with(optional, OPTIONAL_MAKE);
  const dim has = !optional->type.optional ? ir_dim(g, 1)
                  : maker                  ? ir_dim(g, maker->inputs.count)
                                           : ask(g, OPTIONAL_HAS, optional, "has", 1);
  return ir_dims(g, STOKER_BOOL, SCALAR_SHAPE, &has);
}

value *ir_optional_get(graph *g, value *optional) {
  if (!optional->type.optional) return optional;
  const node *maker = made_with(optional, OPTIONAL_MAKE);
  if (maker && maker->inputs.count) return input_of(maker, 0);
  return container(g, OPTIONAL_GET, 0, &optional, 1, content_type(optional->type, optional->type.kind));
}
