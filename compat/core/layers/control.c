// Loops and conditionals. A program declares only their boundary layers; the body is whatever depends on those.
#include "../lower.h"

enum { LAST_VALUE, CONCATENATE, REVERSE };
enum { COUNT, WHILE };

static bool is_entry(const trt_layer *layer) {
  return layer->type == LAYER_RECURRENCE || layer->type == LAYER_ITERATOR || layer->type == LAYER_CONDITIONAL_INPUT;
}

static bool is_exit(const trt_layer *layer) {
  return layer->type == LAYER_LOOP_OUTPUT || layer->type == LAYER_CONDITIONAL_OUTPUT;
}

static int64_t kind_of(trt_layer *layer) { return trt_property(&layer->object, "kind").integer; }

// ---- Bodies ----

static bool reads_inside(const trt_layer *layer, const bool *inside) {
  EACH (input, layer->inputs)
    if (input && input->producer && inside[input->producer->index]) return true;
  return false;
}

// By layer. An inner loop's or conditional's results belong here if anything that it reads does.
static const bool *find_body(arena *arena, const trt_construct *construct) {
  const layer_list layers = construct->object.network->layers;
  bool *inside = NEW_ARRAY(arena, bool, layers.count);
  EACH (layer, construct->boundary) inside[layer->index] = is_entry(layer);
  for (bool grew = true; grew;) {
    grew = false;
    EACH (layer, layers) {
      if (inside[layer->index] || layer->construct == construct) continue;
      bool joins = reads_inside(layer, inside);
      if (is_exit(layer))
        EACH (other, layer->construct->boundary) joins |= reads_inside(other, inside);
      grew |= inside[layer->index] = joins;
    }
  }
  return inside;
}

static stoker_graph *new_body(const lowering *l) {
  stoker_graph *body;
  trt_check(stoker_graph_create_body(l->scope->graph, &body));
  return body;
}

// Begins a pass through the body's layers, which puts its nodes in `graph`.
static lowering enter(const lowering *outer, const bool *inside, stoker_graph *graph) {
  const trt_scope scope = {outer->scope, inside, graph, {.arena = outer->arena}};
  return trt_begin_lowering(outer->whole, arena_copy(outer->arena, &scope, sizeof scope),
                            outer->layer->construct->object.name);
}

static onnx_value input_in(const lowering *l, const trt_layer *layer, int index) {
  if (index >= layer->inputs.count)
    REFUSE("Give it with set_input.", "the layer '%s' lacks its input %d", layer->object.name, index);
  return trt_value_of(l->whole, l->scope, layer->inputs.items[index]);
}

static void add_result(lowering *l, onnx_value x) {
  trt_check(stoker_graph_add_output(l->scope->graph, OP("Identity", IN(x))));
}

static onnx_value as_scalar(lowering *l, onnx_value x, stoker_type type) {
  return trt_reshape(l, trt_cast(l, x, type), trt_list(l, (trt_dims){0}));
}

// A construct is lowered whole, for whichever of its results is needed first.
static onnx_value deliver(lowering *l, const trt_layer *exit, onnx_value x, onnx_value own) {
  if (exit == l->layer) return x;
  trt_bind(l->scope, exit->outputs.items[0], trt_name_value(l, x, exit->outputs.items[0]));
  return own;
}

// ---- Loops ----

static onnx_value take_row(lowering *l, trt_layer *iterator, onnx_value x, onnx_value trip) {
  l->layer = iterator;
  const int axis = trt_get_axis(l, "axis", trt_rank(l, x));
  if (trt_get_integer(l, "reverse")) trip = OP("Sub", IN(trt_integer(l, -1), trip));
  return OP("Gather", IN(x, trip), INT("axis", axis));
}

// `carried` has a value for each recurrence.
static void start_trip(const lowering *outer, lowering *pass, onnx_value trip, const onnx_value *carried) {
  EACH (layer, outer->layer->construct->boundary) {
    if (layer->type == LAYER_RECURRENCE) trt_bind(pass->scope, layer->outputs.items[0], *carried++);
    if (layer->type == LAYER_ITERATOR)
      trt_bind(pass->scope, layer->outputs.items[0], take_row(pass, layer, input_in(outer, layer, 0), trip));
  }
}

