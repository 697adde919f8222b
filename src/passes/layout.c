#include "passes/layout.h"

#include "base/size.h"

view layout_allocate(const layout *of, stoker_type type, shape shape, axis_order order, int alignment) {
  dim count;
  view placed = view_laid_out(of->program->dims, type, shape, order, MAX(alignment / type_size(type), 1), &count);
  placed.buffer = program_add_buffer(of->program, BUFFER_LOCAL, dim_times(count, type_size(type)));
  return placed;
}

static bool is_row_major(const axis_order *order, int rank) {
  for (int i = 0; i < rank; i++)
    if (order->axes[i] != i) return false;
  return true;
}

view layout_place(const layout *of, const value *x) {
  if (of->homes[x->id]) return *of->homes[x->id];
  const axis_order *order = &of->orders[x->id];
  return layout_allocate(of, x->storage, shape_of(x), *order,
                         is_row_major(order, rank_of(x)) ? 0 : of->options->row_alignment);
}

static void invert(const int *permutation, int rank, int *inverse) {
  for (int i = 0; i < rank; i++) inverse[permutation[i]] = i;
}

static axis_order infer_order(const layout *of, const node *maker, int rank) {
  if (maker->op == OP_CONV || maker->op == OP_POOL) return order_innermost(rank, 1);
  if (maker->op == OP_TRANSPOSE) {
    axis_order order = of->orders[input_of(maker, 0)->id];
    int inverse[MAX_RANK];
    invert(maker->as.transpose.permutation, rank, inverse);
    for (int i = 0; i < rank; i++) order.axes[i] = inverse[order.axes[i]];
    return order;
  }
  const bool inherits = maker->op != OP_RESHAPE && maker->op != OP_BROADCAST && maker->op != OP_MATMUL &&
                        maker->op != OP_ATTENTION && !op_is_host(maker->op);
  EACH (operand, maker->inputs)
    if (inherits && rank_of(operand) == rank && !is_row_major(&of->orders[operand->id], rank))
      return of->orders[operand->id];
  return order_row_major(rank);
}

static void infer_orders(layout *of, const graph *g) {
  EACH (parameter, g->parameters) of->orders[parameter->id] = order_row_major(rank_of(parameter));
  EACH (current, g->nodes) {
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++) infer_orders(of, current->bodies[i]);
    EACH (output, current->outputs) of->orders[output->id] = infer_order(of, current, rank_of(output));
  }
}

// A buffer is made by one segment, so a home reaches only the values of that segment.
static void offer_home(layout *of, const value *x, view home, const bool *in_reach) {
  if (in_reach[x->id] && !of->homes[x->id]) of->homes[x->id] = arena_copy(of->program->arena, &home, sizeof home);
}

static void offer_port(layout *of, const value *x, const bool *in_reach) {
  if (type_is_tensor(&x->type) && in_reach[x->id] && !of->homes[x->id])
    offer_home(of, x, layout_allocate(of, element_of(x), shape_of(x), order_row_major(rank_of(x)), 0), in_reach);
}

static void pass_home_back(layout *of, const node *maker, const bool *in_reach) {
  const value *result = result_of(maker);
  if (maker->op == OP_CONCAT) offer_home(of, result, layout_place(of, result), in_reach);
  if (!of->homes[result->id]) return;

  view home = *of->homes[result->id];
  if (maker->op == OP_CONCAT) {
    const int axis = maker->as.concat.axis;
    dim start = dim_constant(of->program->dims, 0);
    EACH (part, maker->inputs) {
      view share = home;
      view_slice_axis(&share, axis, start, dim_of(part, axis));
      if (shape_equal(&share.shape, &part->type.shape)) offer_home(of, part, share, in_reach);
      start = dim_add(start, dim_of(part, axis));
    }
  } else if (maker->op == OP_TRANSPOSE) {
    int inverse[MAX_RANK];
    invert(maker->as.transpose.permutation, rank_of(result), inverse);
    view_transpose(&home, inverse);
    offer_home(of, input_of(maker, 0), home, in_reach);
  } else if (maker->op == OP_RESHAPE && view_reshape(&home, shape_of(input_of(maker, 0)))) {
    offer_home(of, input_of(maker, 0), home, in_reach);
  }
}

static bool ends_segment(const node *of) { return op_is_host(of->op) && of->op != OP_CHECK; }

// Works back through the graph a segment at a time.
static void assign_homes(layout *of, const graph *g, bool *in_reach) {
  node *const *nodes = g->nodes.items;
  value_list ports = g->results;
  for (int end = g->nodes.count; end >= 0;) {
    int first = end;
    while (first > 0 && !ends_segment(nodes[first - 1])) first--;
    for (int i = first; i < end; i++)
      EACH (output, nodes[i]->outputs) in_reach[output->id] = true;
    EACH (wanted, ports) offer_port(of, wanted, in_reach);
    for (int i = end - 1; i >= first; i--)
      if (op_is_movement(nodes[i]->op)) pass_home_back(of, nodes[i], in_reach);
    for (int i = first; i < end; i++)
      EACH (output, nodes[i]->outputs) in_reach[output->id] = false;

    end = first - 1;
    if (end < 0) break;
    ports = nodes[end]->inputs;
    for (int i = 0; i < COUNT_OF(nodes[end]->bodies) && nodes[end]->bodies[i]; i++)
      assign_homes(of, nodes[end]->bodies[i], in_reach);
  }
}

layout plan_layout(module *module, program *program, const pass_options *options) {
  layout result = {program, options, NEW_ARRAY(module->arena, axis_order, module->value_count),
                   NEW_ARRAY(module->arena, view *, module->value_count)};
  infer_orders(&result, module->main);
  assign_homes(&result, module->main, NEW_ARRAY(module->arena, bool, module->value_count));
  return result;
}
