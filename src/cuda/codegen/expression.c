#include "cuda/codegen/expression.h"

#include <math.h>
#include <stdlib.h>

#include "cuda/codegen/pack.h"
#include "stage/narrowing.h"
#include "stage/saturation.h"

// ---- Coordinates ----

coordinate axis_range(int first, int end) {
  coordinate range = {0};
  for (int axis = first; axis < end; axis++) range.axes[range.count++] = axis;
  return range;
}

// A stand-in for a stride's value that is good enough to put strides in order.
static double rough_size(dim size) {
  double sum = (double)size->value;
  if (size->kind == DIM_PRODUCT) return rough_size(size->a) * rough_size(size->b);
  if (size->kind != DIM_CONSTANT && size->kind != DIM_SUM) return 1000;
  for (int i = 0; i < size->term_count; i++)
    sum += (double)size->terms[i].coefficient * rough_size(size->terms[i].monomial);
  return sum < 0 ? -sum : sum;
}

static double outwardness(const view *view, int axis) {
  return dim_is(view->strides[axis], 0) ? 1e300 : rough_size(view->strides[axis]);
}

coordinate axes_in_order(axis_set axes, const view *like) {
  coordinate ordered = {0};
  for (int axis = 0; axis < MAX_RANK; axis++) {
    if (!HAS_AXIS(axes, axis)) continue;
    int position = ordered.count++;
    for (; like && position && outwardness(like, ordered.axes[position - 1]) < outwardness(like, axis); position--)
      ordered.axes[position] = ordered.axes[position - 1];
    ordered.axes[position] = axis;
  }
  return ordered;
}

dim coordinate_size(dim_table *dims, const shape *space, const coordinate *along) {
  dim size = dim_constant(dims, 1);
  for (int i = 0; i < along->count; i++) size = dim_mul(size, space->dims[along->axes[i]]);
  return size;
}

// A stretch of a coordinate's axes that one view walks with a single stride.
typedef struct run {
  dim size, stride;
} run;

// From the innermost out; returns how many.
static int find_runs(const view *view, const coordinate *along, run *runs) {
  int count = 0;
  for (int i = along->count - 1; i >= 0; i--) {
    const run next = {view->shape.dims[along->axes[i]], view->strides[along->axes[i]]};
    if (dim_is(next.size, 1)) continue;
    if (count && next.stride == dim_mul(runs[count - 1].size, runs[count - 1].stride))
      runs[count - 1].size = dim_mul(runs[count - 1].size, next.size);
    else
      runs[count++] = next;
  }
  return count;
}

// Stores first; NULL for a term that has no view.
static const view *view_at(const expression *expression, int index) {
  if (index < expression->stores.count) return &expression->stores.items[index].view;
  const term *reader = &expression->terms.items[index - expression->stores.count];
  return has_view(reader) ? &reader->view : NULL;
}

static int strided_axes(const view *view) {
  int count = 0;
  for (int axis = 0; axis < view->shape.rank; axis++) count += !dim_is(view->strides[axis], 0);
  return count;
}

const view *leading_view(const expression *expression) {
  const view *leader = NULL;
  for (int i = 0; i < expression->stores.count + expression->terms.count; i++) {
    const view *next = view_at(expression, i);
    if (next && next->buffer && (!leader || strided_axes(next) > strided_axes(leader))) leader = next;
  }
  return leader;
}

int widest_vector(dim_table *dims, const expression *expression, const coordinate *along, int limit) {
  while (!dim_is_multiple(coordinate_size(dims, &expression->space, along), limit)) limit /= 2;
  for (int i = 0; i < expression->stores.count + expression->terms.count; i++) {
    run runs[MAX_RANK];
    if (view_at(expression, i) && find_runs(view_at(expression, i), along, runs))
      while (!dim_is_multiple(runs[0].size, limit)) limit /= 2;
  }
  return limit;
}

int natural_width(const expression *expression) {
  const view *leader = leading_view(expression);
  int64_t narrowest = 8;
  for (int i = 0; i < expression->stores.count + expression->terms.count; i++) {
    const view *next = view_at(expression, i);
    if (next && next->buffer && strided_axes(next) == strided_axes(leader))
      narrowest = MIN(narrowest, type_size(next->type));
  }
  return (int)MIN(16 / narrowest, 8);
}

bool expression_reads(const expression *expression, const buffer *memory) {
  EACH (next, expression->terms)
    if (has_view(&next) && next.view.buffer == memory) return true;
  return false;
}