// WHILE is tested before each trip, so both before the loop and at the end of its body.
static onnx_value test_before(const lowering *outer, const bool *inside, stoker_graph *graph, const trt_layer *limit,
                              onnx_value trip, const onnx_value *carried) {
  lowering pass = enter(outer, inside, graph);
  start_trip(outer, &pass, trip, carried);
  return as_scalar(&pass, input_in(&pass, limit, 0), STOKER_BOOL);
}

static onnx_value finish_stack(lowering *outer, trt_layer *exit, onnx_value rows) {
  lowering finisher = trt_begin_lowering(outer->whole, outer->scope, exit->object.name), *l = &finisher;
  l->layer = exit;
  if (kind_of(exit) == REVERSE) rows = OP("Slice", IN(rows, LIST(-1), LIST(INT64_MIN), LIST(0), LIST(-1)));
  const onnx_value spare = OP("Sub", IN(trt_as_list(l, input_in(l, exit, 1)), trt_sizes(l, rows, 0, 1)));
  rows = OP("Pad", IN(rows, JOIN(LIST(0), spare), "", LIST(0)));
  return trt_move_axis(l, rows, 0, trt_get_axis(l, "axis", trt_rank(l, rows)));
}

static int position_of_recurrence(layer_list recurrences, const trt_layer *exit) {
  for (int i = 0; i < recurrences.count; i++)
    if (recurrences.items[i] == exit->inputs.items[0]->producer) return i;
  REFUSE("Give LAST_VALUE the output of one of the loop's recurrences.", "the input of '%s' is no recurrence",
         exit->object.name);
}

typedef struct loop {
  layer_list recurrences, stacks;
  trt_layer *limits[2];
  const bool *inside;
} loop;

static stoker_graph *lower_loop_body(lowering *outer, const loop *parts, const onnx_value *initial) {
  lowering body = enter(outer, parts->inside, new_body(outer)), *l = &body;
  const int count = parts->recurrences.count;
  const onnx_value trip = trt_placeholder(l, STOKER_INT64, (trt_dims){0});
  onnx_value go_on = trt_placeholder(l, STOKER_BOOL, (trt_dims){0}),
             *carried = NEW_ARRAY(l->arena, onnx_value, count + 1);
  for (int i = 0; i < count; i++) carried[i] = trt_placeholder(l, trt_type(l, initial[i]), trt_shape(l, initial[i]));
  start_trip(outer, l, trip, carried);
  for (int i = 0; i < count; i++)
    carried[i] = trt_cast(l, input_in(l, parts->recurrences.items[i], 1), trt_type(l, initial[i]));
  if (parts->limits[WHILE])
    go_on = test_before(outer, parts->inside, l->scope->graph, parts->limits[WHILE],
                        OP("Add", IN(trip, trt_integer(l, 1))), carried);
  add_result(l, go_on);
  for (int i = 0; i < count; i++) add_result(l, carried[i]);
  EACH (exit, parts->stacks) add_result(l, input_in(l, exit, 0));
  return l->scope->graph;
}

static onnx_value lower_loop(lowering *l) {
  const trt_construct *construct = l->layer->construct;
  loop parts = {.inside = find_body(l->arena, construct)};
  EACH (layer, construct->boundary) {
    if (layer->type == LAYER_RECURRENCE) PUSH(l->arena, parts.recurrences, layer);
    if (layer->type == LAYER_LOOP_OUTPUT && kind_of(layer) != LAST_VALUE) PUSH(l->arena, parts.stacks, layer);
    if (layer->type == LAYER_TRIP_LIMIT) parts.limits[kind_of(layer)] = layer;
  }
  if (!parts.limits[COUNT] && !parts.limits[WHILE])
    REFUSE("Add a trip limit.", "the loop '%s' would never end", construct->object.name);
  const int count = parts.recurrences.count;
  onnx_value *inputs = NEW_ARRAY(l->arena, onnx_value, count + 3), *initial = inputs + 2, own = NULL;
  for (int i = 0; i < count; i++) initial[i] = input_in(l, parts.recurrences.items[i], 0);
  inputs[0] = parts.limits[COUNT] ? as_scalar(l, input_in(l, parts.limits[COUNT], 0), STOKER_INT64) : "";
  inputs[1] = parts.limits[WHILE]
                  ? test_before(l, parts.inside, l->scope->graph, parts.limits[WHILE], trt_integer(l, 0), initial)
                  : "";
  const stoker_body bodies[] = {{"body", lower_loop_body(l, &parts, initial)}, {0}};
  const onnx_value *results =
                       trt_emit(l, "", "Loop", inputs, count + parts.stacks.count, &(stoker_attribute){0}, bodies),
                   *stacked = results + count;
  l->newest = NULL;
  EACH (layer, construct->boundary)
    if (layer->type == LAYER_LOOP_OUTPUT)
      own = deliver(l, layer,
                    kind_of(layer) == LAST_VALUE ? results[position_of_recurrence(parts.recurrences, layer)]
                                                 : finish_stack(l, layer, *stacked++),
                    own);
  return own;
}

