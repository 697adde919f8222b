#include "cpu/chain.h"

#include <math.h>

#include "cpu/terms.h"

// Operands that must be computed are made a patch at a time, on the stack.
enum { MOST_COMPUTED = 4, PATCH_ROWS = 24, PATCH_COLUMNS = 64 };
enum { MOST_LINKS = 32, MOST_TERMS = 128, FEWEST_COLUMNS = 8 };

// A link's operand or destination, if it has one.
typedef struct side {
  matrix in_place;
  int64_t size;            // of an element
  const formula *formula;  // if it is not in place
  bool by_row;             // it is in place, and the same along each row
  bool by_column;          // the formula gives the same for every row
} side;

struct chain {
  const chain_kernels *kernels;
  int count, computed;
  bool computes_rows;  // some computed operand differs from row to row
  chain_link links[MOST_LINKS];
  side sides[MOST_LINKS];
};

// ---- Compiling ----

typedef struct traits {
  bool follows_result, varies_by_row, may_be_nan, is_whole;
} traits;

typedef struct linker {
  recorder *in;
  const expression *source;
  const term *terms;
  axis_list rows;
  int column_axis;
  const term *result;   // where the chain starts
  traits *traits;       // by term
  const term *reached;  // what the links so far have made
  chain made;
} linker;

static traits traits_of(const linker *state, const term *term) { return state->traits[term - state->terms]; }
static bool follows_result(const linker *state, const term *term) { return traits_of(state, term).follows_result; }
static bool is_whole(float x) { return fabsf(x) < 0x1p20f && x == floorf(x); }

static traits survey(const linker *state, const term *term) {
  const bool keeps_whole =
      is_call(term, FN_ADD) || is_call(term, FN_MIN) || is_call(term, FN_MAX) || is_call(term, FN_CAST);
  traits found = {.follows_result = term == state->result,
                  .may_be_nan = term == state->result ||
                                (has_view(term) && term->view.buffer && term->view.buffer->kind != BUFFER_CONSTANT),
                  .is_whole = keeps_whole || (term->kind == TERM_LITERAL && is_whole((float)term->literal.f))};
  for (int k = 0; has_view(term) && k < state->rows.count; k++)
    found.varies_by_row |= !dim_is(term->view.strides[state->rows.axes[k]], 0);
  for (int k = 0; k < term->operand_count; k++) {
    const traits given = state->traits[term->operands[k]];
    found.follows_result |= given.follows_result;
    found.varies_by_row |= given.varies_by_row;
    found.may_be_nan |= given.may_be_nan;
    found.is_whole &= given.is_whole;
  }
  found.may_be_nan &= type_is_float(term->type);
  found.is_whole |= !type_is_float(term->type) || is_call(term, FN_ROUND);
  return found;
}

static bool add_link(linker *state, chain_link fresh, side operand) {
  chain *to = &state->made;
  if (to->count == MOST_LINKS) return false;
  to->links[to->count] = fresh, to->sides[to->count++] = operand;
  return true;
}

static bool add_plain_link(linker *state, chain_link fresh) { return add_link(state, fresh, (side){0}); }

// The link that is `back` from the last, if it is of that kind.
static chain_link *recent(linker *state, int back, link_kind kind) {
  const int index = state->made.count - 1 - back;
  return index >= 0 && state->made.links[index].kind == kind ? &state->made.links[index] : NULL;
}

static side side_in_place(const linker *state, const view *view) {
  return (side){view_as_own_matrix(state->in, view, state->rows, state->column_axis), .size = type_size(view->type)};
}

static bool link_with_operand(linker *state, link_kind kind, const term *operand) {
  side found = {0};
  if (operand->kind == TERM_LOAD && operand->view.type == operand->type) found = side_in_place(state, &operand->view);
  if (!found.in_place.buffer) {
    if (++state->made.computed > MOST_COMPUTED) return false;
    const expression part = expression_up_to(state->source, operand);
    found.formula =
        formula_compile(state->in, &part, state->rows, list_axes(AXIS(state->column_axis)), lane_of(operand->type));
    found.by_column = !traits_of(state, operand).varies_by_row;
    state->made.computes_rows |= !found.by_column;
  }
  return add_link(state, (chain_link){.kind = kind}, found);
}

