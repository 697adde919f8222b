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

void expression_tidy(arena *arena, expression *expression, int root) {
  term *terms = expression->terms.items;
  bool *used = NEW_ARRAY(arena, bool, expression->terms.count);
  if (!expression->stores.count) used[root] = true;
  EACH (stored, expression->stores) used[stored.term] = true;
  for (int i = expression->terms.count - 1; i >= 0; i--)
    for (int k = 0; used[i] && k < terms[i].operand_count; k++) used[terms[i].operands[k]] = true;

  int *moved_to = NEW_ARRAY(arena, int, expression->terms.count), kept = 0;
  for (int i = 0; i < expression->terms.count; i++) {
    if (!used[i]) continue;
    term current = terms[i];
    for (int k = 0; k < current.operand_count; k++) current.operands[k] = moved_to[current.operands[k]];
    while (moved_to[i] < kept && !term_equal(&terms[moved_to[i]], &current)) moved_to[i]++;
    if (moved_to[i] == kept) terms[kept++] = current;
  }
  expression->terms.count = kept;
  for (int i = 0; i < expression->stores.count; i++)
    expression->stores.items[i].term = moved_to[expression->stores.items[i].term];
}

static const expression *expression_at(const stage *stage, int index) {
  return index < stage->operands.count ? &stage->operands.items[index] : &stage->epilogue;
}

void stage_for_each_view(const stage *stage, void (*visit)(const view *, bool written, void *), void *context) {
  for (int e = 0; e <= stage->operands.count; e++) {
    const expression *part = expression_at(stage, e);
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

static void visit_view_dims(const view *view, bool written, void *visitor) {
  (void)written;
  visit_dims(visitor, view->strides, view->shape.rank);
  visit_dims(visitor, &view->offset, 1);
}

void stage_for_each_dim(const stage *stage, void (*visit)(dim, void *), void *context) {
  dim_visitor visitor = {visit, context};
  stage_for_each_view(stage, visit_view_dims, &visitor);
  if (stage->op == OP_CONV) visit_dims(&visitor, stage->as.conv.window.before, stage->as.conv.window.rank);
  if (stage->op == OP_POOL) visit_dims(&visitor, stage->as.pool.window.before, stage->as.pool.window.rank);
  for (int e = 0; e <= stage->operands.count; e++) {
    const expression *part = expression_at(stage, e);
    visit_dims(&visitor, part->space.dims, part->space.rank);
    EACH (current, part->terms) {
      if (current.kind != TERM_GATHER) continue;
      visit_dims(&visitor, current.index_strides, current.operand_count);
      visit_dims(&visitor, current.index_limits, current.operand_count);
    }
  }
}

static void print_view(text *out, const view *view) {
  shape strides = {.rank = view->shape.rank};
  memcpy(strides.dims, view->strides, sizeof strides.dims);
  static const char letters[] = {[BUFFER_LOCAL] = 'l', [BUFFER_SLOT] = 's', [BUFFER_CONSTANT] = 'c'};
  if (view->buffer) text_add(out, "%c%d:", letters[view->buffer->kind], view->buffer->id);
  text_add(out, "%s%s", view->buffer ? stoker_type_name(view->type) : "index", shape_format(out->arena, &strides));
  if (dim_is(view->offset, 0)) return;
  text_add(out, "+");
  dim_print(out, view->offset);
}

static void print_expression(text *out, const char *role, const expression *expression) {
  text_add(out, "  %s%s", role, shape_format(out->arena, &expression->space));
  for (int i = 0; i < expression->terms.count; i++) {
    const term *current = &expression->terms.items[i];
    text_add(out, " t%d=", i);
    if (current->kind == TERM_RESULT) text_add(out, "result");
    if (current->kind == TERM_CALL) text_add(out, "%s", function_name(current->fn));
    if (current->kind == TERM_LITERAL && type_is_float(current->type)) text_add(out, "%g", current->literal.f);
    if (current->kind == TERM_LITERAL && !type_is_float(current->type)) text_add(out, "%" PRId64, current->literal.i);
    if (has_view(current)) print_view(out, &current->view);
    for (int k = 0; k < current->operand_count; k++)
      text_add(out, "%st%d%s", k ? "" : "(", current->operands[k], k + 1 < current->operand_count ? "," : ")");
  }
  EACH (stored, expression->stores) {
    text_add(out, " t%d->", stored.term);
    print_view(out, &stored.view);
  }
  text_add(out, "\n");
}

void stage_print(text *out, const stage *stage) {
  text_add(out, "%s\n", op_name(stage->op));
  for (int i = 0; i < stage->operands.count; i++) print_expression(out, "operand", &stage->operands.items[i]);
  print_expression(out, "epilogue", &stage->epilogue);
}