int find_gate(const expression *expression, const term *gated, const coordinate *along) {
  const term *terms = expression->terms.items, *last = &terms[expression->terms.count - 1];
  if (expression->terms.count != 3 || last->kind != TERM_CALL || last->fn != FN_MUL) return -1;
  const int index = gated == terms;
  const view *gate = &terms[index].view;
  run runs[MAX_RANK];
  return terms[index].kind == TERM_LOAD && gate->type == STOKER_FLOAT16 && gate->buffer &&
                 gate->buffer->holds_fractions && find_runs(gate, along, runs) && !dim_is(runs[0].stride, 0)
             ? index
             : -1;
}

expression load_expression(arena *arena, const view *from, stoker_type type) {
  expression load = {.space = from->shape};
  PUSH(arena, load.terms, (term){.kind = TERM_LOAD, .type = type, .view = *from});
  return load;
}

// ---- Addresses ----

typedef struct access {
  const char *offset;  // of lane 0
  dim lane_stride;
  int run;         // how many lanes one aligned access may take
  bool only_last;  // no other coordinate moves it
} access;

// A 32-bit index may still step through more than 2^31 elements.
static bool is_small(const view *view) {
  return view->buffer && view->buffer->bytes && view->buffer->bytes->high <= INT32_MAX;
}

static access find_access(writer *w, const view *view, const walk *how) {
  access found = {.lane_stride = writer_dim(w, 0), .run = how->width, .only_last = true};
  text offset = {.arena = w->arena};
  text_add(&offset, "%s", dim_code(w, view->offset));
  while (!dim_is_multiple(view->offset, found.run)) found.run /= 2;

  for (int c = 0; c < how->count; c++) {
    run runs[MAX_RANK];
    const int count = find_runs(view, &how->coordinates[c], runs);
    dim inner = writer_dim(w, 1);
    for (int r = 0; r < count; inner = dim_mul(inner, runs[r++].size)) {
      if (dim_is(runs[r].stride, 0)) continue;
      found.only_last &= c == how->count - 1;
      if (c == how->count - 1 && !r)
        found.lane_stride = runs[r].stride;
      else
        while (!dim_is_multiple(runs[r].stride, found.run)) found.run /= 2;

      text_add(&offset, " + (%s)(Count(c%d)", is_small(view) ? "int" : "i64", c);
      if (r) text_add(&offset, " / Count%s", dim_code(w, dim_max(inner, writer_dim(w, 1))));
      if (r < count - 1) text_add(&offset, " %% Count%s", dim_code(w, dim_max(runs[r].size, writer_dim(w, 1))));
      text_add(&offset, ") * %s", dim_code(w, runs[r].stride));
    }
  }
  if (!dim_is(found.lane_stride, 1)) found.run = 1;
  found.offset = offset.chars;
  return found;
}

void define_address(writer *w, const char *name, const view *view, walk how) {
  how.width = 1;
  const char *type = stored_type_code(view->type), *offset = find_access(w, view, &how).offset;
  text_add(&w->text, "INLINE const %s *%s(const Params &p", type, name);
  for (int c = 0; c < how.count; c++) text_add(&w->text, ", Index c%d", c);
  text_add(&w->text, ") { return %s + (%s); }\n", pointer_code(w, view->buffer, type), offset);
}

// ---- Code ----

// The parts of the struct, which grow side by side.
typedef struct draft {
  writer *w;
  const expression *expression;
  const walk *how;
  bool follows_bytes;     // it is of a product of 8-bit operands
  const char **lanes_of;  // by term: the vector that it is a lane of, if it is loaded as one
  bool gathers;           // it has a gather, so what is the same in all lanes is computed once, ahead of them
  bool *varies;           // by term: from lane to lane
  text shared_code, fixed_fields, fixed_code, loaded_fields, loaded_code, lane_code, outputs, stores, checks, faults;
} draft;

// Where each thread takes 64 bytes of a list of constants: the call that loads them from a packed copy. Else NULL.
static const char *load_for_quads(const draft *to, const view *from) {
  const int last = to->how->count - 1;
  run runs[MAX_RANK];
  if (to->how->width != 16 || type_size(from->type) != 4 || find_runs(from, &to->how->coordinates[last], runs) != 1)
    return NULL;
  const view list = {from->buffer, from->type, SHAPE(runs->size), {runs->stride}, from->offset};
  if (dim_is(runs->stride, 0) || !is_packable(&list)) return NULL;
  return format(to->w->arena, "load_lanes<16, 4, USE>(%s + ((c%d & ~63) + (c%d & 48) / 4), 4)",
                pointer_code(to->w, pack_for_quads(to->w, &list), stored_type_code(from->type)), last, last);
}