// It has no buffer unless the term loads one element for each row.
static side side_by_row(const linker *state, const term *factor) {
  const bool by_row = factor->kind == TERM_LOAD && factor->view.type == factor->type &&
                      dim_is(factor->view.strides[state->column_axis], 0);
  return (side){by_row ? view_as_column(state->in, &factor->view, state->rows) : (matrix){0}, .size = 4,
                .by_row = true};
}

// Weights with zero points leave each row's sum times each column's zero point to be taken off.
static bool link_integer_difference(linker *state, const term *subtrahend) {
  for (int k = 0; is_call(subtrahend, FN_MUL) && k < 2; k++) {
    const side rows = side_by_row(state, operand_of(state->terms, subtrahend, k));
    if (rows.in_place.buffer && rows.in_place.pitch)
      return add_link(state, (chain_link){.kind = LINK_SUBTRACT_PRODUCT}, rows) &&
             link_with_operand(state, LINK_SUBTRACT_INTEGERS, operand_of(state->terms, subtrahend, 1 - k));
  }
  return link_with_operand(state, LINK_SUBTRACT_INTEGERS, subtrahend);
}

static bool link_product(linker *state, const term *factor) {
  const side rows = side_by_row(state, factor);
  return rows.in_place.buffer ? add_link(state, (chain_link){.kind = LINK_MULTIPLY_ROWS}, rows)
                              : link_with_operand(state, LINK_MULTIPLY, factor);
}

// For x + number or x - number, returns x; else NULL.
static const term *match_shift(const term *terms, const term *current, float *addend) {
  const term *x = beside_number(terms, current, FN_SUB, addend);
  if (!x || x != operand_of(terms, current, 0)) return beside_number(terms, current, FN_ADD, addend);
  *addend = -*addend;
  return x;
}

static bool is_narrowed(const term *term, const view *view) {
  return term->type == STOKER_FLOAT32 && view->type == STOKER_BFLOAT16;
}

static bool link_sum(linker *state, const term *addend) {
  if (addend->kind == TERM_LOAD && is_narrowed(addend, &addend->view)) {
    const side found = side_in_place(state, &addend->view);
    if (found.in_place.buffer) return add_link(state, (chain_link){.kind = LINK_ADD_BFLOATS}, found);
  }
  chain_link fresh = {.factor = 1};
  const term *x = addend, *inner;
  float number;
  if ((inner = beside_number(state->terms, x, FN_MUL, &number))) x = inner, fresh.factor = number;
  if ((inner = match_shift(state->terms, x, &number))) x = inner, fresh.addend = number;
  const term *codes = is_call(x, FN_CAST) ? operand_of(state->terms, x, 0) : NULL;
  const side found = codes && codes->kind == TERM_LOAD && is_byte(codes->type) && is_byte(codes->view.type)
                         ? side_in_place(state, &codes->view)
                         : (side){0};
  if (!found.in_place.buffer) return link_with_operand(state, LINK_ADD, addend);
  fresh.kind = codes->type == STOKER_INT8 ? LINK_ADD_INT8 : LINK_ADD_UINT8;
  return add_link(state, fresh, found);
}

// Removes the last link, and returns it, if it is of that kind.
static const chain_link *take_last(linker *state, link_kind kind) {
  return recent(state, 0, kind) ? &state->made.links[--state->made.count] : NULL;
}

// A clamp may complete a quantize.
static bool link_activation(linker *state, activation how) {
  const chain_link *shift = recent(state, 0, LINK_SHIFT);
  if (how.kind != ACTIVATE_CLAMP || !is_whole(how.low) || !is_whole(how.high) || (shift && !is_whole(shift->addend)) ||
      !recent(state, shift != NULL, LINK_ROUND))
    return add_plain_link(state, (chain_link){LINK_ACTIVATE, .activation = how});
  state->made.count -= shift ? 2 : 1;
  const chain_link *scale = take_last(state, LINK_SCALE);
  return add_plain_link(state, (chain_link){LINK_QUANTIZE, scale ? scale->factor : 1, shift ? shift->addend : 0, how});
}

// To take off the zero point that was just added is only to move the clamp.
static bool link_shift(linker *state, float addend) {
  chain_link *quantize = recent(state, 0, LINK_QUANTIZE);
  if (!quantize || quantize->addend != -addend)
    return add_plain_link(state, (chain_link){LINK_SHIFT, .addend = addend});
  quantize->activation.low += addend, quantize->activation.high += addend, quantize->addend = 0;
  return true;
}

