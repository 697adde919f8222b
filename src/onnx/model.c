// Field numbers are those of onnx.proto.
#include "onnx/model.h"

#include <stdlib.h>

#include "onnx/limits.h"
#include "onnx/wire.h"

typedef struct parser {
  arena *arena;
  onnx_model *model;
  table external_files;
} parser;

static onnx_graph *parse_graph(parser *p, span bytes, int depth);

static const char *string_of(arena *arena, const field *from) {
  return arena_string(arena, from->bytes.data, from->bytes.size);
}

static const char *domain_of(arena *arena, const field *from) {
  const char *domain = string_of(arena, from);
  return strcmp(domain, "ai.onnx") ? domain : "";
}

// Takes a repeated field whether it is packed or not.
static void add_integers(arena *arena, integer_list *list, const field *from) {
  for (span rest = from->bytes; rest.size;) PUSH(arena, *list, (int64_t)wire_varint(&rest));
}

static onnx_property parse_property(arena *arena, span bytes) {
  onnx_property property = {"", ""};
  FIELDS (f, bytes) {
    if (f.field.number == 1) property.key = string_of(arena, &f.field);
    if (f.field.number == 2) property.value = string_of(arena, &f.field);
  }
  return property;
}

// Rewrites float_data, int32_data and their like as raw data.
static span gather_typed_data(arena *arena, span message, int type) {
  const size_t width = stoker_type_size(type);
  char *raw = NULL;
  size_t size = 0;
  for (int pass = 0; pass < 2; pass++) {
    if (pass) raw = arena_bytes(arena, size);
    size = 0;
    FIELDS (f, message) {
      const uint64_t number = f.field.number;
      if (number == 4 || number == 10) {
        if (raw) memcpy(raw + size, f.field.bytes.data, f.field.bytes.size);
        size += f.field.bytes.size;
      }
      for (span rest = f.field.bytes; rest.size && (number == 5 || number == 7 || number == 11); size += width) {
        const uint64_t element = wire_varint(&rest);
        if (raw) memcpy(raw + size, &element, width);
      }
    }
  }
  return (span){raw, size};
}

static void add_external_property(onnx_tensor *tensor, onnx_property property) {
  if (!strcmp(property.key, "location")) tensor->external.location = property.value;
  if (!strcmp(property.key, "offset")) tensor->external.offset = strtoll(property.value, NULL, 10);
  if (!strcmp(property.key, "length")) tensor->external.length = strtoll(property.value, NULL, 10);
}

static void note_external(parser *p, onnx_tensor *tensor) {
  if (!tensor->external.location) tensor->external.location = "";
  void **known = table_at_name(&p->external_files, tensor->external.location);
  if (!*known) PUSH(p->arena, p->model->external_files, tensor->external.location);
  *known = tensor;
  PUSH(p->arena, p->model->external_tensors, tensor);
}

static onnx_tensor *parse_tensor(parser *p, span bytes) {
  arena *arena = p->arena;
  onnx_tensor *tensor = NEW(arena, onnx_tensor);
  tensor->name = "";
  tensor->external.length = -1;
  bool external = false;
  FIELDS (f, bytes) switch (f.field.number) {
      case 1: add_integers(arena, &tensor->sizes, &f.field); break;
      case 2: tensor->type = (int)f.field.varint; break;
      case 8: tensor->name = string_of(arena, &f.field); break;
      case 9: tensor->raw = f.field.bytes; break;
      case 13: add_external_property(tensor, parse_property(arena, f.field.bytes)); break;
      case 14: external = f.field.varint == 1; break;
      default: break;
    }
  if (external)
    note_external(p, tensor);
  else
    tensor->external.location = NULL;
  if (!tensor->raw.size && !external) tensor->raw = gather_typed_data(arena, bytes, tensor->type);
  return tensor;
}

