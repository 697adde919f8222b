// ONNX tensors as constants.
#include <inttypes.h>

#include "base/size.h"
#include "graph/packed.h"
#include "onnx/limits.h"
#include "onnx/lower.h"

static int64_t count_elements(const onnx_tensor *tensor) {
  EACH (size, tensor->sizes)
    if (size < 0) fail_invalid_model("tensor '%s' has a negative size", tensor->name);
  return size_product(tensor->sizes.items, tensor->sizes.count);
}

static value *import_dense(graph *g, const onnx_tensor *tensor) {
  const int bits = type_bits(require_type(tensor->type));
  const int64_t count = count_elements(tensor), bytes = size_add(size_mul(count, bits), 7) / 8;
  if (!tensor->recipe && tensor->raw.size != (uint64_t)bytes)
    fail_invalid_model("tensor '%s' holds %zu bytes, but its shape needs %" PRId64, tensor->name, tensor->raw.size,
                       bytes);
  const value_type type = tensor_type(require_type(tensor->type),
                                      shape_from_sizes(g->module->dims, tensor->sizes.items, tensor->sizes.count));
  value *stored = tensor->recipe ? ir_from_recipe(g, tensor->recipe)
                  : bits < 8     ? ir_constant(g, STOKER_UINT8, SHAPE(ir_dim(g, bytes)), tensor->raw.data)
                                 : ir_constant(g, type.element, type.shape, tensor->raw.data);
  return bits < 8 ? ir_narrow_constant(g, stored, type) : stored;
}

static const char *sparse_elements(graph *g, const onnx_tensor *tensor) {
  const int64_t total = count_elements(tensor), width = type_size(require_type(tensor->type));
  if (size_mul(total, width) > LARGEST_SPARSE_TENSOR)
    fail(STOKER_UNSUPPORTED, "Store it dense, as external data.", "sparse tensor '%s' takes more than 2 GiB when dense",
         tensor->name);
  char *dense = NEW_ARRAY(g->module->arena, char, size_mul(total, width));
  const int64_t count = count_elements(tensor->sparse_values);
  if (!count) return dense;

  const onnx_tensor *indices = tensor->sparse_indices;
  const int coordinates = indices && indices->sizes.count == 2 ? tensor->sizes.count : 1;
  if (!indices || indices->type != STOKER_INT64 || count_elements(indices) != size_mul(count, coordinates))
    fail_invalid_model("sparse tensor '%s' lacks an INT64 index for each value", tensor->name);
  const int64_t *limits = indices->sizes.count == 2 ? tensor->sizes.items : &total;
  const char *values = value_data(g->module, import_dense(g, tensor->sparse_values));
  const char *positions = value_data(g->module, import_dense(g, indices));
  for (int64_t i = 0; i < count; i++) {
    int64_t offset = 0;
    for (int axis = 0; axis < coordinates; axis++) {
      const int64_t position = scalar_load(STOKER_INT64, positions, i * coordinates + axis).i;
      if (position < 0 || position >= limits[axis])
        fail_invalid_model("sparse tensor '%s' has an index out of range", tensor->name);
      offset = offset * limits[axis] + position;
    }
    memcpy(dense + offset * width, values + i * width, (size_t)width);
  }
  return dense;
}

value *import_tensor(graph *g, const onnx_tensor *tensor) {
  g->module->stored_elements = size_add(g->module->stored_elements, count_elements(tensor));
  if (!tensor->sparse_values) return import_dense(g, tensor);
  const char *elements = sparse_elements(g, tensor);
  const shape sizes = shape_from_sizes(g->module->dims, tensor->sizes.items, tensor->sizes.count);
  return ir_constant(g, require_type(tensor->type), sizes, elements);
}
