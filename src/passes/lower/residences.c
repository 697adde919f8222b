// Where values are in memory, and how they get to where they are wanted.
//
// A value is first stored in the place that layout.h gives it. When it is wanted elsewhere, the stage that makes it
// gets another store; program_finish later drops the stores that nothing came to read. A copy is the last resort.
#include "passes/lower/stager.h"
#include "passes/match.h"

enum { MOST_EXTRA_STORES = 4 };

static void add_residence(stager *state, const value *x, view place) {
  state->residences[x->id] = arena_copy(state->arena, &(residence){place, state->residences[x->id]}, sizeof(residence));
}

void settle(stager *state, value *x, view place) {
  add_residence(state, x, place);
  PUSH(state->arena, state->settled, x);
}

void unsettle(stager *state, int count) {
  for (; state->settled.count > count; state->settled.count--) {
    residence **newest = &state->residences[LAST(state->settled)->id];
    *newest = (*newest)->older;
  }
}

static dim dense_bytes(const stager *state, const value *x) {
  return dim_times(shape_count(state->program->dims, &x->type.shape), type_size(element_of(x)));
}

// A constant gets its buffer when it is first asked for, and keeps it beyond the body that asked.
static const residence *residences_of(stager *state, const value *x) {
  if (!state->residences[x->id] && made_by(x, OP_CONSTANT)) {
    buffer *weights = program_add_buffer(state->program, BUFFER_CONSTANT, dense_bytes(state, x));
    weights->recipe = value_recipe(state->module, result_of(x->producer));
    add_residence(state, x, view_dense(state->program->dims, weights, element_of(x), shape_of(x)));
  }
  return state->residences[x->id];
}

bool rests_in_memory(stager *state, value *x) {
  while (!residences_of(state, x) && is_restriding(x->producer)) x = input_of(x->producer, 0);
  return residences_of(state, x);
}

// ---- Finding ----

typedef struct query {
  const value *x;
  bool (*accepts)(const struct query *, const view *);
  operand_wish wish;
  view wanted;
} query;

// The movements still to be applied on the way back to the value that is sought.
typedef struct route {
  const node *movement;
  const struct route *rest;
} route;

static bool search(stager *state, const query *sought, const value *x, const route *back, view *found) {
  for (const residence *known = residences_of(state, x); known; known = known->older) {
    *found = known->view;
    const route *step = back;
    while (step && view_move(found, step->movement)) step = step->rest;
    if (!step && sought->accepts(sought, found)) return true;
  }
  return is_restriding(x->producer) && !state->live_terms[x->id].stage &&
         search(state, sought, input_of(x->producer, 0), &(route){x->producer, back}, found);
}

static bool find(stager *state, query sought, view *found) { return search(state, &sought, sought.x, NULL, found); }

static bool is_faithful(const query *sought, const view *offered) { return holds_faithfully(offered->type, sought->x); }
static bool is_wanted(const query *sought, const view *offered) { return view_equal(offered, &sought->wanted); }

static bool grants_wish(const query *sought, const view *offered) {
  const operand_wish wish = sought->wish;
  if (offered->buffer->kind == BUFFER_CONSTANT) return true;
  bool aligned = !wish.unit_axes;
  for (int axis = 0; axis < offered->shape.rank; axis++)
    aligned |= HAS_AXIS(wish.unit_axes, axis) && view_is_aligned(offered, axis, wish.alignment ? wish.alignment : 1);
  return aligned && (wish.type ? wish.type == offered->type : is_faithful(sought, offered));
}

bool find_in_memory(stager *state, value *x, view *found) {
  return find(state, (query){.x = x, .accepts = is_faithful}, found);
}

// ---- Writing ----

// A buffer is made by one segment, so only a stage of the open one will do.
static bool store_at_source(stager *state, const value *x, view destination) {
  live_term *maker = &state->live_terms[x->id];
  if (!maker->stage || maker->segment != open_segment(state) || maker->extra_stores >= MOST_EXTRA_STORES) return false;
  maker->extra_stores++;
  PUSH(state->arena, maker->stage->epilogue.stores, (store){maker->term, destination});
  return true;
}

