// Sequences and optionals.
#include "graph/build_control.h"
#include "onnx/lower.h"

enum { MOST_STATIC_PARTS = 256 };

static value *identity(call *c) { return input(c, 0); }

static value *position(const call *c, int index) {
  return optional_input(c, index) ? require_tensor(c, input(c, index)) : NULL;
}

// ---- Sequences ----

static value *sequence_empty(call *c) {
  return ir_sequence(c->g, require_type(integer_attribute(c, "dtype", STOKER_FLOAT32)), NULL, 0);
}

static value *sequence_construct(call *c) {
  for (int i = 0; i < c->inputs.count; i++) input(c, i);
  return ir_sequence(c->g, element_of(input(c, 0)), c->inputs.items, c->inputs.count);
}

static value *sequence_insert(call *c) { return ir_sequence_insert(c->g, input(c, 0), input(c, 1), position(c, 2)); }
static value *sequence_erase(call *c) { return ir_sequence_erase(c->g, input(c, 0), position(c, 1)); }
static value *sequence_at(call *c) { return ir_sequence_at(c->g, input(c, 0), require_tensor(c, input(c, 1))); }
static value *sequence_length(call *c) { return ir_dim_value(c->g, ir_sequence_length(c->g, input(c, 0))); }

static value *concat_from_sequence(call *c) {
  value *sequence = input(c, 0);
  if (rank_of(sequence) == RANK_OF_NOTHING) fail_invalid_model("the sequence is empty");
  if (rank_of(sequence) == RANK_UNKNOWN) specialise_on_shape(c->importer, sequence);
  const bool new_axis = integer_attribute(c, "new_axis", 0);
  const int axis = normalise_axis(integer_attribute(c, "axis", 0), rank_of(sequence) + new_axis);
  return ir_sequence_join(c->g, sequence, axis, new_axis);
}

typedef struct splitter {
  value *x;
  int axis;
  dim chunk;  // the size of each part but the last
  bool drop_axis;
} splitter;

static value *cut(const splitter *s, graph *g, dim start, dim size) {
  value *part = ir_slice_axis(g, s->x, s->axis, start, size);
  return s->drop_axis ? ir_reshape(g, part, shape_remove(shape_of(part), s->axis)) : part;
}

static value *cut_chunk(const splitter *s, graph *g, dim index) {
  const dim start = dim_mul(index, s->chunk);
  return cut(s, g, start, dim_is(s->chunk, 1) ? s->chunk : dim_min(s->chunk, dim_sub(dim_of(s->x, s->axis), start)));
}

static turn_result split_turn(void *context, graph *g, value *turn, value *const *carried) {
  const splitter *s = context;
  value *part = dim_is(s->chunk, 1)
                    ? ir_take(g, s->x, s->axis, s->drop_axis ? turn : ir_reshape(g, turn, SHAPE(s->chunk)))
                    : cut_chunk(s, g, ir_read_dims(g, turn, 0, DIM_LARGEST_SIZE)[0]);
  turn_result result = {0};
  PUSH(g->module->arena, result.carried, ir_sequence_insert(g, carried[0], part, NULL));
  return result;
}

static value *split_as_listed(call *c, const splitter *s, value *list) {
  graph *g = c->g;
  if (shape_static_count(&list->type.shape) < 0) specialise_on_shape(c->importer, list);
  const dim *sizes = ir_read_dims(g, list, 0, DIM_LARGEST_SIZE);
  const int64_t count = shape_static_count(&list->type.shape);
  dim *starts = NEW_ARRAY(g->module->arena, dim, count + 1);
  starts[0] = ir_dim(g, 0);
  for (int i = 0; i < count; i++) {
    ir_require_equal(g, sizes[i], dim_max(sizes[i], starts[0]), "the size of a part");
    starts[i + 1] = dim_add(starts[i], sizes[i]);
  }
  ir_require_equal(g, starts[count], dim_of(s->x, s->axis), "the sum of the parts' sizes");
  value_list parts = {0};
  for (int i = 0; i < count; i++) PUSH(g->module->arena, parts, cut(s, g, starts[i], sizes[i]));
  return ir_sequence(g, element_of(s->x), parts.items, parts.count);
}

static value *split_to_sequence(call *c) {
  graph *g = c->g;
  value *x = require_tensor(c, input(c, 0)), *split = position(c, 1);
  splitter s = {x, normalise_axis(integer_attribute(c, "axis", 0), rank_of(x)), ir_dim(g, 1), false};
  if (split && rank_of(split)) return split_as_listed(c, &s, split);
  if (split) s.chunk = ir_read_dims(g, split, 1, DIM_LARGEST_SIZE)[0];
  ir_require_equal(g, s.chunk, dim_max(s.chunk, ir_dim(g, 1)), "the size of a part");
  // ONNX ignores `keepdims` where `split` is given, but PyTorch has written unbind with both.
  s.drop_axis = dim_is(s.chunk, 1) && !integer_attribute(c, "keepdims", 1);

  const dim count = dim_div(dim_add(dim_of(x, s.axis), dim_plus(s.chunk, -1)), s.chunk);
  value_list parts = {0};
  if (dim_is_constant(count) && count->value <= MOST_STATIC_PARTS) {
    for (int i = 0; i < count->value; i++) PUSH(g->module->arena, parts, cut_chunk(&s, g, ir_dim(g, i)));
    return ir_sequence(g, element_of(x), parts.items, parts.count);
  }
  PUSH(g->module->arena, parts, ir_sequence(g, element_of(x), NULL, 0));
  return ir_loop(g, count, parts, split_turn, &s).items[0];
}

// ---- Optionals ----

static value *optional(call *c) {
  if (optional_input(c, 0)) return ir_optional(c->g, input(c, 0), input(c, 0)->type);
  const onnx_attribute *stated = attribute(c, "type");
  if (!stated || !stated->type) fail_invalid_model("an empty optional needs a type");
  return ir_optional(c->g, NULL, (value_type){.kind = stated->type->kind, .element = require_type(stated->type->type)});
}

static value *optional_has(call *c) {
  return optional_input(c, 0) ? ir_optional_has(c->g, input(c, 0)) : ir_integer(c->g, STOKER_BOOL, 0);
}

static value *optional_get(call *c) { return ir_optional_get(c->g, input(c, 0)); }

static const operator_entry entries[] = {
    {"ConcatFromSequence", concat_from_sequence, 0},
    {"Identity", identity, 0},
    {"Optional", optional, 0},
    {"OptionalGetElement", optional_get, 0},
    {"OptionalHasElement", optional_has, 0},
    {"SequenceAt", sequence_at, 0},
    {"SequenceConstruct", sequence_construct, 0},
    {"SequenceEmpty", sequence_empty, 0},
    {"SequenceErase", sequence_erase, 0},
    {"SequenceInsert", sequence_insert, 0},
    {"SequenceLength", sequence_length, 0},
    {"SplitToSequence", split_to_sequence, 0},
};
OPERATOR_FAMILY(container, "", entries);
