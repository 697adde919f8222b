// Sources, elementwise ops and movement.
#include "graph/reference.h"

#include <inttypes.h>
#include <math.h>

int64_t reference_index(int64_t index, int64_t size) {
  if (index < -size || index >= size)
    fail(STOKER_INVALID_ARGUMENT, "Check the inputs that hold indices, such as token ids.",
         "index %" PRId64 " is out of range for an axis of size %" PRId64, index, size);
  return index < 0 ? index + size : index;
}

static void copy_element(const tensor *to, int64_t to_offset, const tensor *from, const int64_t *position) {
  const int64_t size = type_size(to->type);
  memcpy((char *)to->data + to_offset * size, (const char *)from->data + tensor_offset(from, position) * size,
         (size_t)size);
}

static void map(function fn, const tensor *inputs, const tensor *result) {
  const int arity = function_arity(fn);
  for (int64_t position = tensor_count(result) - 1; position >= 0; position--) {
    scalar operands[3] = {0};
    for (int i = 0; i < arity; i++) operands[i] = tensor_get(&inputs[i], position);
    scalar_store(result->type, result->data, position,
                 function_apply(fn, inputs[arity - 1].type, result->type, operands));
  }
}

static double real_at(const tensor *x, int64_t position) {
  return scalar_cast(x->type, STOKER_FLOAT64, tensor_get(x, position)).f;
}

static double saturate(double x, stoker_type type) {
  const bool real = type_is_float(type);
  const double low =
      real ? -type_largest(type) : scalar_cast(type, STOKER_FLOAT64, combiner_identity(COMBINE_MAX, type)).f;
  const double high =
      real ? type_largest(type) : scalar_cast(type, STOKER_FLOAT64, combiner_identity(COMBINE_MIN, type)).f;
  return x < low ? low : x > high ? high : x;
}

static scalar quantize(const tensor *inputs, int64_t position, stoker_type to) {
  const stoker_type from = inputs[0].type;
  const double steps =
      function_apply(FN_DIV, from, from, (scalar[]){tensor_get(&inputs[0], position), tensor_get(&inputs[1], position)})
          .f;
  const double zero = real_at(&inputs[2], position), rounded = type_is_float(to) ? steps : nearbyint(steps);
  // Adding a zero would lose the sign of -0.
  return scalar_cast(STOKER_FLOAT64, to, (scalar){.f = saturate(zero != 0 ? rounded + zero : rounded, to)});
}

static scalar dequantize(const tensor *inputs, int64_t position) {
  return (scalar){.f = (real_at(&inputs[0], position) - real_at(&inputs[2], position)) * real_at(&inputs[1], position)};
}

// Turns a position in the result into the input that supplies it and the position there.
static const tensor *find_source(op op, const attributes *as, const tensor *inputs, const int64_t *position,
                                 int64_t offset, int64_t *from, const int64_t *symbols) {
  const tensor *x = inputs, *index = inputs + 1;
  for (int axis = 0; axis < x->rank; axis++) {
    const int64_t here = position[axis];
    switch (op) {
      case OP_TRANSPOSE: from[as->transpose.permutation[axis]] = here; break;
      case OP_BROADCAST: from[axis] = x->sizes[axis] == 1 ? 0 : here; break;
      case OP_SLICE:
        from[axis] = dim_evaluate(as->slice.start[axis], symbols) + here * dim_evaluate(as->slice.step[axis], symbols);
        break;
      case OP_GATHER:
        from[axis] = HAS_AXIS(as->gather.axes, axis) ? reference_index(tensor_get(index++, offset).i, x->sizes[axis])
                     : x->sizes[axis] == 1           ? 0
                                                     : here;
        break;
      case OP_PAD:
        from[axis] = here - dim_evaluate(as->pad.before[axis], symbols);
        if (from[axis] < 0 || from[axis] >= x->sizes[axis]) return &inputs[1];
        break;
      default: from[axis] = here;
    }
  }
  if (op == OP_CONCAT)
    for (const int axis = as->concat.axis; from[axis] >= x->sizes[axis]; x++) from[axis] -= x->sizes[axis];
  return x;
}

static void move(op op, const attributes *as, const tensor *inputs, const tensor *result, const int64_t *symbols) {
  int64_t position[MAX_RANK] = {0}, from[MAX_RANK] = {0}, offset = 0;
  do {
    copy_element(result, offset, find_source(op, as, inputs, position, offset, from, symbols), from);
    offset++;
  } while (next_position(position, result->sizes, result->rank));
}

void reference_apply(op op, const attributes *as, const tensor *inputs, int input_count, const tensor *result,
                     const int64_t *symbols) {
  const int64_t count = tensor_count(result);
  if (!count) return;
  if (op_is_skeleton(op)) {
    reference_skeleton(op, as, inputs, input_count, result, symbols);
  } else if (op == OP_DIMS || op == OP_IOTA) {
    for (int64_t position = 0; position < count; position++)
      scalar_store(result->type, result->data, position,
                   (scalar){.i = op == OP_IOTA ? position : dim_evaluate(as->dims.items[position], symbols)});
  } else if (op == OP_MAP) {
    map(as->map, inputs, result);
  } else if (op == OP_QUANTIZE || op == OP_DEQUANTIZE) {
    for (int64_t position = 0; position < count; position++)
      scalar_store(result->type, result->data, position,
                   op == OP_QUANTIZE ? quantize(inputs, position, result->type) : dequantize(inputs, position));
  } else if (op == OP_RESHAPE) {
    memcpy(result->data, inputs->data, tensor_bytes(result));
  } else {
    ASSERT(op == OP_GATHER || op_is_movement(op));
    move(op, as, inputs, result, symbols);
  }
}
