#include <stdlib.h>

#include "cpu/formula_code.h"

// Where an access runs down the columns, blocks are kept narrow so that they use whole cache lines of it.
enum { TRANSPOSING_WIDTH = 32, SAMPLING_WIDTH = 64 };
enum { SCALAR_ROW = 64, SMALL_BLOCK = 256 };

// ---- Axes ----

axis_list list_axes(axis_set axes) {
  axis_list list = {0};
  for (int axis = 0; axis < MAX_RANK; axis++)
    if (HAS_AXIS(axes, axis)) list.axes[list.count++] = axis;
  return list;
}

axis_list axes_joined(axis_list outer, axis_list inner) {
  for (int i = 0; i < inner.count; i++) outer.axes[outer.count++] = inner.axes[i];
  return outer;
}

static int64_t step_along(const recorder *in, const view *view, int axis) {
  return size_of(in, view->shape.dims[axis]) == 1 ? 0 : size_of(in, view->strides[axis]);
}

static const view *leading_view(const recorder *in, const expression *expression) {
  if (expression->stores.count) return &expression->stores.items->view;
  const view *largest = NULL;
  int most_axes = -1;
  for (const term *load = expression->terms.items; load && load < expression->terms.items + expression->terms.count;
       load++) {
    if (load->kind != TERM_LOAD) continue;
    int axes = 0;
    for (int axis = 0; axis < expression->space.rank; axis++) axes += step_along(in, &load->view, axis) != 0;
    if (axes > most_axes) largest = &load->view, most_axes = axes;
  }
  return largest;
}

// Axes along which nothing moves count as the outermost.
static uint64_t outwardness(const recorder *in, const view *view, int axis) {
  return (uint64_t)llabs(step_along(in, view, axis)) - 1;
}

// Which of the axes to have innermost. A gather is fastest along the rows of its table; failing that, any long line
// through the table beats a short row of indices.
static int best_for_gather(const recorder *in, const view *table, const axis_list *axes) {
  enum { SHORT_ROW = 16 };
  int best = axes->count - 1;
  const bool short_rows =
      size_of(in, table->shape.dims[axes->axes[best]]) < SHORT_ROW && !step_along(in, table, axes->axes[best]);
  for (int i = 0; i < axes->count; i++) {
    const int64_t step = step_along(in, table, axes->axes[i]);
    if (step == 1) return i;
    if (step && short_rows && size_of(in, table->shape.dims[axes->axes[i]]) >= SHORT_ROW) best = i;
  }
  return best;
}

axis_list axes_by_stride(const recorder *in, const expression *expression, axis_set axes) {
  const view *leader = leading_view(in, expression);
  axis_list list = list_axes(axes);
  for (int i = 1; leader && i < list.count; i++) {
    const int axis = list.axes[i];
    int position = i;
    for (; position && outwardness(in, leader, list.axes[position - 1]) < outwardness(in, leader, axis); position--)
      list.axes[position] = list.axes[position - 1];
    list.axes[position] = axis;
  }
  EACH (gather, expression->terms) {
    if (expression->stores.count || gather.kind != TERM_GATHER || !list.count) continue;
    for (int i = best_for_gather(in, &gather.view, &list); i + 1 < list.count; i++) {
      const int axis = list.axes[i];
      list.axes[i] = list.axes[i + 1];
      list.axes[i + 1] = axis;
    }
  }
  return list;
}

// Whether `outer` goes on where `count` steps along `inner` end, in every view.
static bool continues(const recorder *in, const expression *expression, int outer, int inner) {
  const int64_t count = size_of(in, expression->space.dims[inner]);
  for (int i = 0; i < expression->terms.count + expression->stores.count; i++) {
    if (i < expression->terms.count && !has_view(&expression->terms.items[i])) continue;
    const view *used = i < expression->terms.count ? &expression->terms.items[i].view
                                                   : &expression->stores.items[i - expression->terms.count].view;
    if (size_of(in, used->strides[outer]) != size_of(in, used->strides[inner]) * count) return false;
  }
  return true;
}

