#include "onnx/ops/delegate.h"

#include "onnx/compose.h"

static arena *arena_of(const delegate *to) { return to->from->g->module->arena; }

static onnx_attribute *attribute_named(delegate *to, const char *name) {
  onnx_attribute *found = (onnx_attribute *)find_attribute(to->settings, name);
  if (found) return found;
  found = NEW(arena_of(to), onnx_attribute);
  found->name = name;
  PUSH(arena_of(to), to->settings, found);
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
  return standard_outputs(to->from, to->op_type, to->settings, inputs, count, 1)[0];
}
