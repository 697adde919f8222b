#include "cuda/rows/scaling.h"

static bool describe_peak(const stage *peak, scaling *found) {
  if (!peak || peak->op != OP_REDUCE || peak->as.reduce.combiner != COMBINE_MAX || peak->as.reduce.axes != AXIS(1) ||
      peak->result_type != STOKER_FLOAT32 || peak->epilogue.space.rank != 2)
    return false;
  EACH (next, peak->epilogue.terms)
    if (has_view(&next)) return false;
  const expression *x = peak->operands.items;
  const term *load = x->terms.items;
  found->rows = &load->view;
  found->absolute = x->terms.count == 2 && load[1].kind == TERM_CALL && load[1].fn == FN_ABS;
  return x->terms.count == 1 + found->absolute && load->kind == TERM_LOAD && load->view.buffer &&
         view_is_dense(found->rows);
}

// The store whose column the term repeats along the rows; or NULL.
static const store *store_repeated_by(const term *load, const expression *writer) {
  for (const store *next = writer->stores.items; next < writer->stores.items + writer->stores.count; next++)
    if (load->kind == TERM_LOAD && load->view.buffer == next->view.buffer && load->view.type == next->view.type &&
        load->view.offset == next->view.offset && load->view.strides[0] == next->view.strides[0] &&
        dim_is(load->view.strides[1], 0))
      return next;
  return NULL;
}

// Its terms start with the two loads and their product, and later ones use neither load, nor any other.
static bool describe_map(const stage *map, scaling *found) {
  if (!map || map->op != OP_MAP || map->epilogue.terms.count < 3) return false;
  const term *terms = map->epilogue.terms.items;
  found->product = &terms[2];
  for (int i = 3; i < map->epilogue.terms.count; i++) {
    if (has_view(&terms[i])) return false;
    for (int k = 0; k < terms[i].operand_count; k++)
      if (terms[i].operands[k] < 2) return false;
  }
  EACH (next, map->epilogue.stores)
    if (next.term < 2) return false;
  return terms[0].kind == TERM_LOAD && view_equal(&terms[0].view, found->rows) && terms[2].kind == TERM_CALL &&
         terms[2].fn == FN_MUL && terms[2].operands[0] != terms[2].operands[1] &&
         (found->gain = store_repeated_by(&terms[1], &found->peak->epilogue));
}

bool describe_scaling(const stage *peak, const stage *map, scaling *found) {
  *found = (scaling){.peak = peak, .map = map};
  return describe_peak(peak, found) && describe_map(map, found);
}

bool stores_rows(const store *made, const scaling *scaled) {
  view reshaped = made->view;
  return view_is_dense(&reshaped) &&
         shape_count(reshaped.offset->table, &reshaped.shape) ==
             shape_count(reshaped.offset->table, &scaled->rows->shape) &&
         view_reshape(&reshaped, scaled->rows->shape) && view_equal(&reshaped, scaled->rows);
}

int scaling_width(const scaling *scaled, int limit) {
  const coordinate along = one_axis(1);
  return widest_vector(scaled->rows->offset->table, &scaled->map->epilogue, &along, limit);
}

void define_scaling(writer *w, const scaling *scaled, int width) {
  expression gain = scaled->peak->epilogue;
  gain.stores.items = (store *)scaled->gain, gain.stores.count = 1;
  define_number(w, "ABSOLUTE", scaled->absolute);
  define_expression(w, "Peak", &scaled->peak->epilogue, (walk){WALK(one_axis(0))});
  define_expression(w, "Gain", &gain, (walk){WALK(one_axis(0)), .keep = true});
  define_expression(w, "Scaled", &scaled->map->epilogue,
                    (walk){WALK(one_axis(0), one_axis(1)), .width = width, .staged = scaled->product});
}
