// An ONNX file as plain structs. Nothing is interpreted here, and weights stay where they are in the file.
#pragma once

#include "base/os.h"
#include "graph/graph.h"

typedef VEC(const char *) name_list;
typedef VEC(int64_t) integer_list;

typedef struct onnx_tensor {
  const char *name;
  int type;  // ONNX's number, which may be none of Stoker's types
  integer_list sizes;
  span raw;                     // little-endian elements; those narrower than a byte are packed
  int weight;                   // 1 + its index in the engine's store of weights, or 0
  const struct recipe *recipe;  // of such a weight, for the importer, which then needs no `raw`
  struct {
    const char *location;  // NULL unless the data is in another file
    int64_t offset, length;
  } external;
  // A sparse tensor has no data of its own. Its indices are offsets [n] or positions [n,rank].
  struct onnx_tensor *sparse_values, *sparse_indices;
} onnx_tensor;

typedef struct onnx_dim {
  int64_t size;  // -1 if dynamic
  const char *name;
} onnx_dim;

// A ValueInfoProto, or the type in an attribute.
typedef struct onnx_port {
  const char *name;
  stoker_kind kind;
  bool optional, has_shape;
  int type;  // 0 if it is missing or is not built from tensors
  VEC(onnx_dim) dims;
} onnx_port;
typedef VEC(onnx_port *) port_list;

typedef enum onnx_attribute_kind {
  ATTRIBUTE_UNSTATED = 0,
  ATTRIBUTE_FLOAT = 1,
  ATTRIBUTE_INTEGER = 2,
  ATTRIBUTE_STRING = 3,
  ATTRIBUTE_TENSOR = 4,
  ATTRIBUTE_GRAPH = 5,
  ATTRIBUTE_FLOATS = 6,
  ATTRIBUTE_INTEGERS = 7,
  ATTRIBUTE_STRINGS = 8,
  ATTRIBUTE_SPARSE_TENSOR = 11,
  ATTRIBUTE_TYPE = 13,
} onnx_attribute_kind;

// A single number or string is a list of one.
typedef struct onnx_attribute {
  const char *name;
  const char *reference;  // in a function's body: the name of the caller's attribute that this stands for
  integer_list integers;
  VEC(float) floats;
  VEC(span) strings;
  onnx_tensor *tensor;
  struct onnx_graph *graph;
  onnx_port *type;
  onnx_attribute_kind kind;  // only for writing it back
} onnx_attribute;
typedef VEC(onnx_attribute *) attribute_list;

typedef struct onnx_node {
  const char *name, *op_type;
  const char *domain;  // "" for ONNX's own
  const char *overload;
  name_list inputs, outputs;
  attribute_list attributes;
} onnx_node;

typedef struct onnx_graph {
  VEC(onnx_node *) nodes;
  VEC(onnx_tensor *) initializers;
  port_list inputs, outputs, annotations;
  const char *name;  // may be NULL
} onnx_graph;

typedef struct onnx_opset {
  const char *domain;
  int64_t version;
} onnx_opset;
typedef VEC(onnx_opset) opset_list;

typedef struct onnx_function {
  const char *name, *domain, *overload;
  opset_list opsets;
  attribute_list defaults;
  onnx_graph body;            // its ports have names only
  name_list attribute_names;  // those with no default
} onnx_function;

typedef struct onnx_property {
  const char *key, *value;
} onnx_property;

typedef struct onnx_model {
  int64_t ir_version;
  const char *producer;
  opset_list opsets;
  VEC(onnx_property) properties;
  VEC(onnx_function *) functions;
  name_list external_files;  // each location once; see external.h
  VEC(onnx_tensor *) external_tensors;
  onnx_graph *graph;
} onnx_model;

// `bytes` must outlive the result. Absent names are "".
onnx_model *onnx_parse(arena *arena, span bytes);