matrix view_as_matrix(const recorder *in, const view *view, lane element, axis_list rows, int column_axis) {
  return view && view->type == lane_type(element) ? view_as_own_matrix(in, view, rows, column_axis) : (matrix){0};
}

matrix view_as_own_matrix(const recorder *in, const view *view, axis_list rows, int column_axis) {
  if (size_of(in, view->shape.dims[column_axis]) > 1 && size_of(in, view->strides[column_axis]) != 1)
    return (matrix){0};
  return view_as_column(in, view, rows);
}

matrix view_as_column(const recorder *in, const view *view, axis_list rows) {
  matrix found = {view->buffer, size_of(in, view->offset), 0};
  int64_t inner_rows = 1;
  for (int i = rows.count - 1; i >= 0; i--) {
    const int64_t size = size_of(in, view->shape.dims[rows.axes[i]]), step = size_of(in, view->strides[rows.axes[i]]);
    if (size == 1) continue;
    if (inner_rows == 1) found.pitch = step;
    if (step != found.pitch * inner_rows) return (matrix){0};
    inner_rows *= size;
  }
  return found;
}

bool view_is_matrix(const view *viewed, int column_axis) {
  view rows = *viewed;
  dim pitch;
  view_transpose(&rows, order_innermost(viewed->shape.rank, column_axis).axes);
  return dim_is(viewed->strides[column_axis], 1) && view_merges(&rows, 0, viewed->shape.rank - 1, &pitch);
}

// ---- Instructions ----

typedef struct compiler {
  recorder *in;
  const expression *source;
  formula *result;
  lane data;
  int innermost[MAX_RANK + 2];  // for each merged axis, the axis of the space that gives its steps; -1 for none
  int *values;                  // by term: its instruction plus one, once it has one
  bool *moves_down;             // by term: it may differ from one row of a block to the next
} compiler;

static void merge_axes(compiler *state, axis_list list) {
  formula *to = state->result;
  const int first = to->rank;
  for (int i = 0; i < list.count; i++) {
    const int axis = list.axes[i];
    const int64_t size = size_of(state->in, state->source->space.dims[axis]);
    if (size == 1) continue;
    if (to->rank == first || !continues(state->in, state->source, state->innermost[to->rank - 1], axis))
      to->sizes[to->rank++] = 1;
    to->sizes[to->rank - 1] *= size;
    state->innermost[to->rank - 1] = axis;
  }
  if (to->rank > first) return;
  state->innermost[to->rank] = -1;
  to->sizes[to->rank++] = 1;
}

static access *access_view(compiler *state, const view *view) {
  formula *to = state->result;
  access *fresh = NEW(state->in->arena, access);
  *fresh = (access){.kind = view->buffer ? ACCESS_BUFFER : ACCESS_POSITION,
                    .buffer = view->buffer ? view->buffer->id : 0,
                    .size = view->buffer ? type_size(view->type) : 8,
                    .offset = size_of(state->in, view->offset)};
  for (int i = 0; i < to->rank; i++)
    if (state->innermost[i] >= 0) fresh->steps[i] = size_of(state->in, view->strides[state->innermost[i]]);
  const int down = to->row_rank - 1;
  if (fresh->steps[down] == 1 && to->sizes[down] >= 8 && llabs(fresh->steps[to->rank - 1]) > 4)
    to->widest = TRANSPOSING_WIDTH;
  return fresh;
}

static access *access_data(compiler *state) {
  return arena_copy(state->in->arena, &(access){.kind = ACCESS_DATA, .size = lane_size(state->data)}, sizeof(access));
}

static instruction *position(const compiler *state, int value) { return &state->result->code.items[value]; }

static int emit(compiler *state, instruction fresh) {
  PUSH(state->in->arena, state->result->code, fresh);
  return state->result->code.count - 1;
}