static onnx_tensor *parse_sparse_tensor(parser *p, span bytes) {
  onnx_tensor *tensor = parse_tensor(p, (span){0});
  FIELDS (f, bytes) {
    if (f.field.number == 1) tensor->sparse_values = parse_tensor(p, f.field.bytes);
    if (f.field.number == 2) tensor->sparse_indices = parse_tensor(p, f.field.bytes);
    if (f.field.number == 3) add_integers(p->arena, &tensor->sizes, &f.field);
  }
  if (!tensor->sparse_values) return tensor;
  tensor->name = tensor->sparse_values->name;
  tensor->type = tensor->sparse_values->type;
  return tensor;
}

static void parse_shape(arena *arena, span bytes, onnx_port *port) {
  port->has_shape = true;
  FIELDS (dimension, bytes) {
    if (dimension.field.number != 1) continue;
    onnx_dim parsed = {-1, ""};
    FIELDS (f, dimension.field.bytes) {
      if (f.field.number == 1 && (int64_t)f.field.varint >= 0) parsed.size = (int64_t)f.field.varint;
      if (f.field.number == 2) parsed.name = string_of(arena, &f.field);
    }
    PUSH(arena, port->dims, parsed);
  }
}

static void parse_type(arena *arena, span bytes, onnx_port *port) {
  enum { TENSOR = 1, SEQUENCE = 4, OPTIONAL = 9 };
  FIELDS (kind, bytes) {
    const bool may_wrap = port->kind == STOKER_TENSOR;
    if (kind.field.number == TENSOR) {
      FIELDS (f, kind.field.bytes) {
        if (f.field.number == 1) port->type = (int)f.field.varint;
        if (f.field.number == 2) parse_shape(arena, f.field.bytes, port);
      }
    } else if (may_wrap && (kind.field.number == SEQUENCE || (kind.field.number == OPTIONAL && !port->optional))) {
      port->optional |= kind.field.number == OPTIONAL;
      port->kind = kind.field.number == SEQUENCE ? STOKER_SEQUENCE : STOKER_TENSOR;
      FIELDS (f, kind.field.bytes)
        if (f.field.number == 1) parse_type(arena, f.field.bytes, port);
    }
  }
}

static onnx_port *parse_port(arena *arena, span bytes) {
  onnx_port *port = NEW(arena, onnx_port);
  port->name = "";
  FIELDS (f, bytes) {
    if (f.field.number == 1) port->name = string_of(arena, &f.field);
    if (f.field.number == 2) parse_type(arena, f.field.bytes, port);
  }
  return port;
}

static onnx_attribute *parse_attribute(parser *p, span bytes, int depth) {
  arena *arena = p->arena;
  onnx_attribute *attribute = NEW(arena, onnx_attribute);
  attribute->name = "";
  FIELDS (f, bytes) switch (f.field.number) {
      case 1: attribute->name = string_of(arena, &f.field); break;
      case 2:
      case 7:
        for (int64_t i = 0; i < (int64_t)f.field.bytes.size / 4; i++)
          PUSH(arena, attribute->floats, (float)scalar_load(STOKER_FLOAT32, f.field.bytes.data, i).f);
        break;
      case 3:
      case 8: add_integers(arena, &attribute->integers, &f.field); break;
      case 4:
      case 9: PUSH(arena, attribute->strings, f.field.bytes); break;
      case 5: attribute->tensor = parse_tensor(p, f.field.bytes); break;
      case 6: attribute->graph = parse_graph(p, f.field.bytes, depth + 1); break;
      case 14:
        attribute->type = NEW(arena, onnx_port);
        parse_type(arena, f.field.bytes, attribute->type);
        break;
      case 20: attribute->kind = (onnx_attribute_kind)f.field.varint; break;
      case 21: attribute->reference = string_of(arena, &f.field); break;
      case 22: attribute->tensor = parse_sparse_tensor(p, f.field.bytes); break;
      default: break;
    }
  return attribute;
}

