// Matrix products. Where the right operand is the same throughout the batch, the batch is just more rows.
#include "cpu/matvec.h"
#include "cpu/product.h"
#include "cpu/small_matrices.h"
#include "cpu/weights.h"

void pack_matmul(plan *plan, kernel *user, const stage *product) {
  view weights;
  if (!is_always_matvec(product) && constant_matrix(product, &weights)) pack_product(plan, user, &weights, 1, 1);
}

static bool repeats_over_batch(const recorder *in, const expression *right) {
  EACH (load, right->terms)
    for (int axis = 0; (load.kind == TERM_LOAD || load.kind == TERM_GATHER) && axis < right->space.rank - 2; axis++)
      if (size_of(in, load.view.strides[axis])) return false;
  return true;
}

void record_matmul(recorder *in, const kernel *chosen, stage *const *stages) {
  if (!packed_weights(chosen) && (record_matvec(in, stages[0]) || record_small_matrices(in, stages[0]))) return;
  const expression *left = &stages[0]->operands.items[0], *right = &stages[0]->operands.items[1];
  const shape *space = &stages[0]->epilogue.space;
  const int last = space->rank - 1;
  const axis_list rows = list_axes(axes_between(0, last));
  product *state = NEW(in->arena, product);
  *state = (product){.sheets = repeats_over_batch(in, right) ? 1 : count_along(in, space, axes_between(0, last - 1)),
                     .columns = size_of(in, space->dims[last]),
                     .taps = 1,
                     .depth = size_of(in, left->space.dims[last]),
                     .finish = finish_of(in, stages[0], rows, last),
                     .packed = packed_weights(chosen)};
  state->rows = count_along(in, space, axes_between(0, last)) / state->sheets;
  if (!state->packed) state->right = formula_compile(in, right, rows, list_axes(AXIS(last)), state->finish.lane);
  product_take_matrix(in, state, left, rows, last);
  product_record(in, state, state->left);
}
