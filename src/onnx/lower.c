#include "onnx/lower.h"

#include <inttypes.h>

#include "base/size.h"

value *optional_input(const call *c, int index) { return index < c->inputs.count ? c->inputs.items[index] : NULL; }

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

int normalise_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail_invalid_model("axis %" PRId64 " is out of range for rank %d", axis, rank);
  return (int)(axis < 0 ? axis + rank : axis);
}

const onnx_attribute *attribute(const call *c, const char *name) {
  EACH (candidate, c->node->attributes)
    if (!strcmp(candidate->name, name)) return candidate;
  return NULL;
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

stoker_type require_type(int64_t type) {
  if (type <= 0 || type > INT16_MAX || !stoker_type_name((stoker_type)type))
    fail(STOKER_UNSUPPORTED, "Stoker computes with numbers: handle strings and complex values outside the model.",
         "ONNX element type %" PRId64 " is not supported", type);
  return (stoker_type)type;
}

static const void *unpack(arena *arena, span packed, int bits, int64_t count) {
  unsigned char *bytes = arena_bytes(arena, (size_t)count);
  for (int64_t i = 0; i < count; i++)
    bytes[i] = (unsigned char)packed.data[i * bits / 8] >> (i * bits % 8) & ((1u << bits) - 1);
  return bytes;
}

value *import_tensor(graph *g, const onnx_tensor *tensor) {
  const stoker_type type = require_type(tensor->type);
  EACH (size, tensor->sizes)
    if (size < 0) fail_invalid_model("tensor '%s' has a negative size", tensor->name);
  const int bits = type_bits(type);
  const int64_t count = size_product(tensor->sizes.items, tensor->sizes.count);
  const int64_t bytes = size_add(size_mul(count, bits), 7) / 8;
  if ((uint64_t)bytes != tensor->raw.size)
    fail_invalid_model("tensor '%s' holds %zu bytes, but its shape needs %" PRId64, tensor->name, tensor->raw.size,
                       bytes);
  return ir_constant(g, type, shape_from_sizes(g->module->dims, tensor->sizes.items, tensor->sizes.count),
                     bits < 8 ? unpack(g->module->arena, tensor->raw, bits, count) : tensor->raw.data);
}