static const char *write_load(draft *to, int index) {
  writer *w = to->w;
  const view *from = &to->expression->terms.items[index].view;
  const access position = find_access(w, from, to->how);
  to->varies[index] = !dim_is(position.lane_stride, 0);
  if (!from->buffer && !to->varies[index]) return position.offset;
  if (!from->buffer) return format(w->arena, "%s + lane * %s", position.offset, dim_code(w, position.lane_stride));

  const bool constant = from->buffer->kind == BUFFER_CONSTANT, fixed = constant && position.only_last;
  const int lanes = dim_is(position.lane_stride, 0) ? 1 : to->how->width;
  const char *type = stored_type_code(from->type);
  text_add(fixed ? &to->fixed_fields : &to->loaded_fields, " Packed<%s, %d> t%d;", type, lanes, index);
  const char *use = fixed ? "USE" : to->how->reads_once && is_last_read(w, from) ? "SPENT" : "PLAIN";
  const char *call = fixed ? load_for_quads(to, from) : NULL;
  if (!call)
    call = format(w->arena, "load_lanes<%d, %d, %s>(%s + (%s), %s)", lanes, position.run, use,
                  pointer_code(w, from->buffer, type), position.offset, dim_code(w, position.lane_stride));
  text_add(fixed ? &to->fixed_code : &to->loaded_code, "    x.t%d = %s;\n", index, call);
  const char *vector = format(w->arena, "%s.t%d", fixed ? "fixed" : "loaded", index);
  if (lanes > 1) to->lanes_of[index] = vector;
  return format(w->arena, "widen(%s[%s])", vector, lanes > 1 ? "lane" : "0");
}

static text *code_for(draft *to, int term) {
  return to->gathers && !to->varies[term] ? &to->shared_code : &to->lane_code;
}

// The name of a gather's checked index. The taps of an interpolation share theirs.
static const char *write_index(draft *to, int index, int k) {
  const term *terms = to->expression->terms.items, *gather = &terms[index];
  for (int i = 0; i < index; i++)
    if (terms[i].kind == TERM_GATHER && k < terms[i].operand_count && terms[i].operands[k] == gather->operands[k] &&
        terms[i].index_limits[k] == gather->index_limits[k])
      return format(to->w->arena, "i%d_%d", i, k);
  // Faults are raised in the end, since a branch or a store here would make each load wait for the one before.
  const int source = gather->operands[k];
  const char *limit = dim_code(to->w, gather->index_limits[k]), *lane = to->varies[source] ? "lane" : "0";
  text_add(&to->outputs, "    i64 given%d_%d[WIDTH];\n", index, k);
  text_add(code_for(to, source),
           "      const auto i%d_%d = plain_index<%s>(given%d_%d[%s] = t%d, %s);\n      strays |= i%d_%d < 0;\n", index,
           k, is_small(&gather->view) ? "int" : "i64", index, k, lane, source, limit, index, k);
  text_add(&to->faults, "      checked_index(given%d_%d[%s], %s, %s);\n", index, k, lane, limit, fault_code(to->w));
  return format(to->w->arena, "i%d_%d", index, k);
}

// Where all lanes have the same indices, they are loaded as a vector.
static const char *write_gather(draft *to, int index) {
  writer *w = to->w;
  const term *gather = &to->expression->terms.items[index];
  const char *type = stored_type_code(gather->view.type), *table = pointer_code(w, gather->view.buffer, type);
  access position = find_access(w, &gather->view, to->how);
  text valid = {.arena = w->arena}, offset = {.arena = w->arena};
  text_add(&offset, "%s", position.offset);
  for (int k = 0; k < gather->operand_count; k++) {
    const char *name = write_index(to, index, k);
    text_add(&valid, "%s%s", k ? " | " : "", name);
    text_add(&offset, " + %s * (%s)%s", name, is_small(&gather->view) ? "int" : "i64",
             dim_code(w, gather->index_strides[k]));
    while (!dim_is_multiple(gather->index_strides[k], position.run)) position.run /= 2;
  }
  const char *stride = dim_code(w, position.lane_stride);
  if (to->varies[index] || dim_is(position.lane_stride, 0))
    return format(w->arena, "(%s) >= 0 ? widen(%s[%s%s%s]) : 0", valid.chars, table, offset.chars,
                  to->varies[index] ? " + lane * " : " + ", stride);
  to->varies[index] = true;
  text_add(&to->shared_code,
           "      const auto g%d = (%s) >= 0 ? load_lanes<WIDTH, %d>(%s + (%s), %s) : Packed<%s, WIDTH>{};\n", index,
           valid.chars, position.run, table, offset.chars, stride, type);
  return format(w->arena, "widen(g%d[lane])", index);
}

