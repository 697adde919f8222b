#include "stage/stage.h"

#include <inttypes.h>

const view *plain_load(const expression *operand) {
  const term *only = operand->terms.items;
  return operand->terms.count == 1 && only->kind == TERM_LOAD && only->view.buffer ? &only->view : NULL;
}

static bool term_equal(const term *a, const term *b) {
  return a->kind == b->kind && a->type == b->type && a->fn == b->fn && a->literal.u == b->literal.u &&
         a->operand_count == b->operand_count && !memcmp(a->operands, b->operands, sizeof a->operands) &&
         !memcmp(a->index_strides, b->index_strides, sizeof a->index_strides) &&
         !memcmp(a->index_limits, b->index_limits, sizeof a->index_limits) &&
         (!has_view(a) || view_equal(&a->view, &b->view));
}

void expression_tidy(arena *arena, expression *of, int root) {
  term *terms = of->terms.items;
  bool *used = NEW_ARRAY(arena, bool, of->terms.count);
  if (!of->stores.count) used[root] = true;
  EACH (stored, of->stores) used[stored.term] = true;
  for (int i = of->terms.count - 1; i >= 0; i--)
    for (int k = 0; used[i] && k < terms[i].operand_count; k++) used[terms[i].operands[k]] = true;

  int *moved_to = NEW_ARRAY(arena, int, of->terms.count), kept = 0;
  for (int i = 0; i < of->terms.count; i++) {
    if (!used[i]) continue;
    term current = terms[i];
    for (int k = 0; k < current.operand_count; k++) current.operands[k] = moved_to[current.operands[k]];
    while (moved_to[i] < kept && !term_equal(&terms[moved_to[i]], &current)) moved_to[i]++;
    if (moved_to[i] == kept) terms[kept++] = current;
  }
  of->terms.count = kept;
  for (int i = 0; i < of->stores.count; i++) of->stores.items[i].term = moved_to[of->stores.items[i].term];
}

static const expression *expression_at(const stage *of, int index) {
  return index < of->operands.count ? &of->operands.items[index] : &of->epilogue;
}

void stage_for_each_view(const stage *of, void (*visit)(const view *, bool written, void *), void *context) {
  for (int e = 0; e <= of->operands.count; e++) {
    const expression *part = expression_at(of, e);
    for (int i = 0; i < part->terms.count; i++)
      if (has_view(&part->terms.items[i])) visit(&part->terms.items[i].view, false, context);
    for (int i = 0; i < part->stores.count; i++) visit(&part->stores.items[i].view, true, context);
  }
}

typedef struct dim_visitor {
  void (*visit)(dim, void *);
  void *context;
} dim_visitor;

static void visit_dims(const dim_visitor *visitor, const dim *dims, int count) {
  for (int i = 0; i < count; i++) visitor->visit(dims[i], visitor->context);
}

static void visit_view_dims(const view *of, bool written, void *visitor) {
  (void)written;
  visit_dims(visitor, of->strides, of->shape.rank);
  visit_dims(visitor, &of->offset, 1);
}

void stage_for_each_dim(const stage *of, void (*visit)(dim, void *), void *context) {
  dim_visitor visitor = {visit, context};
  stage_for_each_view(of, visit_view_dims, &visitor);
  if (of->op == OP_CONV) visit_dims(&visitor, of->as.conv.window.before, of->as.conv.window.rank);
  if (of->op == OP_POOL) visit_dims(&visitor, of->as.pool.window.before, of->as.pool.window.rank);
  for (int e = 0; e <= of->operands.count; e++) {
    const expression *part = expression_at(of, e);
    visit_dims(&visitor, part->space.dims, part->space.rank);
    EACH (current, part->terms) {
      if (current.kind != TERM_GATHER) continue;
      visit_dims(&visitor, current.index_strides, current.operand_count);
      visit_dims(&visitor, current.index_limits, current.operand_count);
    }
  }
}

static void print_view(text *out, const view *of) {
  shape strides = {.rank = of->shape.rank};
  memcpy(strides.dims, of->strides, sizeof strides.dims);
  static const char letters[] = {[BUFFER_LOCAL] = 'l', [BUFFER_SLOT] = 's', [BUFFER_CONSTANT] = 'c'};
  if (of->buffer) text_add(out, "%c%d:", letters[of->buffer->kind], of->buffer->id);
  text_add(out, "%s%s", of->buffer ? stoker_type_name(of->type) : "index", shape_format(out->arena, &strides));
  if (dim_is(of->offset, 0)) return;
  text_add(out, "+");
  dim_print(out, of->offset);
}

static void print_expression(text *out, const char *role, const expression *of) {
  text_add(out, "  %s%s", role, shape_format(out->arena, &of->space));
  for (int i = 0; i < of->terms.count; i++) {
    const term *current = &of->terms.items[i];
    text_add(out, " t%d=", i);
    if (current->kind == TERM_RESULT) text_add(out, "result");
    if (current->kind == TERM_CALL) text_add(out, "%s", function_name(current->fn));
    if (current->kind == TERM_LITERAL && type_is_float(current->type)) text_add(out, "%g", current->literal.f);
    if (current->kind == TERM_LITERAL && !type_is_float(current->type)) text_add(out, "%" PRId64, current->literal.i);
    if (has_view(current)) print_view(out, &current->view);
    for (int k = 0; k < current->operand_count; k++)
      text_add(out, "%st%d%s", k ? "" : "(", current->operands[k], k + 1 < current->operand_count ? "," : ")");
  }
  EACH (stored, of->stores) {
    text_add(out, " t%d->", stored.term);
    print_view(out, &stored.view);
  }
  text_add(out, "\n");
}

void stage_print(text *out, const stage *of) {
  text_add(out, "%s\n", op_name(of->op));
  for (int i = 0; i < of->operands.count; i++) print_expression(out, "operand", &of->operands.items[i]);
  print_expression(out, "epilogue", &of->epilogue);
}