static int emit_load(compiler *state, const access *from) {
  const bool per_row = from->kind != ACCESS_DATA && !from->steps[state->result->rank - 1];
  return emit(state, (instruction){.opcode = DO_LOAD, .per_row = per_row, .size = from->size, .from = from});
}

static int emit_literal(compiler *state, lane lane, scalar number) {
  access *literal = NEW(state->in->arena, access);
  *literal = (access){.kind = ACCESS_LITERAL, .size = lane_size(lane)};
  scalar_store(lane_type(lane), &literal->offset, 0, number);
  return emit_load(state, literal);
}

static int in_full(compiler *state, int value) {
  const instruction source = *position(state, value);
  if (!source.per_row) return value;
  if (source.opcode == DO_LOAD)
    return emit(state, (instruction){.opcode = DO_LOAD, .size = source.size, .from = source.from});
  return emit(state, (instruction){.opcode = DO_SPREAD, .operand_count = 1, .operands = {value}, .size = source.size});
}

// It has one element for each row if all its operands have.
static int emit_operation(compiler *state, instruction fresh) {
  fresh.per_row = true;
  for (int i = 0; i < fresh.operand_count; i++) fresh.per_row &= position(state, fresh.operands[i])->per_row;
  for (int i = 0; !fresh.per_row && i < fresh.operand_count; i++) fresh.operands[i] = in_full(state, fresh.operands[i]);
  return emit(state, fresh);
}

// A call on FP32 need not spread a literal, nor what is the same along a long row. False if it has no such operand.
static bool keep_scalar(const compiler *state, instruction *call) {
  primitive *by_scalar = state->in->isa->elementwise->primitives.by_scalar[call->fn];
  if (!by_scalar || position(state, call->operands[0])->per_row == position(state, call->operands[1])->per_row)
    return false;
  const int side = position(state, call->operands[1])->per_row, scalar = call->operands[side];
  const bool commutes = call->fn == FN_ADD || call->fn == FN_MUL;
  const bool long_rows = state->result->sizes[state->result->rank - 1] >= SCALAR_ROW;
  if (!(side || commutes) || !(long_rows || is_literal(position(state, scalar)))) return false;
  call->operands[0] = call->operands[!side], call->operands[1] = scalar;
  call->primitive = by_scalar, call->by_scalar = true;
  return true;
}

// From elements stored as one type to elements stored as another, by `fast` if there is one.
static int emit_conversion(compiler *state, int value, stoker_type from, stoker_type to, primitive *fast) {
  if (from == to) return value;
  return emit_operation(state, (instruction){.opcode = fast ? DO_CALL : DO_APPLY,
                                             .operand_count = 1,
                                             .operands = {value},
                                             .size = type_size(to),
                                             .primitive = fast,
                                             .fn = FN_CAST,
                                             .types = {from},
                                             .from_type = from,
                                             .to_type = to,
                                             .result = to});
}

static int change_lane(compiler *state, int value, lane from, lane to) {
  return emit_conversion(state, value, lane_type(from), lane_type(to), find_cast(state->in->isa, from, to));
}

static int widen(compiler *state, int value, stoker_type from, lane to) {
  const lane own = lane_of(from);
  return change_lane(state, emit_conversion(state, value, from, lane_type(own), find_widen(state->in->isa, from)), own,
                     to);
}

static int narrow(compiler *state, int value, lane from, stoker_type to) {
  const lane own = lane_of(to);
  return emit_conversion(state, change_lane(state, value, from, own), lane_type(own), to,
                         find_narrow(state->in->isa, to));
}

// Wraps or rounds a value in the lane of `type` to that type.
static int confine(compiler *state, int value, stoker_type type) {
  return widen(state, narrow(state, value, lane_of(type), type), type, lane_of(type));
}