void write_to(stager *state, value *x, view destination) {
  // Moving the store rather than the loads may lead back to the stage that makes the elements.
  for (view found;; x = input_of(x->producer, 0)) {
    if (find(state, (query){.x = x, .accepts = is_wanted, .wanted = destination}, &found)) return;
    if (store_at_source(state, x, destination)) return;
    if (state->live_terms[x->id].stage || !view_undo(&destination, x->producer)) break;
  }
  stage *copy = NEW(state->arena, stage);
  *copy = (stage){.op = OP_MAP, .precision = STOKER_PRECISION_FP32, .epilogue.space = destination.shape};
  const int root = compute(state, (draft){copy, &copy->epilogue}, x);
  PUSH(state->arena, copy->epilogue.stores, (store){root, destination});
  if (!copy->origins.count && x->producer) credit(state, copy, x->producer);
  append_stage(state, copy);
}

void write_parts(stager *state, const node *concat, view destination) {
  dim start = dim_constant(state->program->dims, 0);
  EACH (part, concat->inputs) write_to(state, part, concat_share(concat, destination, part, &start));
}

// With no other reader, a concat is simply made again, and the first one is dropped.
static bool can_remake(stager *state, const value *x) {
  return made_by(x, OP_CONCAT) && x->use_count == 1 && state->live_terms[x->id].segment == open_segment(state);
}

void write_target(stager *state, value *x, view destination) {
  view undone = destination;
  const value *root = private_root(x, &undone);
  if (can_remake(state, root))
    write_parts(state, root->producer, undone);
  else
    write_to(state, x, destination);
}

static view move_to(stager *state, value *x, view destination) {
  if (can_remake(state, x))
    write_parts(state, x->producer, destination);
  else
    write_to(state, x, destination);
  settle(state, x, destination);
  return destination;
}

view in_memory(stager *state, value *x) {
  view found;
  if (find_in_memory(state, x, &found)) return found;
  if (!made_by(x, OP_BROADCAST)) return move_to(state, x, layout_allocate_for(&state->layout, x));
  in_memory(state, input_of(x->producer, 0));
  ASSERT(find_in_memory(state, x, &found));
  return found;
}

static axis_order wished_order(const stager *state, const value *x, operand_wish wish) {
  const axis_order own = state->layout.orders[x->id];
  if (!wish.unit_axes || HAS_AXIS(wish.unit_axes, own.axes[rank_of(x) - 1])) return own;
  return order_innermost(rank_of(x), 31 - __builtin_clz(wish.unit_axes));
}

// Where only the type stands in the way, one more store of the whole serves each slice of it, such as Q, K and V.
static bool store_root_as_wished(stager *state, const query *sought, value *root, view *found) {
  const operand_wish wish = sought->wish;
  if (root == sought->x || !state->live_terms[root->id].stage || !wish.type || wish.type == root->storage) return false;
  const view whole = *found =
      layout_allocate(&state->layout, wish.type, shape_of(root), state->layout.orders[root->id], wish.alignment);
  if (!view_follow(found, root, sought->x) || !grants_wish(sought, found) || !store_at_source(state, root, whole))
    return false;
  settle(state, root, whole);
  return true;
}

view as_wished(stager *state, value *x, operand_wish wish) {
  const query sought = {.x = x, .accepts = grants_wish, .wish = wish};
  view found;
  if (find(state, sought, &found) || store_root_as_wished(state, &sought, movement_root(x), &found)) return found;
  if (made_by(x, OP_BROADCAST)) {
    as_wished(state, input_of(x->producer, 0), wish);
    if (find(state, sought, &found)) return found;
  }
  const stoker_type type = wish.type ? wish.type : x->storage;
  return move_to(state, x,
                 layout_allocate(&state->layout, type, shape_of(x), wished_order(state, x, wish), wish.alignment));
}

static bool fills_buffer(const query *sought, const view *offered) {
  const dim size = offered->buffer->bytes;
  const dim bytes = dim_times(shape_count(offered->offset->table, &offered->shape), type_size(offered->type));
  return offered->type == element_of(sought->x) && dim_is(offered->offset, 0) && view_is_dense(offered) &&
         (!size || size == bytes);
}

buffer *as_port(stager *state, value *x) {
  view found;
  if (!type_is_tensor(&x->type))
    found = state->residences[x->id]->view;
  else if (!find(state, (query){.x = x, .accepts = fills_buffer}, &found))
    found =
        move_to(state, x, layout_allocate(&state->layout, element_of(x), shape_of(x), order_row_major(rank_of(x)), 0));
  if (found.buffer->kind == BUFFER_LOCAL) found.buffer->kind = BUFFER_SLOT;
  return found.buffer;
}
