// A map after a product, which the passes could not make its epilogue: it has other axes than the result, as where
// windows are put back together or each sequence has a gate of its own. Its terms then follow the product's.
#include "cuda/product/wgmma.h"

// The only term by which the map reads the buffer, or -1.
static int find_reader(const expression *map, const buffer *memory) {
  int found = -1;
  for (int i = 0; i < map->terms.count; i++) {
    const term *next = &map->terms.items[i];
    if (!has_view(next) || next->view.buffer != memory) continue;
    if (found >= 0 || next->kind != TERM_LOAD) return -1;
    found = i;
  }
  return found;
}

// Takes a view in the product's epilogue to the map's axes, in the order of `like`.
static bool split_like(const product *problem, const view *like, view *subject) {
  return as_result_matrix(problem, subject) && view_reshape(subject, like->shape);
}

bool describe_map(product *problem, const view *written) {
  sequel *found = &problem->sequel;
  const expression *map = &found->stage->epilogue;
  found->reader = find_reader(map, written->buffer);
  if (found->reader < 0 || !type_is_float(written->type) || problem->conv.phases > 1) return false;
  view read = map->terms.items[found->reader].view;
  found->order = axes_in_order(all_axes(&map->space), &read);
  view_transpose(&read, found->order.axes);
  EACH (next, problem->work->epilogue.terms)
    if (has_view(&next) && !split_like(problem, &read, &next.view)) return false;

  dim_table *dims = problem->rows->table;
  found->first_column_axis = shape_split_before(&read.shape, read.shape.rank, written->shape.dims[1]);
  return found->first_column_axis >= 0 &&
         shape_product(dims, &read.shape, 0, found->first_column_axis) == problem->rows &&
         view_reshape(&read, written->shape) && view_equal(&read, written);
}

bool maps_whole_vectors(const product *problem) {
  const sequel *next = &problem->sequel;
  const coordinate columns = one_axis(next->order.axes[next->order.count - 1]);
  EACH (stored, next->stage->epilogue.stores)
    if (!dim_is(stored.view.strides[columns.axes[0]], 1)) return false;
  return widest_vector(problem->rows->table, &next->stage->epilogue, &columns, 8) == 8;
}

static expression join_epilogues(arena *arena, const product *problem) {
  const sequel *next = &problem->sequel;
  const expression *first = &problem->work->epilogue, *map = &next->stage->epilogue;
  view read = map->terms.items[next->reader].view;
  view_transpose(&read, next->order.axes);
  expression joined = {.space = read.shape};
  EACH (own, first->terms) {
    if (has_view(&own)) ASSERT(split_like(problem, &read, &own.view));
    PUSH(arena, joined.terms, own);
  }
  for (int i = 0; i < map->terms.count; i++) {
    term own = map->terms.items[i];
    for (int k = 0; k < own.operand_count; k++) own.operands[k] += first->terms.count;
    if (i == next->reader) own = (term){TERM_CALL, own.type, FN_CAST, 1, {first->stores.items->term}, .literal = {0}};
    if (has_view(&own)) view_transpose(&own.view, next->order.axes);
    PUSH(arena, joined.terms, own);
  }
  EACH (stored, map->stores) {
    view_transpose(&stored.view, next->order.axes);
    PUSH(arena, joined.stores, (store){stored.term + first->terms.count, stored.view});
  }
  return joined;
}

// The kernel's last stage stands in for the map meanwhile, so that it is blamed for an overflow.
void define_joined_epilogue(writer *w, const char *name, const product *problem, int span) {
  stage *const *original = w->stages;
  const int last = w->kernel->stage_count - 1, split = problem->sequel.first_column_axis;
  stage **stages = arena_copy(w->arena, original, (size_t)(last + 1) * sizeof(stage *)), joined = *problem->work;
  joined.epilogue = join_epilogues(w->arena, problem);
  stages[last] = &joined;
  w->stages = stages;
  walk how = {WALK(axis_range(0, split), axis_range(split, joined.epilogue.space.rank)), .reads_once = true};
  how.width = widest_vector(problem->rows->table, &joined.epilogue, &how.coordinates[1], span);
  define_expression(w, name, &joined.epilogue, how);
  w->stages = original;
}