static int emit_is_zero(compiler *state, int value, lane lane) {
  return emit_operation(state, (instruction){.opcode = DO_CALL,
                                             .operand_count = 2,
                                             .operands = {value, emit_literal(state, lane, (scalar){0})},
                                             .size = lane_size(LANE_I32),
                                             .primitive = find_call(state->in->isa, lane, FN_EQUAL)});
}

static int compile_term(compiler *state, int index);

static int compile_call(compiler *state, const term *call) {
  const stoker_type from = state->source->terms.items[call->operands[call->operand_count - 1]].type, to = call->type;
  const lane own = lane_of(to), given = lane_of(from);
  instruction fresh = {.operand_count = call->operand_count,
                       .size = lane_size(own),
                       .primitive = find_call(state->in->isa, given, call->fn),
                       .fn = call->fn,
                       .from_type = from,
                       .to_type = to,
                       .result = lane_type(own)};
  for (int i = 0; i < call->operand_count; i++) {
    fresh.operands[i] = compile_term(state, call->operands[i]);
    fresh.types[i] = lane_type(lane_of(state->source->terms.items[call->operands[i]].type));
  }

  const int x = fresh.operands[0];
  if (call->fn == FN_BITCAST) return widen(state, narrow(state, x, given, from), to, own);
  if (call->fn == FN_NOT && to == STOKER_BOOL) return emit_is_zero(state, x, given);
  if (call->fn == FN_CAST && to == STOKER_BOOL) return emit_is_zero(state, emit_is_zero(state, x, given), LANE_I32);
  // By way of FP32, a wider number would be rounded twice.
  const bool rounds_twice = own == LANE_F32 && to != STOKER_FLOAT32 && given != LANE_F32;
  if (call->fn == FN_CAST && !rounds_twice) return confine(state, change_lane(state, x, given, own), to);

  fresh.opcode = fresh.primitive ? DO_CALL : DO_APPLY;
  const int value = given == LANE_F32 && keep_scalar(state, &fresh) ? emit(state, fresh) : emit_operation(state, fresh);
  const bool may_overflow = !type_is_float(to) && (call->fn < FN_MIN || call->fn == FN_SHIFT_LEFT);
  return may_overflow && fresh.primitive ? confine(state, value, to) : value;
}

static bool moves_along(const compiler *state, const term *current, int axis) {
  bool moves =
      axis >= 0 && (current->kind == TERM_RESULT || (has_view(current) && step_along(state->in, &current->view, axis)));
  for (int k = 0; k < current->operand_count && !moves; k++) moves = state->moves_down[current->operands[k]];
  return moves;
}

// Where rows have the same indices, as the channels of a sampled image do, blocks are kept tall so that they follow
// them once.
static void share_indices(compiler *state, const term *gather, const access *table) {
  formula *to = state->result;
  const int down = to->row_rank - 1;
  bool shared = table->steps[down] && !table->steps[to->rank - 1];
  for (int k = 0; k < gather->operand_count; k++) shared &= !state->moves_down[gather->operands[k]];
  if (shared) to->widest = MIN(to->widest, MAX(BLOCK_ELEMENTS / MAX(to->sizes[down], 1) / 16 * 16, SAMPLING_WIDTH));
}

static int compile_gather(compiler *state, const term *gather) {
  access *table = access_view(state, &gather->view);
  instruction fresh = {.opcode = DO_GATHER, .operand_count = gather->operand_count, .size = table->size, .from = table};
  for (int i = 0; i < gather->operand_count; i++) {
    const lane given = lane_of(state->source->terms.items[gather->operands[i]].type);
    fresh.operands[i] = change_lane(state, compile_term(state, gather->operands[i]), given, LANE_I64);
    table->index_steps[i] = size_of(state->in, gather->index_strides[i]);
    table->index_limits[i] = size_of(state->in, gather->index_limits[i]);
  }
  share_indices(state, gather, table);
  fresh.per_row = !table->steps[state->result->rank - 1];
  for (int i = 0; i < gather->operand_count; i++) fresh.per_row &= position(state, fresh.operands[i])->per_row;
  return emit(state, fresh);
}