// The vector of integers of which the term takes a lane as FP32; or NULL.
static const char *widened_vector(const draft *to, const term *cast) {
  if (cast->kind != TERM_CALL || cast->fn != FN_CAST || cast->type != STOKER_FLOAT32) return NULL;
  const term *from = &to->expression->terms.items[cast->operands[0]];
  return from->type == from->view.type && type_is_integer(from->type) ? to->lanes_of[cast->operands[0]] : NULL;
}

static bool is_zero_point(const term *x) {
  return x->kind == TERM_LITERAL && fabs(x->literal.f) <= UINT8_MAX && x->literal.f == rint(x->literal.f);
}

// Conversions are slow, so a quantize rounds, clamps and casts in one, and a dequantize straight after it needs none.
static const char *write_cast(const draft *to, const term *cast) {
  arena *arena = to->w->arena;
  const char *type = stored_type_code(cast->type);
  const term *from = &to->expression->terms.items[cast->operands[0]];
  const int source = saturated_term(to->expression, cast);
  if (source >= 0) return format(arena, "widen(saturate<%s>(t%d))", type, source);
  if (widened_vector(to, cast)) return format(arena, "lane_as_float(%s, lane)", widened_vector(to, cast));
  if (cast->type == STOKER_FLOAT32 && type_is_integer(from->type) && saturated_term(to->expression, from) >= 0)
    return format(arena, "as_if_integer(t%d)", from->operands[0]);
  return format(arena, "fn_cast<%s>(t%d)", type, cast->operands[0]);
}

static const char *write_call(const draft *to, const term *call) {
  arena *arena = to->w->arena;
  const char *type = stored_type_code(call->type);
  const int first = call->operands[0];
  if (call->fn == FN_CAST) return write_cast(to, call);
  if (call->fn == FN_BITCAST)
    return format(arena, "widen(bit_cast<%s>(narrow<%s>(t%d)))", type,
                  stored_type_code(to->expression->terms.items[first].type), first);
  const term *sum = &to->expression->terms.items[first];
  const char *codes = call->fn == FN_SUB ? widened_vector(to, &to->expression->terms.items[first]) : NULL;
  if (codes && is_zero_point(&to->expression->terms.items[call->operands[1]]))
    return format(arena, "lane_as_float(%s, lane, t%d)", codes, call->operands[1]);
  if (to->follows_bytes && call->fn == FN_GELU)
    return format(arena, "fn_rough_gelu(t%d, %s(1))", first, computed_type_code(call->type));
  if (to->follows_bytes && call->fn == FN_MUL && sum->kind == TERM_CALL && sum->fn == FN_GELU)
    return format(arena, "fn_rough_gelu(t%d, t%d)", sum->operands[0], call->operands[1]);
  if (call->fn == FN_SILU && sum->kind == TERM_CALL && sum->fn == FN_ADD) {
    const term *scaled = &to->expression->terms.items[sum->operands[0]];
    return scaled->kind == TERM_CALL && scaled->fn == FN_MUL
               ? format(arena, "fn_affine_silu(t%d, t%d, t%d)", scaled->operands[0], scaled->operands[1],
                        sum->operands[1])
               : format(arena, "fn_affine_silu(t%d, %s(1), t%d)", sum->operands[0], computed_type_code(call->type),
                        sum->operands[1]);
  }
  text code = {.arena = arena};
  text_add(&code, "fn_%s(t%d", function_name(call->fn), first);
  for (int k = 1; k < call->operand_count; k++) text_add(&code, ", t%d", call->operands[k]);
  text_add(&code, ")");
  const bool wraps_early = type_is_integer(call->type) && type_bits(call->type) < 8;
  return wraps_early ? format(arena, "fn_cast<%s>(%s)", type, code.chars) : code.chars;
}

