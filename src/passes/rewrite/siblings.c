// Merges layers that read the same input, such as attention's Q, K and V, into one wider layer that is then sliced.
//
// A sibling is a conv or matmul with constant weights, the steps that decode its sums if it multiplies codes, perhaps
// a bias, and a tail of activations. Merging pays only where a slice is as good as the whole: not where a map or a
// concat follows, which the layer's own stage would serve.
#include "passes/match.h"
#include "passes/passes.h"
#include "passes/rewrite/share.h"
#include "passes/weights.h"

// Each slice must start as well aligned as a buffer does, whatever the precision.
enum { CHANNEL_MULTIPLE = 8, LONGEST_DECODING = 3, LONGEST_TAIL = 4 };

typedef struct sibling {
  const node *layer, *decoding[LONGEST_DECODING], *tail[LONGEST_TAIL];
  int decoding_length, tail_length;
  value *by_channel[LONGEST_DECODING + 1];  // the constant of each decoding step, and last the bias; or NULL
  struct family *family;
  int64_t start;  // its first channel in the merged layer
} sibling;

typedef struct family {
  VEC(sibling *) members;
  int64_t channels;
  value *merged;
} family;

typedef struct merger {
  arena *arena;
  table families;
  int value_count;
  sibling **ending_in;  // by value
  bool *is_sliced;      // by value: so its maps cannot all join its epilogue
  bool *wanted_whole;   // by value
} merger;

static int64_t channels_of(const node *layer) { return dim_of(result_of(layer), channel_axis(layer))->value; }

static bool can_merge(const node *layer) {
  const bool matrix = layer->op == OP_MATMUL || layer->op == OP_PACKED_MATMUL;
  bool plain = layer->op == OP_CONV ? layer->as.conv.groups == 1 : matrix && rank_of(result_of(layer)) == 2;
  for (int i = 1; i < layer->inputs.count; i++) plain &= input_of(layer, i)->is_constant;
  return plain && !result_of(layer)->is_constant && channels_of(layer) % CHANNEL_MULTIPLE == 0;
}

// The map that is x's only user, if `x` is its first operand and it has at most one other.
static const node *next_map(const graph *g, const value *x) {
  const node *map = is_private(g, x) ? x->only_user : NULL;
  return map && map->op == OP_MAP && map->inputs.count < 3 && input_of(map, 0) == x && result_of(map)->owner == g
             ? map
             : NULL;
}

// What a step of decoding applies to each row, as the scales of tokens are; else NULL.
static value *by_row(const node *step) {
  value *operand = unbroadcast(LAST(step->inputs));
  return step->inputs.count == 2 && !operand->is_constant && rank_of(operand) == 2 && dim_is(dim_of(operand, 1), 1)
             ? operand
             : NULL;
}

// Takes the zero point's correction, the cast and the scales into `found`, and returns the value that they end in.
static const value *follow_decoding(const graph *g, sibling *found) {
  const value *end = result_of(found->layer);
  for (bool scaled = type_bits(element_of(input_of(found->layer, 0))) != 8; !scaled;) {
    const node *map = next_map(g, end);
    if (!map || found->decoding_length == LONGEST_DECODING) break;
    value *constant = match_per_channel(LAST(map->inputs), channel_axis(found->layer));
    if (map->inputs.count == 2 && !constant && !by_row(map)) break;
    found->by_channel[found->decoding_length] = constant;
    found->decoding[found->decoding_length++] = map;
    end = result_of(map);
    scaled = constant && map->as.map == FN_MUL;
  }
  return end;
}

static void enrol(merger *state, const graph *g, const node *layer) {
  arena *arena = state->arena;
  sibling found = {.layer = layer};
  const value *end = follow_decoding(g, &found);
  const node *map = next_map(g, end);
  value **bias = &found.by_channel[found.decoding_length];
  if (map && map->as.map == FN_ADD) *bias = match_per_channel(input_of(map, 1), channel_axis(layer));
  if (*bias) end = result_of(map);

  signature key = {0};
  sign_attributes(arena, &key, layer);
  PUSH(arena, key, (int64_t)(intptr_t)g);
  PUSH(arena, key, input_of(layer, 0)->id);
  PUSH(arena, key, layer->inputs.count);
  EACH (operand, layer->inputs) PUSH(arena, key, element_of(operand));
  for (int axis = 0; axis < rank_of(end); axis++) {
    if (axis != channel_axis(layer)) PUSH(arena, key, dim_of(end, axis)->id);
    if (axis != filter_axis(layer)) PUSH(arena, key, dim_of(input_of(layer, 1), axis)->id);
  }
  for (int i = 0; i < found.decoding_length; i++) {
    sign_attributes(arena, &key, found.decoding[i]);
    PUSH(arena, key, by_row(found.decoding[i]) ? by_row(found.decoding[i])->id : -1);
  }
  PUSH(arena, key, found.decoding_length);
  for (scalar number = {0}; found.tail_length < LONGEST_TAIL && (map = next_map(g, end)); end = result_of(map)) {
    if (map->inputs.count == 2 && !match_number(g, input_of(map, 1), &number.f)) break;
    found.tail[found.tail_length++] = map;
    sign_attributes(arena, &key, map);
    PUSH(arena, key, number.i);
  }
  if (state->wanted_whole[end->id] && !state->is_sliced[end->id]) return;

  family **kin = (family **)table_at(&state->families, key.items, (size_t)key.count * sizeof *key.items);
  if (!*kin) *kin = NEW(arena, family);
  found.family = *kin;
  found.start = found.family->channels;
  found.family->channels += channels_of(layer);
  PUSH(arena, found.family->members, state->ending_in[end->id] = arena_copy(arena, &found, sizeof found));
}