static int compile_new_term(compiler *state, const term *term) {
  const lane own = lane_of(term->type);
  if (term->kind == TERM_LITERAL) return emit_literal(state, own, term->literal);
  if (term->kind == TERM_CALL) return compile_call(state, term);
  if (term->kind == TERM_RESULT) {
    const int result = change_lane(state, emit_load(state, access_data(state)), state->data, own);
    return type_is_float(term->type) ? result : confine(state, result, term->type);
  }
  const int raw =
      term->kind == TERM_LOAD ? emit_load(state, access_view(state, &term->view)) : compile_gather(state, term);
  if (term->view.buffer) return widen(state, raw, term->view.type, own);
  if (term->type == STOKER_BOOL) return emit_is_zero(state, emit_is_zero(state, raw, LANE_I64), LANE_I32);
  return confine(state, change_lane(state, raw, LANE_I64, own), term->type);
}

static int compile_term(compiler *state, int index) {
  if (!state->values[index]) state->values[index] = 1 + compile_new_term(state, &state->source->terms.items[index]);
  return state->values[index] - 1;
}

static void compile_store(compiler *state, int index, const access *to, stoker_type type) {
  const term *stored = &state->source->terms.items[index];
  const bool loaded = stored->kind == TERM_LOAD && stored->view.buffer && stored->view.type == type;
  if (loaded || (stored->kind == TERM_RESULT && type == lane_type(state->data))) {
    const access *from = loaded ? access_view(state, &stored->view) : access_data(state);
    emit(state, (instruction){.opcode = DO_COPY, .size = to->size, .from = from, .to = to});
    return;
  }
  const int value = narrow(state, compile_term(state, index), lane_of(stored->type), type);
  if (!position(state, value)->per_row) position(state, value)->to = to;
  emit(state, (instruction){.opcode = DO_STORE, .operand_count = 1, .operands = {value}, .size = to->size, .to = to});
}

// Drops the instructions that nothing uses, and gives the others registers. None shares one with its operands.
static void allocate_registers(compiler *state) {
  formula *formula = state->result;
  int *last_use = NEW_ARRAY(state->in->arena, int, 3 * formula->code.count);
  int *moved_to = last_use + formula->code.count, *busy_until = moved_to + formula->code.count, kept = 0;
  for (int i = formula->code.count - 1; i >= 0; i--) {
    const instruction *current = position(state, i);
    if (current->opcode >= DO_STORE) last_use[i] = i + 1;
    for (int k = 0; last_use[i] && k < current->operand_count; k++)
      last_use[current->operands[k]] = MAX(last_use[current->operands[k]], i + 1);
  }
  for (int i = 0; i < formula->code.count; i++) {
    if (!last_use[i]) continue;
    instruction current = *position(state, i);
    for (int k = 0; k < current.operand_count; k++) current.operands[k] = moved_to[current.operands[k]];
    while (busy_until[current.target] > i) current.target++;
    busy_until[current.target] = last_use[i];
    state->in->register_bytes = MAX(state->in->register_bytes, (current.target + 1) * (int64_t)REGISTER_BYTES);
    *position(state, moved_to[i] = kept++) = current;
  }
  formula->code.count = kept;
}

formula *formula_compile(recorder *in, const expression *expression, axis_list rows, axis_list columns, lane data) {
  formula *result = NEW(in->arena, formula);
  *result = (formula){.isa = in->isa, .widest = BLOCK_ELEMENTS};
  compiler state = {in, expression, result, data, .values = NEW_ARRAY(in->arena, int, expression->terms.count)};
  merge_axes(&state, rows);
  result->row_rank = result->rank;
  merge_axes(&state, columns);
  state.moves_down = NEW_ARRAY(in->arena, bool, expression->terms.count);
  for (int i = 0; i < expression->terms.count; i++)
    state.moves_down[i] = moves_along(&state, &expression->terms.items[i], state.innermost[result->row_rank - 1]);

  if (!expression->stores.count)
    compile_store(&state, expression->terms.count - 1, access_data(&state), lane_type(data));
  EACH (stored, expression->stores)
    compile_store(&state, stored.term, access_view(&state, &stored.view), stored.view.type);
  allocate_registers(&state);
  return result;
}