// Layers that are alike but for the scales and zero points of their codes should be compiled once.
static bool is_scale_of_codes(const draft *to, int literal) {
  bool applies = false, meets_codes = to->follows_bytes;
  EACH (next, to->expression->terms) {
    const bool is_affine = next.fn == FN_MUL || next.fn == FN_ADD || next.fn == FN_SUB;
    applies |= next.kind == TERM_CALL && is_affine && next.type == STOKER_FLOAT32 && next.operands[1] == literal;
    meets_codes |= type_bits(next.type) == 8 && next.type != STOKER_BOOL;
  }
  return applies && meets_codes;
}

static const char *write_term(draft *to, int index) {
  const term *next = &to->expression->terms.items[index];
  to->varies[index] = next->kind == TERM_RESULT || next == to->how->staged;
  for (int k = 0; k < next->operand_count; k++) to->varies[index] |= to->varies[next->operands[k]];
  if (next == to->how->staged) return "result[lane]";
  switch (next->kind) {
    case TERM_LITERAL:
      return is_scale_of_codes(to, index) ? float_argument_code(to->w, (float)next->literal.f)
                                          : scalar_code(to->w, next->type, next->literal);
    case TERM_RESULT: return "result[lane]";
    case TERM_LOAD: return write_load(to, index);
    case TERM_GATHER: return write_gather(to, index);
    default: return write_call(to, next);
  }
}

// A routine may pass its own copy of an expression. One with terms of its own counts as the first stage's.
static int stage_index(const writer *w, const expression *expression) {
  for (int i = 1; i < w->kernel->stage_count; i++) {
    bool found = expression->terms.items == w->stages[i]->epilogue.terms.items;
    for (int k = 0; k < w->stages[i]->operands.count; k++) found |= expression == &w->stages[i]->operands.items[k];
    if (found) return i;
  }
  return 0;
}

static void write_overflow_check(draft *to, int term, stoker_type type, const char *lanes) {
  writer *w = to->w;
  const int owner = stage_index(w, to->expression);
  const overflow risk = possible_overflow(w->arena, w->stages[owner], to->expression, term, type);
  if (risk)
    text_add(&to->checks, "    watch.template watch<%d>(%s, %s);\n", risk == OVERFLOW_POSITIVE, lanes,
             overflow_code(w, owner));
}

void define_rounding_check(writer *w, const char *name, const expression *operand, stoker_type type) {
  const int owner = stage_index(w, operand);
  const bool checks = possible_overflow(w->arena, w->stages[owner], operand, operand->terms.count - 1, type);
  text_add(&w->text, "template <class Lanes> INLINE void %s(const Params &p, const Lanes &lanes) { %s }\n", name,
           checks ? format(w->arena, "check_half(lanes, %s);", overflow_code(w, owner)) : "");
}

// A quantize that is stored works on all the lanes at once, since one instruction converts two and packs them.
static void write_store(draft *to, int index) {
  writer *w = to->w;
  const store *next = &to->expression->stores.items[index];
  const term *last = &to->expression->terms.items[next->term];
  const char *type = stored_type_code(next->view.type);
  const int source = last->type == next->view.type ? saturated_term(to->expression, last) : -1;
  const int kept = source < 0 ? next->term : source;
  text_add(&to->outputs, "    Vec<%s, WIDTH> s%d;\n", computed_type_code(to->expression->terms.items[kept].type),
           index);
  text_add(&to->lane_code, "      s%d[lane] = t%d;\n", index, kept);
  text_add(&to->stores, "    const auto stored%d = %s_all<%s>(s%d);\n", index, source < 0 ? "narrow" : "saturate", type,
           index);
  const bool is_left_out = to->how->keep && !index;
  if (!is_left_out || to->how->returns_stored)
    write_overflow_check(to, next->term, next->view.type, format(w->arena, "s%d", index));
  if (is_left_out) return;
  const access position = find_access(w, &next->view, to->how);
  text_add(&to->stores, "    if (watch.STORES) store_lanes<%d>(%s + (%s), stored%d, %s);\n", position.run,
           pointer_code(w, next->view.buffer, type), position.offset, index, dim_code(w, position.lane_stride));
}

