#include "stage/work.h"

#include <math.h>

double element_count(const shape *shape, const int64_t *symbols) {
  double count = 1;
  for (int axis = 0; axis < shape->rank; axis++) count *= (double)dim_evaluate(shape->dims[axis], symbols);
  return count;
}

static double size_along(const expression *expression, int axis, const int64_t *symbols) {
  return fmax((double)dim_evaluate(expression->space.dims[axis < 0 ? axis + expression->space.rank : axis], symbols),
              1);
}

double stage_flops(const stage *stage, const int64_t *symbols) {
  const expression *operands = stage->operands.items;
  const double results = element_count(&stage->epilogue.space, symbols);
  switch (stage->op) {
    case OP_SCALED_MATMUL:
    case OP_MATMUL:
    case OP_GROUPED_MATMUL:
    case OP_PACKED_MATMUL: return 2 * results * size_along(&operands[0], -1, symbols);
    case OP_CONV: {
      const double weights = element_count(&operands[1].space, symbols);
      const expression *walked = stage->as.conv.transposed ? &operands[0] : &stage->epilogue;
      return 2 * weights * element_count(&walked->space, symbols) / size_along(walked, 1, symbols);
    }
    case OP_RECURRENT:
      return 2 * element_count(&operands[0].space, symbols) * size_along(&stage->epilogue, -1, symbols);
    case OP_ATTENTION:
      return 2 * size_along(&operands[1], 2, symbols) * (element_count(&operands[0].space, symbols) + results);
    default: return 0;
  }
}

double view_bytes(const view *used, const int64_t *symbols) {
  double bytes = used->buffer ? (double)type_size(used->type) : 0;
  for (int axis = 0; axis < used->shape.rank; axis++)
    if (dim_evaluate(used->strides[axis], symbols)) bytes *= (double)dim_evaluate(used->shape.dims[axis], symbols);
  return bytes;
}
