#include <stdlib.h>

#include "cpu/byte_table.h"
#include "cpu/compound.h"
#include "cpu/formula_code.h"
#include "cpu/terms.h"

// Where an access runs down the columns, blocks are kept narrow so that they use whole cache lines of it.
enum { TRANSPOSING_WIDTH = 32, SAMPLING_WIDTH = 64 };
// The primitives on FP32 take short rows well, and the others do not.
enum { LONG_FLOAT_ROW = 16, LONG_ROW = 96 };
enum { WORTH_A_TABLE = 32768 };  // elements

typedef struct compiler {
  recorder *in;
  const expression *source;
  formula *result;
  stoker_type data;
  int innermost[MAX_RANK + 2];  // for each merged axis, the axis of the space that gives its steps; -1 for none
  // By term:
  int *values;       // its instruction plus one, once it has one
  bool *moves_down;  // it may differ from one row of a block to the next
  bool *absorbable;  // it has one user, and differs along a row
} compiler;

// ---- Accesses ----

static void merge_axes(compiler *state, axis_list list) {
  formula *to = state->result;
  const int first = to->rank;
  for (int i = 0; i < list.count; i++) {
    const int axis = list.axes[i];
    const int64_t size = size_of(state->in, state->source->space.dims[axis]);
    if (size == 1) continue;
    if (to->rank == first || !axis_continues(state->in, state->source, state->innermost[to->rank - 1], axis))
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
    to->widest = TRANSPOSING_WIDTH, to->is_tall = true;
  return fresh;
}

static access *access_data(compiler *state) {
  access fresh = {.kind = ACCESS_DATA, .size = type_size(state->data)};
  fresh.steps[state->result->rank - 1] = 1;
  return arena_copy(state->in->arena, &fresh, sizeof fresh);
}

// ---- Instructions ----

static instruction *position(const compiler *state, int value) { return &state->result->code.items[value]; }

static int emit(compiler *state, instruction fresh) {
  PUSH(state->in->arena, state->result->code, fresh);
  return state->result->code.count - 1;
}

static int emit_load(compiler *state, const access *from) {
  instruction fresh = {.opcode = DO_LOAD,
                       .per_row = !column_step_of(state->result, from),
                       .uniform = true,
                       .size = from->size,
                       .from = from};
  for (int axis = 0; axis < state->result->rank; axis++) fresh.uniform &= !from->steps[axis];
  return emit(state, fresh);
}

static int emit_literal(compiler *state, stoker_type type, scalar number) {
  access *literal = NEW(state->in->arena, access);
  *literal = (access){.kind = ACCESS_LITERAL, .size = type_size(type)};
  scalar_store(type, &literal->offset, 0, number);
  return emit_load(state, literal);
}

// It has one element for each row if all its operands have. Otherwise those that do are spread, if rows are short.
static int emit_operation(compiler *state, instruction fresh) {
  formula *to = state->result;
  fresh.per_row = fresh.uniform = true;
  for (int i = 0; i < fresh.operand_count; i++) {
    fresh.per_row &= position(state, fresh.operands[i])->per_row;
    fresh.uniform &= position(state, fresh.operands[i])->uniform;
  }
  for (int i = 0; !fresh.per_row && i < fresh.operand_count; i++) {
    const instruction given = *position(state, fresh.operands[i]);
    if (!given.per_row) continue;
    if (given.uniform || to->sizes[to->rank - 1] >= to->long_row)
      fresh.repeated |= 1u << i;
    else
      fresh.operands[i] = emit(
          state,
          (instruction){.opcode = DO_SPREAD, .operand_count = 1, .operands = {fresh.operands[i]}, .size = given.size});
  }
  return emit(state, fresh);
}

// ---- Types ----

static const char *decode_every_byte(arena *arena, stoker_type from, stoker_type to) {
  char *table = NEW_ARRAY(arena, char, 256 * type_size(to));
  for (int code = 0; code < 256; code++)
    scalar_store(to, table, code, scalar_cast(from, to, scalar_load(from, &(uint8_t){(uint8_t)code}, 0)));
  return table;
}

// One step, from elements stored as one type to elements stored as another.
static int convert(compiler *state, int value, stoker_type from, stoker_type to) {
  const bool same_bits = type_is_integer(from) && type_is_integer(to) && type_bits(from) == type_bits(to);
  if (from == to || same_bits) return value;
  const instruction given = *position(state, value);
  if (given.opcode == DO_LOAD && given.from->kind == ACCESS_LITERAL)
    return emit_literal(state, to, scalar_cast(from, to, scalar_load(from, &given.from->offset, 0)));
  if (given.fn == FN_CAST && given.from_type == to && given.to_type == from && held_as(to) == from)
    return given.operands[0];
  instruction fresh = {.opcode = DO_CALL,
                       .operand_count = 1,
                       .operands = {value},
                       .size = type_size(to),
                       .primitive = find_cast(state->in->isa, from, to),
                       .fn = FN_CAST,
                       .types = {from},
                       .from_type = from,
                       .to_type = to,
                       .result = to};
  if (!fresh.primitive) fresh.opcode = type_size(from) == 1 && !given.per_row ? DO_DECODE : DO_APPLY;
  if (fresh.opcode == DO_DECODE) fresh.settings = decode_every_byte(state->in->arena, from, to);
  if (fresh.opcode == DO_DECODE && fresh.size == 1)
    fresh.opcode = DO_CALL, fresh.primitive = state->in->isa->elementwise->look_up;
  return emit_operation(state, fresh);
}

static int widen(compiler *state, int value, stoker_type stored, stoker_type held) {
  return convert(state, convert(state, value, stored, held_as(stored)), held_as(stored), held);
}

static int narrow(compiler *state, int value, stoker_type held, stoker_type stored) {
  return convert(state, convert(state, value, held, held_as(stored)), held_as(stored), stored);
}

// Gives a value of `type`, as that is held. By way of FP32, a wider number would be rounded twice.
static int cast(compiler *state, int value, stoker_type held, stoker_type type) {
  const bool directly =
      type_is_float(type) && (held == STOKER_FLOAT64 || (type_size(held) > 2 && type_largest(type) > 0x1p24));
  return widen(state, (directly ? convert : narrow)(state, value, held, type), type, held_as(type));
}

// ---- Terms ----

static int compile_term(compiler *state, int index);

static int compile_compound(compiler *state, const compound *found, stoker_type result) {
  instruction fresh = {
      .opcode = DO_CALL, .operand_count = found->count, .size = type_size(result), .primitive = found->primitive};
  if (found->requantizes) fresh.settings = arena_copy(state->in->arena, &found->how, sizeof found->how);
  for (int i = 0; i < found->count; i++)
    fresh.operands[i] = found->operands[i] ? compile_term(state, (int)(found->operands[i] - state->source->terms.items))
                                           : emit_literal(state, STOKER_FLOAT32, (scalar){.f = found->numbers[i]});
  return emit_operation(state, fresh);
}

// position * step + start, as in a Range, or -1.
static int compile_count(compiler *state, const term *sum) {
  const term *terms = state->source->terms.items;
  if (sum->type != STOKER_INT64 || sum->fn != FN_ADD || !is_call(operand_of(terms, sum, 0), FN_MUL)) return -1;
  const term *product = operand_of(terms, sum, 0), *place = operand_of(terms, product, 0);
  if (place->kind != TERM_LOAD || place->view.buffer || !state->absorbable[sum->operands[0]]) return -1;
  const int step = compile_term(state, product->operands[1]), start = compile_term(state, sum->operands[1]);
  if (!position(state, step)->uniform || !position(state, start)->uniform) return -1;
  return emit(state, (instruction){.opcode = DO_COUNT,
                                   .operand_count = 2,
                                   .operands = {step, start},
                                   .size = 8,
                                   .from = access_view(state, &place->view)});
}

static int compile_call(compiler *state, const term *call) {
  const term *terms = state->source->terms.items;
  const bool is_large = count_along(state->in, &state->source->space, ~0u) >= WORTH_A_TABLE;
  const term *byte = is_large ? tabulated_source(terms, call) : NULL;
  if (byte) {
    const int codes = compile_term(state, (int)(byte - terms));
    const char *table = tabulate(state->in->arena, terms, call, byte);
    if (!table) return codes;
    return emit_operation(state, (instruction){.opcode = DO_CALL,
                                               .operand_count = 1,
                                               .operands = {codes},
                                               .size = 1,
                                               .primitive = state->in->isa->elementwise->look_up,
                                               .settings = table});
  }
  const int counted = compile_count(state, call);
  if (counted >= 0) return counted;
  const compound several = match_compound(state->in->isa, terms, state->absorbable, call);
  if (several.primitive) return compile_compound(state, &several, call->type);

  const stoker_type from = terms[call->operands[call->operand_count - 1]].type, to = call->type;
  instruction fresh = {.operand_count = call->operand_count,
                       .size = type_size(held_as(to)),
                       .primitive = find_call(state->in->isa, held_as(from), call->fn),
                       .fn = call->fn,
                       .from_type = from,
                       .to_type = to,
                       .result = held_as(to)};
  for (int i = 0; i < call->operand_count; i++) {
    fresh.operands[i] = compile_term(state, call->operands[i]);
    fresh.types[i] = held_as(terms[call->operands[i]].type);
  }
  const int x = fresh.operands[0];
  if (call->fn == FN_BITCAST) return widen(state, narrow(state, x, held_as(from), from), to, held_as(to));
  if (call->fn == FN_CAST) return cast(state, x, held_as(from), to);
  if (call->fn == FN_ABS && type_class_of(to) == CLASS_UNSIGNED) return x;
  fresh.opcode = fresh.primitive ? DO_CALL : DO_APPLY;
  const int value = emit_operation(state, fresh);
  return type_is_float(to) ? value : cast(state, value, held_as(to), to);
}

// Where rows have the same indices, as the channels of a sampled image do, blocks are kept tall so that they follow
// them once.
static void share_indices(compiler *state, const term *gather, const access *table) {
  formula *to = state->result;
  const int down = to->row_rank - 1;
  bool shared = table->steps[down] && !table->steps[to->rank - 1];
  for (int k = 0; k < gather->operand_count; k++) shared &= !state->moves_down[gather->operands[k]];
  if (!shared) return;
  to->widest = MIN(to->widest, MAX(BLOCK_ELEMENTS / MAX(to->sizes[down], 1) / 16 * 16, SAMPLING_WIDTH));
  to->is_tall = true;
}

static int compile_gather(compiler *state, const term *gather) {
  access *table = access_view(state, &gather->view);
  instruction fresh = {.opcode = DO_GATHER, .operand_count = gather->operand_count, .size = table->size, .from = table};
  fresh.per_row = !column_step_of(state->result, table);
  for (int i = 0; i < gather->operand_count; i++) {
    const stoker_type given = held_as(state->source->terms.items[gather->operands[i]].type);
    fresh.operands[i] = convert(state, compile_term(state, gather->operands[i]), given, STOKER_INT64);
    instruction *indices = position(state, fresh.operands[i]);
    indices->in_place |= indices->opcode == DO_LOAD;
    fresh.per_row &= indices->per_row;
    fresh.repeated |= (unsigned)indices->per_row << i;
    table->index_steps[i] = size_of(state->in, gather->index_strides[i]);
    table->index_limits[i] = size_of(state->in, gather->index_limits[i]);
  }
  share_indices(state, gather, table);
  return emit(state, fresh);
}

static int compile_new_term(compiler *state, const term *term) {
  const stoker_type held = held_as(term->type);
  if (term->kind == TERM_LITERAL) return emit_literal(state, held, term->literal);
  if (term->kind == TERM_CALL) return compile_call(state, term);
  if (term->kind == TERM_RESULT)
    return cast(state, emit_load(state, access_data(state)), state->data, type_is_float(held) ? held : term->type);
  const int raw =
      term->kind == TERM_LOAD ? emit_load(state, access_view(state, &term->view)) : compile_gather(state, term);
  return term->view.buffer ? widen(state, raw, term->view.type, held) : cast(state, raw, STOKER_INT64, term->type);
}

static int compile_term(compiler *state, int index) {
  if (!state->values[index]) state->values[index] = 1 + compile_new_term(state, &state->source->terms.items[index]);
  return state->values[index] - 1;
}

static void compile_store(compiler *state, int index, const access *to, stoker_type type) {
  const term *stored = &state->source->terms.items[index];
  const bool loaded = stored->kind == TERM_LOAD && stored->view.buffer && stored->view.type == type;
  if (loaded || (stored->kind == TERM_RESULT && type == state->data)) {
    const access *from = loaded ? access_view(state, &stored->view) : access_data(state);
    emit(state, (instruction){.opcode = DO_COPY, .size = to->size, .from = from, .to = to});
    return;
  }
  const int value = narrow(state, compile_term(state, index), held_as(stored->type), type);
  if (!position(state, value)->per_row && position(state, value)->opcode != DO_LOAD) position(state, value)->to = to;
  emit(state, (instruction){.opcode = DO_STORE, .operand_count = 1, .operands = {value}, .size = to->size, .to = to});
}

// ---- Whole formulas ----

static bool moves_along(const compiler *state, const term *current, int axis, const bool *earlier) {
  bool moves =
      current->kind == TERM_RESULT || (axis >= 0 && has_view(current) && step_along(state->in, &current->view, axis));
  for (int k = 0; k < current->operand_count && !moves; k++) moves = earlier[current->operands[k]];
  return moves;
}

static void survey_terms(compiler *state) {
  const expression *source = state->source;
  formula *to = state->result;
  int *users = NEW_ARRAY(state->in->arena, int, source->terms.count);
  state->moves_down = NEW_ARRAY(state->in->arena, bool, 2 * source->terms.count);
  bool *moves_across = state->absorbable = state->moves_down + source->terms.count;
  EACH (stored, source->stores) users[stored.term]++;
  for (int i = 0; i < source->terms.count; i++) {
    const term *current = &source->terms.items[i];
    state->moves_down[i] = moves_along(state, current, state->innermost[to->row_rank - 1], state->moves_down);
    moves_across[i] = moves_along(state, current, state->innermost[to->rank - 1], moves_across);
    for (int k = 0; k < current->operand_count; k++) users[current->operands[k]]++;
    if (moves_across[i] && current->kind == TERM_CALL && held_as(current->type) != STOKER_FLOAT32)
      to->long_row = LONG_ROW;
  }
  for (int i = 0; i < source->terms.count; i++) state->absorbable[i] &= users[i] == 1;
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

static bool has_adjacent_columns(const formula *formula, const access *memory) {
  return memory && memory->kind != ACCESS_POSITION && column_step_of(formula, memory) == 1;
}

bool formula_is_one_pass(const formula *formula) {
  int passes = 0;
  EACH (step, formula->code) {
    if (step.per_row || (step.opcode == DO_LOAD && has_adjacent_columns(formula, step.from))) continue;
    const instruction *stored = step.opcode == DO_STORE ? &formula->code.items[step.operands[0]] : NULL;
    if (stored && stored->to == step.to) continue;
    const bool direct = has_adjacent_columns(formula, step.to) &&
                        (step.opcode == DO_GATHER || formula->sizes[formula->rank - 1] >= formula->long_row);
    passes += stored || step.opcode == DO_COPY || direct ? 1 : 2;
  }
  return passes == 1;
}

// Every block costs some dozens of cycles, so they are as large as the first-level cache allows.
static void size_blocks(formula *formula) {
  int64_t widest_element = 1;
  bool gathers = false;
  EACH (step, formula->code) {
    widest_element = MAX(widest_element, step.per_row ? 1 : MIN(step.size, 4));
    gathers |= step.opcode == DO_GATHER;
  }
  const bool one_pass = formula_is_one_pass(formula);
  formula->largest = one_pass ? INT32_MAX : gathers ? BLOCK_ELEMENTS : BLOCK_ELEMENTS * 4 / widest_element;
  formula->widest = MIN(one_pass ? formula->largest : formula->widest, formula->largest);
  for (int i = 0; one_pass && i < formula->code.count; i++) formula->code.items[i].in_place = true;
}

formula *formula_compile_as(recorder *in, const expression *expression, axis_list rows, axis_list columns,
                            stoker_type data) {
  formula *result = NEW(in->arena, formula);
  *result = (formula){.isa = in->isa, .widest = INT32_MAX, .long_row = LONG_FLOAT_ROW, .data_size = type_size(data)};
  compiler state = {in, expression, result, data, .values = NEW_ARRAY(in->arena, int, expression->terms.count)};
  merge_axes(&state, rows);
  result->row_rank = result->rank;
  merge_axes(&state, columns);
  survey_terms(&state);
  if (!expression->stores.count) compile_store(&state, expression->terms.count - 1, access_data(&state), state.data);
  EACH (stored, expression->stores)
    compile_store(&state, stored.term, access_view(&state, &stored.view), stored.view.type);
  allocate_registers(&state);
  size_blocks(result);
  return result;
}

formula *formula_compile_accumulation(recorder *in, const expression *operand, function fn, axis_list rows,
                                      axis_list columns, stoker_type data) {
  expression total = {.space = operand->space};
  EACH (next, operand->terms) PUSH(in->arena, total.terms, next);
  const int count = total.terms.count;
  int last = count - 1;
  PUSH(in->arena, total.terms, (term){.kind = TERM_RESULT, .type = data});
  if (held_as(total.terms.items[last].type) != data) {
    PUSH(in->arena, total.terms, (term){TERM_CALL, data, FN_CAST, 1, .operands = {last}});
    last = count + 1;
  }
  PUSH(in->arena, total.terms, (term){TERM_CALL, data, fn, 2, .operands = {last, count}});
  formula *result = formula_compile_as(in, &total, rows, columns, data);
  // Each row must see what the one before has stored.
  for (instruction *step = result->code.items; step < result->code.items + result->code.count; step++)
    step->in_place |=
        (step->opcode == DO_LOAD && step->from->kind == ACCESS_DATA) || (step->to && step->to->kind == ACCESS_DATA);
  return result;
}

double formula_cycles(const formula *formula) {
  double cycles = formula->is_tall ? 0.5 : 0;
  EACH (step, formula->code)
    cycles += step.per_row ? 0 : step.opcode == DO_APPLY ? 40 : step.opcode == DO_GATHER ? 2 : 0.05 * (double)step.size;
  return cycles;
}

bool formula_is_tall(const formula *formula) { return formula->is_tall; }
