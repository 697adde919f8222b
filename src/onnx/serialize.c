// Field numbers are those of onnx.proto.
#include "onnx/serialize.h"

#include <inttypes.h>

#include "onnx/wire.h"

enum { LONGEST_VARINT = 10, LARGEST_COPIED_PIECE = 4096 };

typedef struct writer {
  arena *arena;
  onnx_pieces pieces;
  size_t size;
} writer;

// ---- The wire format ----

static size_t encode_varint(char *to, uint64_t number) {
  size_t size = 0;
  for (; number > 127; number >>= 7) to[size++] = (char)(number | 128);
  to[size++] = (char)number;
  return size;
}

// A tag and the varint after it, which is the value or the length.
static span field_head(writer *w, int number, int wire, uint64_t varint) {
  char head[2 * LONGEST_VARINT];
  size_t size = encode_varint(head, (uint64_t)number << 3 | (uint64_t)wire);
  if (wire != WIRE_FIXED32) size += encode_varint(head + size, varint);
  return (span){arena_copy(w->arena, head, size), size};
}

static void put(writer *w, span piece) {
  PUSH(w->arena, w->pieces, piece);
  w->size += piece.size;
}

static void put_integer(writer *w, int number, int64_t integer) {
  put(w, field_head(w, number, WIRE_VARINT, (uint64_t)integer));
}

static void put_float(writer *w, int number, const float *real) {
  put(w, field_head(w, number, WIRE_FIXED32, 0));
  put(w, (span){(const char *)real, sizeof *real});
}

static void put_bytes(writer *w, int number, span bytes) {
  put(w, field_head(w, number, WIRE_BYTES, bytes.size));
  put(w, bytes);
}

// For a repeated field, where an empty name still takes a place.
static void put_name(writer *w, int number, const char *name) { put_bytes(w, number, (span){name, strlen(name)}); }

static void put_text(writer *w, int number, const char *text) {
  if (text && *text) put_name(w, number, text);
}

// A message's length comes before it, so a piece is held for its head until it ends.
typedef struct message {
  int number, head;
  size_t start;
} message;

static message begin_message(writer *w, int number) {
  put(w, (span){0});
  return (message){number, w->pieces.count - 1, w->size};
}

static void end_message(writer *w, message *open) {
  const span head = field_head(w, open->number, WIRE_BYTES, w->size - open->start);
  w->pieces.items[open->head] = head;
  w->size += head.size;
  open->number = 0;
}

#define MESSAGE(w, field) for (message open_ = begin_message(w, field); open_.number; end_message(w, &open_))

// ---- ONNX's messages ----

static void put_property(writer *w, int number, const char *key, const char *value) {
  MESSAGE (w, number) {
    put_name(w, 1, key);
    put_name(w, 2, value);
  }
}

static void put_dense_tensor(writer *w, int number, const onnx_tensor *tensor) {
  MESSAGE (w, number) {
    EACH (size, tensor->sizes) put_integer(w, 1, size);
    put_integer(w, 2, tensor->type);
    put_text(w, 8, tensor->name);
    if (!tensor->external.location) {
      put_bytes(w, 9, tensor->raw);
      continue;
    }
    put_property(w, 13, "location", tensor->external.location);
    put_property(w, 13, "offset", format(w->arena, "%" PRId64, tensor->external.offset));
    if (tensor->external.length >= 0)
      put_property(w, 13, "length", format(w->arena, "%" PRId64, tensor->external.length));
    put_integer(w, 14, 1);
  }
}

static void put_tensor(writer *w, int dense_number, int sparse_number, const onnx_tensor *tensor) {
  if (!tensor->sparse_values) {
    put_dense_tensor(w, dense_number, tensor);
    return;
  }
  MESSAGE (w, sparse_number) {
    put_dense_tensor(w, 1, tensor->sparse_values);
    if (tensor->sparse_indices) put_dense_tensor(w, 2, tensor->sparse_indices);
    EACH (size, tensor->sizes) put_integer(w, 3, size);
  }
}

static void put_shape(writer *w, const onnx_port *port) {
  EACH (size, port->dims)
    MESSAGE (w, 1) {
      if (size.size >= 0)
        put_integer(w, 1, size.size);
      else
        put_text(w, 2, size.name);
    }
}

static void put_type(writer *w, int number, onnx_port port) {
  enum { TENSOR = 1, SEQUENCE = 4, OPTIONAL = 9 };
  const int kind = port.optional ? OPTIONAL : port.kind == STOKER_SEQUENCE ? SEQUENCE : TENSOR;
  if (kind == SEQUENCE) port.kind = STOKER_TENSOR;
  port.optional = false;
  MESSAGE (w, number)
    MESSAGE (w, kind) {
      if (kind != TENSOR) {
        put_type(w, 1, port);
        continue;
      }
      put_integer(w, 1, port.type);
      if (port.has_shape)
        MESSAGE (w, 2) put_shape(w, &port);
    }
}

static void put_ports(writer *w, int number, port_list ports) {
  EACH (port, ports)
    MESSAGE (w, number) {
      put_name(w, 1, port->name);
      if (port->type || port->has_shape) put_type(w, 2, *port);
    }
}

