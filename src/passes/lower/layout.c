#include "passes/lower/layout.h"

#include "base/size.h"
#include "passes/match.h"

view layout_allocate(const layout *layout, stoker_type type, shape shape, axis_order order, int alignment) {
  dim count;
  view placed = view_laid_out(layout->program->dims, type, shape, order, MAX(alignment / type_size(type), 1), &count);
  placed.buffer = program_add_buffer(layout->program, BUFFER_LOCAL, dim_times(count, type_size(type)));
  return placed;
}

static bool is_row_major(const axis_order *order, int rank) {
  for (int i = 0; i < rank; i++)
    if (order->axes[i] != i) return false;
  return true;
}

view layout_allocate_for(const layout *layout, const value *x) {
  const axis_order *order = &layout->orders[x->id];
  const bool image = rank_of(x) > 2 && order->axes[rank_of(x) - 1] == 1 && !dim_is(dim_of(x, 1), 1);
  return layout_allocate(layout, x->storage, shape_of(x), *order, image ? layout->options->row_alignment : 0);
}

view layout_place(const layout *layout, const value *x) {
  return layout->homes[x->id] ? *layout->homes[x->id] : layout_allocate_for(layout, x);
}

view concat_share(const node *concat, view whole, const value *part, dim *start) {
  const int axis = concat->as.concat.axis;
  view_slice_axis(&whole, axis, *start, dim_of(part, axis));
  *start = dim_add(*start, dim_of(part, axis));
  for (int i = 0; i < rank_of(part); i++) view_slice_axis(&whole, i, dim_constant((*start)->table, 0), dim_of(part, i));
  return whole;
}

// ---- Orders ----

static axis_order order_after_transpose(axis_order order, const node *transpose, int rank) {
  int inverse[MAX_RANK];
  invert_permutation(transpose->as.transpose.permutation, rank, inverse);
  for (int i = 0; i < rank; i++) order.axes[i] = inverse[order.axes[i]];
  return order;
}

// The result's axes that a reshape splits an axis of its input into: from `*first` up to the one returned, or else 0.
static int parts_after_reshape(const node *reshape, int axis, int *first) {
  const shape *from = &input_of(reshape, 0)->type.shape, *to = &result_of(reshape)->type.shape;
  dim_table *dims = from->dims[axis]->table;
  const dim inner = shape_product(dims, from, axis + 1, from->rank), with_it = dim_mul(inner, from->dims[axis]);
  int end = to->rank;
  while (end && shape_product(dims, to, end, to->rank) != inner) end--;
  for (*first = end - 1; *first >= 0; --*first)
    if (shape_product(dims, to, *first, to->rank) == with_it) return end;
  return 0;
}

// The innermost axis stays so, if it survives whole or in parts.
static axis_order order_after_reshape(const axis_order *order, const node *reshape, int rank) {
  const int old_rank = rank_of(input_of(reshape, 0));
  axis_order found = order_row_major(rank);
  if (is_row_major(order, old_rank)) return found;
  for (int axis = 0; axis < rank; axis++)
    if (axis_before_reshape(reshape, axis) == order->axes[old_rank - 1]) return order_innermost(rank, axis);
  int first;
  const int end = parts_after_reshape(reshape, order->axes[old_rank - 1], &first);
  for (int i = first; end && i < rank; i++) found.axes[i] = first + (i - first + end - first) % (rank - first);
  return found;
}

static axis_order infer_order(const layout *layout, const node *maker, int rank) {
  const axis_order *first = maker->inputs.count ? &layout->orders[input_of(maker, 0)->id] : NULL;
  switch (maker->op) {
    case OP_CONV:
    case OP_POOL: return order_innermost(rank, 1);
    case OP_SCALED_MATMUL:
    case OP_MATMUL:
    case OP_GROUPED_MATMUL:
    case OP_PACKED_MATMUL: return order_row_major(rank);
    case OP_ATTENTION: return (axis_order){{0, 2, 1, 3}};  // the heads of one position together, for the next matmul
    case OP_TRANSPOSE: return order_after_transpose(*first, maker, rank);
    case OP_RESHAPE: return order_after_reshape(first, maker, rank);
    default:
      EACH (operand, maker->inputs)
        if (rank_of(operand) == rank && !made_by(operand, OP_BROADCAST) &&
            !is_row_major(&layout->orders[operand->id], rank))
          return layout->orders[operand->id];
      return order_row_major(rank);
  }
}

