#include "onnx/ops/delegate.h"

#include "onnx/unread.h"

enum { DELEGATE_OPSET = 22 };

static arena *arena_of(const delegate *to) { return to->from->g->module->arena; }

delegate delegate_to(const call *c, const char *op_type) {
  return (delegate){c, {.name = c->node->name, .op_type = op_type, .domain = ""}};
}

static onnx_attribute *attribute_named(delegate *to, const char *name) {
  onnx_attribute *found = (onnx_attribute *)find_attribute(to->node.attributes, name);
  if (found) return found;
  found = NEW(arena_of(to), onnx_attribute);
  found->name = name;
  PUSH(arena_of(to), to->node.attributes, found);
  return found;
}

void pass_integer(delegate *to, const char *name, int64_t number) {
  onnx_attribute *passed = attribute_named(to, name);
  PUSH(arena_of(to), passed->integers, number);
}

void pass_float(delegate *to, const char *name, double number) {
  onnx_attribute *passed = attribute_named(to, name);
  PUSH(arena_of(to), passed->floats, (float)number);
}

void pass_string(delegate *to, const char *name, const char *string) {
  onnx_attribute *passed = attribute_named(to, name);
  PUSH(arena_of(to), passed->strings, (span){string, strlen(string)});
}

value *lower_delegate(delegate *to, value **inputs, int count) {
  const operator_entry *entry = find_operator("", to->node.op_type);
  call inner = {to->from->importer, to->from->g, &to->node, DELEGATE_OPSET, .variant = entry->variant};
  for (int i = 0; i < count; i++) PUSH(arena_of(to), inner.inputs, inputs[i]);
  track_reads(&inner);
  return entry->lower(&inner);
}