static bool link_to(linker *state, const term *term);

// Bytes are held as the floats that they were cast from, which must be whole and in range.
static bool link_bytes(linker *state, const term *current) {
  if (current == state->reached) return true;
  const term *x = is_call(current, FN_CAST) ? operand_of(state->terms, current, 0) : NULL;
  if (!x || !traits_of(state, x).is_whole || !link_to(state, x)) return false;
  const chain_link *last = recent(state, 0, recent(state, 0, LINK_QUANTIZE) ? LINK_QUANTIZE : LINK_ACTIVATE);
  const activation clamp = last ? last->activation : (activation){0};
  const float low = current->type == STOKER_INT8 ? -128 : 0;
  return clamp.kind == ACTIVATE_CLAMP && MIN(clamp.low, clamp.high) >= low && clamp.high <= low + 255;
}

static bool link_cast(linker *state, const term *from, stoker_type to) {
  if (from->type == STOKER_INT32)
    return to == STOKER_FLOAT32 && link_to(state, from) && add_plain_link(state, (chain_link){.kind = LINK_TO_FLOAT});
  if (!is_byte(from->type) || !link_bytes(state, from)) return false;
  if (traits_of(state, operand_of(state->terms, from, 0)).may_be_nan &&
      !add_plain_link(state, (chain_link){.kind = LINK_ZERO_NANS}))
    return false;
  return to == STOKER_FLOAT32 || add_plain_link(state, (chain_link){.kind = LINK_TO_INTEGER});
}

static bool link_arithmetic(linker *state, const term *current) {
  if (current->operand_count != 2) return false;
  const term *x = operand_of(state->terms, current, 0), *other = operand_of(state->terms, current, 1);
  if (!follows_result(state, x) && (current->fn == FN_ADD || current->fn == FN_MUL))
    other = x, x = operand_of(state->terms, current, 1);
  if (follows_result(state, other) || !link_to(state, x)) return false;
  if (current->type == STOKER_INT32 && current->fn == FN_SUB) return link_integer_difference(state, other);
  if (current->type == STOKER_INT32) return current->fn == FN_ADD && link_with_operand(state, LINK_ADD_INTEGERS, other);
  float number;
  if (match_shift(state->terms, current, &number)) return link_shift(state, number);
  if (beside_number(state->terms, current, FN_MUL, &number))
    return add_plain_link(state, (chain_link){LINK_SCALE, .factor = number});
  if (current->fn == FN_ADD) return link_sum(state, other);
  if (current->fn == FN_MUL) return link_product(state, other);
  return current->fn == FN_DIV && link_with_operand(state, LINK_DIVIDE, other);
}

// Adds the links that lead on to a term.
static bool link_to(linker *state, const term *current) {
  if (current->type != STOKER_FLOAT32 && current->type != STOKER_INT32) return false;
  if (current == state->reached || current == state->result) return current == state->reached || !state->reached;
  if (current->kind != TERM_CALL || !follows_result(state, current)) return false;
  const term *x = operand_of(state->terms, current, 0);
  if (current->fn == FN_CAST) return link_cast(state, x, current->type);
  if (current->type == STOKER_INT32) return link_arithmetic(state, current);
  if (current->fn == FN_ROUND) return link_to(state, x) && add_plain_link(state, (chain_link){.kind = LINK_ROUND});
  activation how;
  x = match_activation(state->terms, current, &how);
  return x == current ? link_arithmetic(state, current) : link_to(state, x) && link_activation(state, how);
}

static bool link_store(linker *state, const store *store, bool last) {
  const term *stored = &state->terms[store->term];
  const side to = side_in_place(state, &store->view);
  const bool bytes = is_byte(stored->type), narrowed = is_narrowed(stored, &store->view);
  if (!to.in_place.buffer || (store->view.type != stored->type && !narrowed) ||
      !(bytes ? link_bytes : link_to)(state, stored))
    return false;
  state->reached = stored;
  chain_link fresh = {.kind = bytes ? LINK_STORE_BYTES : narrowed ? LINK_STORE_BFLOATS : LINK_STORE};
  const chain_link *quantize = recent(state, 0, LINK_QUANTIZE);
  if (bytes && last && quantize && !quantize->addend)
    fresh = *take_last(state, LINK_QUANTIZE), fresh.kind = LINK_STORE_QUANTIZED;
  return add_link(state, fresh, to);
}