static void infer_orders(layout *layout, const fusion *groups, const graph *g, bool enabled) {
  EACH (parameter, g->parameters) layout->orders[parameter->id] = order_row_major(rank_of(parameter));
  EACH (current, g->nodes) {
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++)
      infer_orders(layout, groups, current->bodies[i], enabled);
    EACH (output, current->outputs) {
      // All that a stage stores is in the order in which its skeleton works.
      const group *fused = groups->group_of[output->id];
      const node *leader = fused && op_is_skeleton(fused->members.items[0]->op) ? fused->members.items[0] : current;
      layout->orders[output->id] = enabled && !op_is_host(current->op) && !output->is_constant
                                       ? infer_order(layout, leader, rank_of(output))
                                       : order_row_major(rank_of(output));
    }
  }
}

// ---- Homes ----

// A buffer is made by one segment, so a home reaches only the values of that segment.
static void offer_home(layout *layout, const value *x, view home, const bool *in_reach) {
  if (in_reach[x->id] && !layout->homes[x->id] && holds_faithfully(home.type, x))
    layout->homes[x->id] = arena_copy(layout->program->arena, &home, sizeof home);
}

const value *private_root(const value *x, view *place) {
  while (x->use_count == 1 && view_undo(place, x->producer)) x = input_of(x->producer, 0);
  return x;
}

// Scatters in a chain update one buffer. The home goes no further back, where others might read it after them.
static void share_with_earlier_scatter(layout *layout, const node *scatter, const bool *in_reach) {
  const value *result = result_of(scatter);
  if (!made_by(movement_root(input_of(scatter, 0)), OP_SCATTER)) return;
  view home = layout_place(layout, result);
  offer_home(layout, result, home, in_reach);
  const value *earlier = private_root(input_of(scatter, 0), &home);
  if (made_by(earlier, OP_SCATTER) && earlier->use_count == 1) offer_home(layout, earlier, home, in_reach);
}

static void pass_home_back(layout *layout, const node *maker, const bool *in_reach) {
  const value *result = result_of(maker);
  if (maker->op == OP_CONCAT) offer_home(layout, result, layout_place(layout, result), in_reach);
  if (!layout->homes[result->id]) return;

  view home = *layout->homes[result->id];
  dim start = dim_constant(layout->program->dims, 0);
  if (maker->op == OP_CONCAT) {
    EACH (part, maker->inputs) offer_home(layout, part, concat_share(maker, home, part, &start), in_reach);
  } else if (view_undo(&home, maker)) {
    offer_home(layout, input_of(maker, 0), home, in_reach);
  }
}

static void assign_segment(layout *layout, node *const *nodes, int count, const bool *is_port, bool *in_reach) {
  for (int i = 0; i < count; i++)
    EACH (x, nodes[i]->outputs) {
      in_reach[x->id] = true;
      if (!is_port[x->id]) continue;
      const view whole =
          layout_allocate(layout, element_of(x), shape_with_room(layout, x), order_row_major(rank_of(x)), 0);
      offer_home(layout, x, without_room(layout, x, whole), in_reach);
    }
  for (int i = count - 1; i >= 0; i--) {
    if (op_is_movement(nodes[i]->op)) pass_home_back(layout, nodes[i], in_reach);
    if (nodes[i]->op == OP_SCATTER) share_with_earlier_scatter(layout, nodes[i], in_reach);
  }
  for (int i = 0; i < count; i++)
    EACH (x, nodes[i]->outputs) in_reach[x->id] = false;
}

// Works back through the graph a segment at a time, so that every port is known before what is to fill it.
static void assign_homes(layout *layout, const graph *g, bool *is_port, bool *in_reach) {
  EACH (result, g->results) is_port[result->id] = true;
  for (int end = g->nodes.count, position = end - 1; end > 0; position--) {
    const node *host = position >= 0 ? g->nodes.items[position] : NULL;
    if (host && !ends_segment(host)) continue;
    assign_segment(layout, g->nodes.items + (position + 1), end - (position + 1), is_port, in_reach);
    end = position;
    if (!host) break;
    EACH (operand, host->inputs) is_port[operand->id] = true;
    for (int i = 0; i < COUNT_OF(host->bodies) && host->bodies[i]; i++)
      assign_homes(layout, host->bodies[i], is_port, in_reach);
  }
}

layout plan_layout(module *module, const fusion *groups, program *program, const pass_options *options) {
  layout result = {program, options, NEW_ARRAY(module->arena, axis_order, module->value_count),
                   NEW_ARRAY(module->arena, view *, module->value_count),
                   NEW_ARRAY(module->arena, room, module->value_count)};
  const bool enabled = pass_is_enabled(options, "layout");
  infer_orders(&result, groups, module->main, enabled);
  bool *is_port = NEW_ARRAY(module->arena, bool, module->value_count);
  if (enabled) leave_room(&result, module->main);
  if (enabled) assign_homes(&result, module->main, is_port, NEW_ARRAY(module->arena, bool, module->value_count));
  return result;
}