static void put_graph(writer *w, int number, const onnx_graph *graph);

// For an attribute that does not say.
static onnx_attribute_kind kind_by_contents(const onnx_attribute *attribute) {
  if (attribute->tensor) return attribute->tensor->sparse_values ? ATTRIBUTE_SPARSE_TENSOR : ATTRIBUTE_TENSOR;
  if (attribute->graph) return ATTRIBUTE_GRAPH;
  if (attribute->type) return ATTRIBUTE_TYPE;
  if (attribute->floats.count) return attribute->floats.count == 1 ? ATTRIBUTE_FLOAT : ATTRIBUTE_FLOATS;
  if (attribute->strings.count) return attribute->strings.count == 1 ? ATTRIBUTE_STRING : ATTRIBUTE_STRINGS;
  return attribute->integers.count == 1 ? ATTRIBUTE_INTEGER : ATTRIBUTE_INTEGERS;
}

static void put_attribute(writer *w, int number, const onnx_attribute *attribute) {
  const onnx_attribute_kind kind = attribute->kind ? attribute->kind : kind_by_contents(attribute);
  MESSAGE (w, number) {
    put_name(w, 1, attribute->name);
    for (int i = 0; i < attribute->floats.count; i++)
      put_float(w, kind == ATTRIBUTE_FLOAT ? 2 : 7, &attribute->floats.items[i]);
    EACH (integer, attribute->integers) put_integer(w, kind == ATTRIBUTE_INTEGER ? 3 : 8, integer);
    EACH (string, attribute->strings) put_bytes(w, kind == ATTRIBUTE_STRING ? 4 : 9, string);
    if (attribute->tensor) put_tensor(w, 5, 22, attribute->tensor);
    if (attribute->graph) put_graph(w, 6, attribute->graph);
    if (attribute->type) put_type(w, 14, *attribute->type);
    put_integer(w, 20, kind);
    put_text(w, 21, attribute->reference);
  }
}

static void put_nodes(writer *w, int number, const onnx_graph *graph) {
  EACH (node, graph->nodes)
    MESSAGE (w, number) {
      EACH (name, node->inputs) put_name(w, 1, name);
      EACH (name, node->outputs) put_name(w, 2, name);
      put_text(w, 3, node->name);
      put_text(w, 4, node->op_type);
      EACH (attribute, node->attributes) put_attribute(w, 5, attribute);
      put_text(w, 7, node->domain);
      put_text(w, 8, node->overload);
    }
}

static void put_graph(writer *w, int number, const onnx_graph *graph) {
  MESSAGE (w, number) {
    put_nodes(w, 1, graph);
    put_name(w, 2, graph->name && *graph->name ? graph->name : "graph");  // ONNX's checker wants one
    EACH (tensor, graph->initializers) put_tensor(w, 5, 15, tensor);
    put_ports(w, 11, graph->inputs);
    put_ports(w, 12, graph->outputs);
    put_ports(w, 13, graph->annotations);
  }
}

static void put_opsets(writer *w, int number, opset_list opsets) {
  EACH (opset, opsets)
    MESSAGE (w, number) {
      put_name(w, 1, opset.domain);
      put_integer(w, 2, opset.version);
    }
}

static void put_function(writer *w, const onnx_function *function) {
  MESSAGE (w, 25) {
    put_text(w, 1, function->name);
    EACH (port, function->body.inputs) put_name(w, 4, port->name);
    EACH (port, function->body.outputs) put_name(w, 5, port->name);
    EACH (name, function->attribute_names) put_name(w, 6, name);
    put_nodes(w, 7, &function->body);
    put_opsets(w, 9, function->opsets);
    put_text(w, 10, function->domain);
    EACH (attribute, function->defaults) put_attribute(w, 11, attribute);
    put_text(w, 13, function->overload);
  }
}

// Joins each run of small pieces into one.
static onnx_pieces coalesce(arena *arena, onnx_pieces pieces) {
  onnx_pieces joined = {0};
  for (int first = 0, end; first < pieces.count; first = end + 1) {
    size_t size = 0;
    for (end = first; end < pieces.count && pieces.items[end].size <= LARGEST_COPIED_PIECE; end++)
      size += pieces.items[end].size;
    char *run = arena_bytes(arena, size);
    PUSH(arena, joined, (span){run, size});
    for (const span *piece = &pieces.items[first]; piece < &pieces.items[end]; run += piece++->size)
      if (piece->size) memcpy(run, piece->data, piece->size);
    if (end < pieces.count) PUSH(arena, joined, pieces.items[end]);
  }
  return joined;
}

onnx_pieces onnx_serialize(arena *arena, const onnx_model *model) {
  writer *w = &(writer){.arena = arena_create(arena)};
  put_integer(w, 1, model->ir_version);
  put_text(w, 2, model->producer);
  put_graph(w, 7, model->graph);
  put_opsets(w, 8, model->opsets);
  EACH (property, model->properties) put_property(w, 14, property.key, property.value);
  EACH (function, model->functions) put_function(w, function);
  const onnx_pieces pieces = coalesce(arena, w->pieces);
  arena_destroy(w->arena);
  return pieces;
}