static bool has_one_row(const side *side) { return side->in_place.buffer ? !side->in_place.pitch : side->by_column; }

static void join_rescale(chain *chain) {
  for (int i = 0; i + 2 < chain->count; i++)
    if (chain->links[i].kind == LINK_TO_FLOAT && chain->links[i + 1].kind == LINK_MULTIPLY &&
        chain->links[i + 2].kind == LINK_ADD && has_one_row(&chain->sides[i + 1]) && has_one_row(&chain->sides[i + 2]))
      chain->links[i].kind = LINK_RESCALE;
}

static chain *link_from(recorder *in, const expression *source, const term *result, axis_list rows, int column_axis) {
  if (source->terms.count > MOST_TERMS || size_of(in, source->space.dims[column_axis]) < FEWEST_COLUMNS) return NULL;
  traits surveyed[MOST_TERMS];
  linker state = {in, source, source->terms.items, rows, column_axis, result, surveyed, .made.kernels = in->isa->chain};
  for (int i = 0; i < source->terms.count; i++) surveyed[i] = survey(&state, &state.terms[i]);
  for (int index = 0, left = source->stores.count; left; index++)
    for (const store *next = source->stores.items; next < source->stores.items + source->stores.count; next++)
      if (next->term == index && !link_store(&state, next, !--left)) return NULL;
  join_rescale(&state.made);
  return arena_copy(in->arena, &state.made, sizeof state.made);
}

const chain *chain_compile(recorder *in, const expression *expression, axis_list rows, int column_axis) {
  for (const term *next = expression->terms.items; next < expression->terms.items + expression->terms.count; next++)
    if (next->kind == TERM_RESULT) return link_from(in, expression, next, rows, column_axis);
  return NULL;
}

// ---- Running ----

static void run_patch(const chain *chain, const worker *self, region where, row_set results) {
  _Alignas(64) float computed[MOST_COMPUTED][PATCH_ROWS * PATCH_COLUMNS];
  row_set memory[MOST_LINKS];
  for (int i = 0, used = 0; i < chain->count; i++) {
    const side *operand = &chain->sides[i];
    const matrix *in_place = &operand->in_place;
    memory[i] = (row_set){0};
    if (in_place->buffer) {
      const int64_t column = operand->by_row ? 0 : where.columns.first;
      memory[i] = (row_set){element_at(in_place, self, operand->size, where.rows.first, column),
                            in_place->pitch * where.row_step * operand->size};
    } else if (operand->formula) {
      region needed = where;
      if (operand->by_column) needed.rows.count = 1;
      memory[i] = (row_set){(char *)computed[used++], operand->by_column ? 0 : where.columns.count * 4};
      formula_run(operand->formula, self, needed, memory[i].data, where.columns.count);
    }
  }
  chain->kernels->run(chain->links, memory, chain->count, results, where.rows.count, where.columns.count);
}

void chain_prefetch(const chain *chain, const worker *self, region where) {
  for (const side *operand = chain->sides; operand < chain->sides + chain->count; operand++) {
    if (!operand->in_place.pitch || operand->by_row) continue;
    const char *row = element_at(&operand->in_place, self, operand->size, where.rows.first, where.columns.first);
    const int64_t step = operand->in_place.pitch * where.row_step * operand->size,
                  bytes = where.columns.count * operand->size;
    for (int64_t r = 0; r < where.rows.count; r++, row += step)
      for (int64_t i = 0; i < bytes; i += 64) __builtin_prefetch(row + i, 0, 2);
  }
}

void chain_run(const chain *chain, const worker *self, region where, void *results, int64_t pitch) {
  const int64_t height = chain->computes_rows ? PATCH_ROWS : where.rows.count;
  const int64_t width = !chain->computed       ? where.columns.count
                        : chain->computes_rows ? PATCH_COLUMNS
                                               : PATCH_ROWS * PATCH_COLUMNS;
  for (int64_t r = 0; r < where.rows.count; r += height)
    for (int64_t c = 0; c < where.columns.count; c += width) {
      const region patch = {{where.rows.first + r * where.row_step, MIN(where.rows.count - r, height)},
                            {where.columns.first + c, MIN(where.columns.count - c, width)},
                            where.row_step};
      run_patch(chain, self, patch, (row_set){lane_at(LANE_F32, results, r * pitch + c), pitch * 4});
    }
}
