#include "onnx/lower.h"

#include <inttypes.h>

#include "base/size.h"

value *optional_input(const call *c, int index) {
  if (index >= c->inputs.count) return NULL;
  c->inputs_read[index] = true;
  return c->inputs.items[index];
}

value *input(const call *c, int index) {
  if (!optional_input(c, index)) fail_invalid_model("input %d is missing", index);
  return c->inputs.items[index];
}

const void *require_constant(const call *c, value *x) {
  if (!x->is_constant) specialise_on(c->importer, x);
  return value_data(c->g->module, x);
}

integer_list require_integers(const call *c, value *x) {
  const void *data = require_constant(c, x);
  integer_list list = {0};
  for (int64_t i = 0; i < shape_static_count(&x->type.shape); i++)
    PUSH(c->g->module->arena, list, scalar_cast(element_of(x), STOKER_INT64, scalar_load(element_of(x), data, i)).i);
  return list;
}

int64_t require_size(const call *c, dim size) {
  if (!dim_is_constant(size)) specialise_on(c->importer, ir_dim_value(c->g, size));
  return size->value;
}

int normalise_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail_invalid_model("axis %" PRId64 " is out of range for rank %d", axis, rank);
  return (int)(axis < 0 ? axis + rank : axis);
}

axis_set normalise_axes(integer_list axes, int rank) {
  axis_set set = 0;
  EACH (axis, axes) {
    if (HAS_AXIS(set, normalise_axis(axis, rank))) fail_invalid_model("axis %" PRId64 " is named twice", axis);
    set |= AXIS(normalise_axis(axis, rank));
  }
  return set;
}

value *input_of_rank(const call *c, int index, int least_rank) {
  value *x = input(c, index);
  if (rank_of(x) < least_rank)
    fail_invalid_model("input %d has rank %d, but must have rank %d or more", index, rank_of(x), least_rank);
  return x;
}

value *scalar_input(const call *c, int index) {
  value *x = optional_input(c, index);
  if (!x || dim_is(ir_count(c->g, x), 0)) return NULL;
  ir_require_equal(c->g, ir_count(c->g, x), ir_dim(c->g, 1), "the number of elements of a scalar input");
  return ir_reshape(c->g, x, SCALAR_SHAPE);
}

dim dim_input(const call *c, int index, int64_t low, int64_t high) {
  value *x = input(c, index);
  return *ir_read_dims(c->g, shape_static_count(&x->type.shape) == 1 ? x : ir_reshape(c->g, x, SCALAR_SHAPE), low,
                       high);
}

bool wants_output(const call *c, int index) { return index < c->node->outputs.count && *c->node->outputs.items[index]; }

void set_output(const call *c, int index, value *x) {
  if (index < c->node->outputs.count) c->outputs[index] = x;
}

const onnx_attribute *find_attribute(attribute_list among, const char *name) {
  EACH (candidate, among)
    if (!strcmp(candidate->name, name)) return candidate;
  return NULL;
}

const onnx_attribute *attribute(const call *c, const char *name) {
  const onnx_attribute *found = find_attribute(c->node->attributes, name);
  if (found && !find_attribute(*c->attributes_read, name))
    PUSH(c->g->module->arena, *c->attributes_read, (onnx_attribute *)found);
  return found;
}

// A writer may leave out a field that holds its type's default, so an attribute with no payload is 0 or "".
int64_t integer_attribute(const call *c, const char *name, int64_t otherwise) {
  const onnx_attribute *found = attribute(c, name);
  return !found ? otherwise : found->integers.count ? found->integers.items[0] : 0;
}

double float_attribute(const call *c, const char *name, double otherwise) {
  const onnx_attribute *found = attribute(c, name);
  return !found ? otherwise : found->floats.count ? found->floats.items[0] : (double)integer_attribute(c, name, 0);
}

const char *string_attribute(const call *c, const char *name, const char *otherwise) {
  const onnx_attribute *found = attribute(c, name);
  if (!found || !found->strings.count) return found ? "" : otherwise;
  return arena_string(c->g->module->arena, found->strings.items->data, found->strings.items->size);
}

integer_list integers_attribute(const call *c, const char *name) {
  const onnx_attribute *found = attribute(c, name);
  return found ? found->integers : (integer_list){0};
}

int choice_attribute(const call *c, const char *name, const char *const *choices) {
  const char *found = string_attribute(c, name, choices[0]);
  text known = {.arena = c->g->module->arena};
  for (int i = 0; choices[i]; i++) {
    if (!strcmp(found, choices[i])) return i;
    text_add(&known, "%s%s", i ? ", " : "", choices[i]);
  }
  if (!*found) return 0;
  fail_invalid_model("attribute '%s' is '%s', but must be one of %s", name, found, text_get(&known));
}

int64_t positive_attribute(const call *c, const char *name, int64_t otherwise) {
  if (!otherwise && !attribute(c, name)) fail_invalid_model("attribute '%s' is missing", name);
  const int64_t found = integer_attribute(c, name, otherwise);
  if (found < 1 || found > INT32_MAX)
    fail_invalid_model("attribute '%s' is %" PRId64 ", but must be from 1 to %d", name, found, INT32_MAX);
  return found;
}

int axis_attribute(const call *c, int64_t otherwise, int rank) {
  return normalise_axis(integer_attribute(c, "axis", otherwise), rank);
}

stoker_type type_attribute(const call *c, const char *name, stoker_type otherwise) {
  const int64_t type = integer_attribute(c, name, 0);
  return require_type(type ? type : (int64_t)otherwise);
}

integer_list integers_operand(const call *c, const char *name, int index) {
  value *x = optional_input(c, index);
  if (!x) return integers_attribute(c, name);
  return shape_static_count(&x->type.shape) ? require_integers(c, x) : (integer_list){0};
}

value *tensor_operand(const call *c, const char *name, int index) {
  const onnx_attribute *found = attribute(c, name);
  if (!found || optional_input(c, index)) return optional_input(c, index);
  graph *g = c->g;
  if (found->floats.count)
    return ir_constant(g, STOKER_FLOAT32, SHAPE(ir_dim(g, found->floats.count)), found->floats.items);
  return ir_constant(g, STOKER_INT64, SHAPE(ir_dim(g, found->integers.count)), found->integers.items);
}

dim_list dims_operand(const call *c, const char *name, int index, int64_t low, int64_t high) {
  value *x = tensor_operand(c, name, index);
  if (!x) return (dim_list){0};
  // The length of such a list is a rank, so it must be known now.
  require_size(c, ir_count(c->g, x));
  const dim *items = ir_read_dims(c->g, x, low, high);
  return (dim_list){items, (int)shape_static_count(&x->type.shape)};
}

shape shape_operand(const call *c, const char *name, int index) {
  if (!attribute(c, name)) input(c, index);
  shape result = SCALAR_SHAPE;
  const dim_list sizes = dims_operand(c, name, index, 0, DIM_LARGEST_SIZE);
  for (int i = 0; i < sizes.count; i++) result = shape_append(result, sizes.items[i]);
  return result;
}

stoker_type require_type(int64_t type) {
  if (type <= 0 || type > INT16_MAX || !stoker_type_name((stoker_type)type))
    fail(STOKER_UNSUPPORTED, "Stoker computes with numbers: handle strings and complex values outside the model.",
         "ONNX element type %" PRId64 " is not supported", type);
  return (stoker_type)type;
}