void define_expression(writer *w, const char *name, const expression *expression, walk how) {
  how.width = MAX(how.width, 1);
  const text empty = {.arena = w->arena};
  draft parts = {.w = w,
                 .expression = expression,
                 .how = &how,
                 .follows_bytes = w->stages[stage_index(w, expression)]->precision >= STOKER_PRECISION_INT8,
                 .varies = NEW_ARRAY(w->arena, bool, expression->terms.count),
                 .lanes_of = NEW_ARRAY(w->arena, const char *, expression->terms.count)};
  parts.fixed_fields = parts.fixed_code = parts.loaded_fields = parts.loaded_code = empty;
  parts.lane_code = parts.outputs = parts.stores = parts.checks = empty;
  parts.shared_code = parts.faults = empty;
  EACH (next, expression->terms) parts.gathers |= next.kind == TERM_GATHER;
  stoker_type result_type = STOKER_FLOAT32;
  for (int i = 0; i < expression->terms.count; i++) {
    const term *next = &expression->terms.items[i];
    if (next->kind == TERM_RESULT || next == how.staged) result_type = next->type;
    const char *code = write_term(&parts, i);
    text_add(code_for(&parts, i), "      const %s t%d = %s;\n", computed_type_code(next->type), i, code);
  }

  for (int i = 0; i < expression->stores.count; i++) write_store(&parts, i);
  text declared = empty, passed = empty;
  for (int c = 0; c < how.count; c++) {
    text_add(&declared, ", Index c%d", c);
    text_add(&passed, ", c%d", c);
  }
  const int returned = expression->stores.count ? expression->stores.items->term : expression->terms.count - 1,
            last = how.count - 1;
  write_overflow_check(&parts, returned, how.rounded_to, "value");

  text *out = &w->text;
  text_add(out, "struct %s {\n  static constexpr int WIDTH = %d;\n  typedef %s Value;\n  typedef %s Result;\n", name,
           how.width, computed_type_code(expression->terms.items[returned].type), computed_type_code(result_type));
  text_add(out, "  struct Fixed {%s };\n  struct Loaded {%s };\n", text_get(&parts.fixed_fields),
           text_get(&parts.loaded_fields));
  text_add(out,
           "  template <Use USE = PLAIN> static INLINE Fixed fixed(const Params &p, Index c%d) {\n    Fixed x;\n%s    "
           "return x;\n  }\n",
           last, text_get(&parts.fixed_code));
  text_add(out, "  static INLINE Loaded load(const Params &p%s) {\n    Loaded x;\n%s    return x;\n  }\n",
           declared.chars, text_get(&parts.loaded_code));
  text_add(out,
           "  template <class Watch>\n"
           "  static INLINE auto finish(const Params &p%s, const Fixed &fixed, const Loaded &loaded,\n"
           "      const Vec<Result, WIDTH> &result, Watch &&watch) {\n"
           "    Vec<Value, WIDTH> value;\n    bool strays = false;\n%s%s    UNROLLED(int lane = 0; lane < WIDTH; "
           "lane++) {\n%s"
           "      value[lane] = t%d;\n    }\n%s%s",
           declared.chars, text_get(&parts.outputs), text_get(&parts.shared_code), text_get(&parts.lane_code), returned,
           text_get(&parts.stores), text_get(&parts.checks));
  if (parts.gathers)
    text_add(out, "    if (__builtin_expect(strays, 0)) UNROLLED(int lane = 0; lane < WIDTH; lane++) {\n%s    }\n",
             text_get(&parts.faults));
  text_add(out,
           "    return %s;\n  }\n"
           "  static INLINE auto finish(const Params &p%s, const Fixed &fixed, const Loaded &loaded,\n"
           "      const Vec<Result, WIDTH> &result = {}) {\n"
           "    Suspicion suspicion;\n    const auto value = finish(p%s, fixed, loaded, result, suspicion);\n",
           how.returns_stored ? "stored0" : "value", declared.chars, passed.chars);
  if (parts.checks.length)
    text_add(out, "    if (suspicion.is_raised()) finish(p%s, fixed, loaded, disguised(result), Inspection());\n",
             passed.chars);
  text_add(out, "    return value;\n  }\n");
  text_add(out,
           "  static INLINE auto run(const Params &p%s, const Vec<Result, WIDTH> &result = {}) {\n"
           "    return finish(p%s, fixed<CONSTANT>(p, c%d), load(p%s), result);\n  }\n};\n",
           declared.chars, passed.chars, last, passed.chars);
}