static onnx_node *parse_node(parser *p, span bytes, int depth) {
  arena *arena = p->arena;
  onnx_node *node = NEW(arena, onnx_node);
  node->name = node->op_type = node->domain = node->overload = "";
  FIELDS (f, bytes) switch (f.field.number) {
      case 1: PUSH(arena, node->inputs, string_of(arena, &f.field)); break;
      case 2: PUSH(arena, node->outputs, string_of(arena, &f.field)); break;
      case 3: node->name = string_of(arena, &f.field); break;
      case 4: node->op_type = string_of(arena, &f.field); break;
      case 5: PUSH(arena, node->attributes, parse_attribute(p, f.field.bytes, depth)); break;
      case 7: node->domain = domain_of(arena, &f.field); break;
      case 8: node->overload = string_of(arena, &f.field); break;
      default: break;
    }
  return node;
}

static onnx_graph *parse_graph(parser *p, span bytes, int depth) {
  arena *arena = p->arena;
  if (depth > DEEPEST_NESTING) fail_too_deep();
  onnx_graph *graph = NEW(arena, onnx_graph);
  FIELDS (f, bytes) switch (f.field.number) {
      case 1: PUSH(arena, graph->nodes, parse_node(p, f.field.bytes, depth)); break;
      case 2: graph->name = string_of(arena, &f.field); break;
      case 5: PUSH(arena, graph->initializers, parse_tensor(p, f.field.bytes)); break;
      case 11: PUSH(arena, graph->inputs, parse_port(arena, f.field.bytes)); break;
      case 12: PUSH(arena, graph->outputs, parse_port(arena, f.field.bytes)); break;
      case 13: PUSH(arena, graph->annotations, parse_port(arena, f.field.bytes)); break;
      case 15: PUSH(arena, graph->initializers, parse_sparse_tensor(p, f.field.bytes)); break;
      default: break;
    }
  return graph;
}

static onnx_opset parse_opset(arena *arena, span bytes) {
  onnx_opset opset = {"", 1};
  FIELDS (f, bytes) {
    if (f.field.number == 1) opset.domain = domain_of(arena, &f.field);
    if (f.field.number == 2) opset.version = (int64_t)f.field.varint;
  }
  return opset;
}

static onnx_port *named_port(arena *arena, const field *name) {
  return arena_copy(arena, &(onnx_port){.name = string_of(arena, name)}, sizeof(onnx_port));
}

static onnx_function *parse_function(parser *p, span bytes) {
  arena *arena = p->arena;
  onnx_function *function = NEW(arena, onnx_function);
  function->name = function->domain = function->overload = "";
  FIELDS (f, bytes) switch (f.field.number) {
      case 1: function->name = string_of(arena, &f.field); break;
      case 4: PUSH(arena, function->body.inputs, named_port(arena, &f.field)); break;
      case 5: PUSH(arena, function->body.outputs, named_port(arena, &f.field)); break;
      case 6: PUSH(arena, function->attribute_names, string_of(arena, &f.field)); break;
      case 7: PUSH(arena, function->body.nodes, parse_node(p, f.field.bytes, 0)); break;
      case 9: PUSH(arena, function->opsets, parse_opset(arena, f.field.bytes)); break;
      case 10: function->domain = domain_of(arena, &f.field); break;
      case 11: PUSH(arena, function->defaults, parse_attribute(p, f.field.bytes, 0)); break;
      case 13: function->overload = string_of(arena, &f.field); break;
      default: break;
    }
  return function;
}

onnx_model *onnx_parse(arena *arena, span bytes) {
  onnx_model *model = NEW(arena, onnx_model);
  parser *p = &(parser){arena, model, {.arena = arena}};
  model->producer = "";
  FIELDS (f, bytes) switch (f.field.number) {
      case 1: model->ir_version = (int64_t)f.field.varint; break;
      case 2: model->producer = string_of(arena, &f.field); break;
      case 7: model->graph = parse_graph(p, f.field.bytes, 0); break;
      case 8: PUSH(arena, model->opsets, parse_opset(arena, f.field.bytes)); break;
      case 14: PUSH(arena, model->properties, parse_property(arena, f.field.bytes)); break;
      case 25: PUSH(arena, model->functions, parse_function(p, f.field.bytes)); break;
      default: break;
    }
  if (!model->graph)
    fail(STOKER_INVALID_MODEL, "Check that this is an ONNX file.", "not a readable ONNX model: it holds no graph");
  return model;
}