static int64_t count_listed(const recorder *in, const shape *space, const axis_list *axes) {
  int64_t count = 1;
  for (int i = 0; i < axes->count; i++) count *= size_of(in, space->dims[axes->axes[i]]);
  return count;
}

// Takes the innermost of the axes that has at least that size out of the list, and returns it; or -1.
static int take_long_axis(const recorder *in, const shape *space, axis_list *axes, int64_t least) {
  for (int i = axes->count - 1; i >= 0; i--) {
    const int axis = axes->axes[i];
    if (size_of(in, space->dims[axis]) < least) continue;
    memmove(axes->axes + i, axes->axes + i + 1, (size_t)(--axes->count - i) * sizeof *axes->axes);
    return axis;
  }
  return -1;
}

// A block has only two axes, so where the innermost are short, as the halves of a rotation or the repeats of an
// enlargement are, longer ones take their places.
static void avoid_small_blocks(const recorder *in, const expression *expression, axis_list *outer, axis_list *inner) {
  enum { SHORT = 4, LONG = 16 };
  const shape *space = &expression->space;
  int64_t height = 1;
  for (int i = outer->count - 1, below = -1; i >= 0; i--) {
    const int axis = outer->axes[i];
    if (size_of(in, space->dims[axis]) == 1) continue;
    if (below >= 0 && !continues(in, expression, axis, below)) break;
    height *= size_of(in, space->dims[below = axis]);
  }
  if (height * count_listed(in, space, inner) >= SMALL_BLOCK) return;
  const int across = count_listed(in, space, inner) <= SHORT ? take_long_axis(in, space, outer, LONG) : -1;
  if (across >= 0) *outer = axes_joined(*outer, *inner), *inner = list_axes(AXIS(across));
  const int down = across >= 0 || height <= SHORT ? take_long_axis(in, space, outer, LONG) : -1;
  if (down >= 0) outer->axes[outer->count++] = down;
}

formula *formula_compile_map(recorder *in, const expression *expression, int64_t *rows, int64_t *columns) {
  axis_list outer = axes_by_stride(in, expression, axes_between(0, expression->space.rank)), inner = {0};
  while (outer.count && (!inner.count || continues(in, expression, outer.axes[outer.count - 1], inner.axes[0]))) {
    const int axis = outer.axes[--outer.count];
    inner = axes_joined(list_axes(AXIS(axis)), inner);
  }

  // If a load is adjacent along another axis, blocks go down that one.
  EACH (load, expression->terms)
    for (int i = 0; load.kind == TERM_LOAD && load.view.buffer && i + 1 < outer.count; i++) {
      const int axis = outer.axes[i];
      if (step_along(in, &load.view, axis) != 1 || !step_along(in, &load.view, inner.axes[inner.count - 1])) continue;
      outer.axes[i] = outer.axes[i + 1];
      outer.axes[i + 1] = axis;
    }
  avoid_small_blocks(in, expression, &outer, &inner);
  *rows = count_listed(in, &expression->space, &outer);
  *columns = count_listed(in, &expression->space, &inner);
  return formula_compile(in, expression, outer, inner, LANE_F32);
}

double formula_cycles(const formula *formula) {
  double cycles = formula->widest == TRANSPOSING_WIDTH ? 1 : 0;
  EACH (step, formula->code)
    cycles += step.per_row ? 0 : step.opcode == DO_APPLY ? 40 : step.opcode == DO_GATHER ? 2 : 0.3;
  return cycles;
}