// ---- Conditionals ----

static onnx_value lower_conditional(lowering *l) {
  const trt_construct *construct = l->layer->construct;
  const bool *inside = find_body(l->arena, construct);
  onnx_value condition = NULL, own = NULL;
  layer_list exits = {0};
  EACH (layer, construct->boundary) {
    if (layer->type == LAYER_CONDITION) condition = as_scalar(l, input_in(l, layer, 0), STOKER_BOOL);
    if (is_exit(layer)) PUSH(l->arena, exits, layer);
  }
  if (!condition) REFUSE("Call set_condition.", "the conditional '%s' has no condition", construct->object.name);
  const stoker_body bodies[] = {{"then_branch", new_body(l)}, {"else_branch", new_body(l)}, {0}};
  for (int side = 0; side < 2; side++) {
    lowering branch = enter(l, inside, bodies[side].graph);
    EACH (layer, construct->boundary)
      if (is_entry(layer)) trt_bind(branch.scope, layer->outputs.items[0], input_in(l, layer, 0));
    EACH (exit, exits) add_result(&branch, input_in(&branch, exit, side));
  }
  const onnx_value *results = trt_emit(l, "", "If", IN(condition), exits.count, &(stoker_attribute){0}, bodies);
  l->newest = NULL;
  EACH (exit, exits) own = deliver(l, exit, *results++, own);
  return own;
}

// ---- Shapes alone ----

// A probe has no bodies: a boundary layer gives an unknown tensor of the right shape.
static onnx_value probe_boundary(lowering *l) {
  trt_dims shape = trt_shape(l, l->in[0]);
  if (l->layer->type == LAYER_ITERATOR) shape = trt_remove_axis(shape, trt_get_axis(l, "axis", shape.rank));
  if (l->layer->type == LAYER_LOOP_OUTPUT && kind_of(l->layer) != LAST_VALUE) {
    const trt_dims length = trt_optional(l, 1) ? trt_known_integers(l, l->in[1]) : (trt_dims){0};
    shape = trt_insert_axis(shape, trt_get_axis(l, "axis", shape.rank + 1), length.rank == 1 ? length.d[0] : -1);
  }
  for (int axis = 0; l->layer->type == LAYER_CONDITIONAL_OUTPUT && axis < shape.rank; axis++)
    if (trt_shape(l, l->in[1]).d[axis] != shape.d[axis]) shape.d[axis] = -1;
  return l->layer->type == LAYER_CONDITIONAL_INPUT ? l->in[0] : trt_placeholder(l, trt_type(l, l->in[0]), shape);
}

onnx_value trt_lower_boundary(lowering *l) {
  if (l->whole->is_probe) return probe_boundary(l);
  if (!is_exit(l->layer))
    REFUSE("Take values out through its output layers.", "what depends on it is used outside '%s'",
           l->layer->construct->object.name);
  trt_construct *construct = l->layer->construct;
  void **is_open = table_at(&l->whole->used, &construct, sizeof(void *));
  if (*is_open)
    REFUSE("Feed it only with tensors from before it.", "'%s' depends on its own result", construct->object.name);
  *is_open = construct;
  const onnx_value result = construct->is_loop ? lower_loop(l) : lower_conditional(l);
  *is_open = NULL;
  return result;
}