// As in a rotary embedding.
static bool is_reversal(const node *user) {
  bool found = false;
  for (int axis = 0; user->op == OP_SLICE && axis < rank_of(result_of(user)); axis++)
    found |= dim_is(user->as.slice.step[axis], -1);
  return found;
}

static void survey(merger *state, const graph *g) {
  EACH (result, g->results) state->wanted_whole[result->id] = true;
  for (int position = g->nodes.count - 1; position >= 0; position--) {
    const node *user = g->nodes.items[position];
    for (int i = 0; i < COUNT_OF(user->bodies) && user->bodies[i]; i++) survey(state, user->bodies[i]);
    const bool whole = is_rearrangement(user) ? state->wanted_whole[result_of(user)->id]
                                              : user->op == OP_MAP || user->op == OP_CONCAT || op_is_host(user->op);
    EACH (operand, user->inputs) state->wanted_whole[operand->id] |= whole;
    if (is_rearrangement(user) ? state->is_sliced[result_of(user)->id] : is_reversal(user))
      state->is_sliced[input_of(user, 0)->id] = true;
  }
  EACH (current, g->nodes)
    if (can_merge(current)) enrol(state, g, current);
}

// The members' constants for one step, side by side, with zeros for those that have none; NULL if none has one.
static value *join_channels(merger *state, graph *g, const family *kin, int step, const value *merged) {
  const int axis = channel_axis(kin->members.items[0]->layer);
  value_list parts = {0};
  bool any = false;
  EACH (member, kin->members) {
    value *own = member->by_channel[step];
    any |= own != NULL;
    own = own ? ir_along(g, weights_evaluate(g, own), 0, 1) : ir_number(g, element_of(merged), 0);
    PUSH(state->arena, parts, ir_broadcast(g, own, SHAPE(ir_dim(g, channels_of(member->layer)))));
  }
  if (!any) return NULL;
  value *list = weights_join(g, parts.items, parts.count, 0);
  return ir_broadcast(g, ir_along(g, list, axis, rank_of(merged)), shape_of(merged));
}

static value *merge_family(merger *state, graph *g, const family *kin, const sibling *first) {
  const node *layer = first->layer;
  value **inputs = arena_copy(state->arena, layer->inputs.items, (size_t)layer->inputs.count * sizeof(value *));
  for (int i = 1; i < layer->inputs.count; i++) {
    value_list weights = {0};
    EACH (member, kin->members) PUSH(state->arena, weights, input_of(member->layer, i));
    inputs[i] = weights_join(g, weights.items, weights.count, filter_axis(layer));
  }
  const shape to = shape_with(shape_of(result_of(layer)), channel_axis(layer), ir_dim(g, kin->channels));
  value *merged = rebuild(g, layer, inputs, to);
  for (int i = 0; i < first->decoding_length; i++) {
    value *rows = by_row(first->decoding[i]);
    value *operand = rows ? ir_broadcast(g, rows, to) : join_channels(state, g, kin, i, merged);
    merged = rebuild(g, first->decoding[i], (value *[]){merged, operand}, to);
  }
  value *biases = join_channels(state, g, kin, first->decoding_length, merged);
  if (biases) merged = ir_binary(g, FN_ADD, merged, biases);
  for (int i = 0; i < first->tail_length; i++) {
    value *operands[2] = {merged};
    double number;
    if (first->tail[i]->inputs.count == 2 && match_number(g, input_of(first->tail[i], 1), &number))
      operands[1] = ir_broadcast(g, ir_number(g, element_of(merged), number), to);
    merged = rebuild(g, first->tail[i], operands, to);
  }
  return merged;
}

static value *merge_node(graph *g, node *current, void *context) {
  merger *state = context;
  const int id = result_of(current)->id;
  const sibling *member = id < state->value_count ? state->ending_in[id] : NULL;
  if (!member || member->family->members.count < 2) return NULL;
  family *kin = member->family;
  if (!kin->merged) kin->merged = merge_family(state, g, kin, member);
  return ir_slice_axis(g, kin->merged, channel_axis(member->layer), ir_dim(g, member->start),
                       ir_dim(g, channels_of(member->layer)));
}

int merge_siblings(module *module) {
  remove_dead_nodes(module);
  arena *scratch = arena_create(module->arena);
  const int count = module->value_count;
  merger state = {scratch,
                  {.arena = scratch},
                  count,
                  NEW_ARRAY(scratch, sibling *, count),
                  NEW_ARRAY(scratch, bool, count),
                  NEW_ARRAY(scratch, bool, count)};
  survey(&state, module->main);
  const int changes = rewrite(module, merge_node, &state);
  arena_destroy(scratch);
  return changes;
}
