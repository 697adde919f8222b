#include "passes/rewrite/band.h"

#include <math.h>

#include "passes/match.h"

// A score that has at most HIDING added to it has no weight beside one that has more than MODERATE.
static const double HIDING = -6e4, MODERATE = -5e3;
enum { QUERY, KEY, DEEPEST = 24, NO_AXIS = -1 };

// A value, and where the query and the key index it: along these axes, from these offsets on.
typedef struct mask_site {
  value *x;
  int axes[2];
  dim offsets[2], sizes[2];  // and how many queries and keys there are
  int depth;
} mask_site;

typedef struct band {
  graph *g;
  const value *padding;
  dim least, most;      // of key - query; or NULL
  bool says_more;       // the mask does more than to hide what is outside the band
  bool may_hide_more;   // perhaps all of a query's keys
  bool hides_finitely;  // so a query whose keys are all hidden would see them all alike
} band;

static mask_site operand_site(mask_site from, int index) {
  from.x = input_of(from.x->producer, index);
  from.depth++;
  return from;
}

// False where the axis is split, merged or strided, or may or may not repeat.
static bool trace_axis(const node *move, int *axis, dim *offset, dim size) {
  const dim before = move->op == OP_BROADCAST ? dim_of(input_of(move, 0), *axis) : NULL;
  switch (move->op) {
    case OP_RESHAPE: return (*axis = axis_before_reshape(move, *axis)) >= 0;
    case OP_TRANSPOSE: *axis = move->as.transpose.permutation[*axis]; return true;
    case OP_SLICE:
      *offset = dim_add(*offset, move->as.slice.start[*axis]);
      return dim_is(move->as.slice.step[*axis], 1);
    default:
      if (before == dim_of(result_of(move), *axis) || (before == size && dim_is(*offset, 0))) return true;
      *axis = NO_AXIS;
      return dim_is(before, 1);
  }
}

static mask_site before_movements(mask_site here) {
  while (is_restriding(here.x->producer)) {
    mask_site source = operand_site(here, 0);
    for (int i = 0; i < 2; i++)
      if (source.axes[i] != NO_AXIS &&
          !trace_axis(here.x->producer, &source.axes[i], &source.offsets[i], here.sizes[i]))
        return here;
    here = source;
    here.depth--;
  }
  return here;
}

static void bound(band *found, dim least, dim most) {
  if (least) found->least = found->least ? dim_max(found->least, least) : least;
  if (most) found->most = found->most ? dim_min(found->most, most) : most;
}

static void note_unknown(band *found) { found->says_more = found->may_hide_more = true; }

// ---- Constants ----

static bool is_matrix_constant(mask_site here) {
  return made_by(here.x, OP_CONSTANT) && here.axes[QUERY] != NO_AXIS && here.axes[KEY] != NO_AXIS;
}

// The constant holds addends, or else conditions, under which a key is seen if they are `truth`.
static void scan_constant(band *found, mask_site here, bool addends, bool truth) {
  const tensor mask = static_tensor(here.x, element_of(here.x), value_data(found->g->module, here.x));
  const int64_t lowest = 1 - mask.sizes[here.axes[QUERY]], highest = mask.sizes[here.axes[KEY]] - 1;
  int64_t least = highest, most = lowest;
  for (int pass = 0; pass < 2; pass++) {
    int64_t position[MAX_RANK] = {0};
    for (int64_t i = 0; i < tensor_count(&mask); i++, next_position(position, mask.sizes, mask.rank)) {
      const scalar element = tensor_get(&mask, i);
      const bool holds = type_is_float(mask.type) ? element.f != 0 : element.i != 0;
      const double addend = addends ? element.f : holds == truth ? 0 : -INFINITY;
      const int64_t ahead = position[here.axes[KEY]] - position[here.axes[QUERY]];
      if (!pass && !(addend <= HIDING)) least = MIN(least, ahead), most = MAX(most, ahead);
      if (pass && (ahead < least || ahead > most))
        found->hides_finitely |= addend != -INFINITY;
      else if (pass)
        found->says_more |= addend != 0, found->may_hide_more |= !(addend > MODERATE);
    }
  }
  const dim shift = dim_sub(here.offsets[QUERY], here.offsets[KEY]);
  if (least > most) note_unknown(found);
  if (least <= most)
    bound(found, least > lowest ? dim_plus(shift, least) : NULL, most < highest ? dim_plus(shift, most) : NULL);
}

// ---- Conditions ----

// query * factors[QUERY] + key * factors[KEY] + offset
typedef struct linear {
  int factors[2];
  dim offset;
} linear;

// Whether `x` is an iota, or a constant that was folded from one, plus `first`.
static bool counts_along(const band *found, value *x, int axis, int64_t *first) {
  *first = 0;
  if (!made_by(x, OP_CONSTANT) || ir_count(found->g, x) != dim_of(x, axis) || dim_is(dim_of(x, axis), 0))
    return made_by(x, OP_IOTA);
  const void *data = value_data(found->g->module, x);
  *first = scalar_load(element_of(x), data, 0).i;
  bool counts = *first > INT32_MIN && *first < INT32_MAX;
  for (int64_t i = 1; counts && i < dim_of(x, axis)->value; i++)
    counts = scalar_load(element_of(x), data, i).i == *first + i;
  return counts;
}

static bool add_linear(const band *found, mask_site here, int sign, linear *sum) {
  here = before_movements(here);
  const node *maker = here.x->producer;
  if (!maker || !type_is_integer(element_of(here.x)) || type_bits(element_of(here.x)) < 32 ||
      type_class_of(element_of(here.x)) != CLASS_SIGNED || here.depth > DEEPEST)
    return false;
  const dim *elements = shape_static_count(&here.x->type.shape) == 1 ? value_dims(found->g->module, here.x) : NULL;
  if (elements) return sum->offset = dim_add(sum->offset, dim_times(elements[0], sign)), true;
  int64_t first;
  for (int i = 0; i < 2; i++) {
    if (here.axes[i] == NO_AXIS || here.axes[!i] != NO_AXIS || !counts_along(found, here.x, here.axes[i], &first))
      continue;
    sum->factors[i] += sign;
    sum->offset = dim_add(sum->offset, dim_times(dim_plus(here.offsets[i], first), sign));
    return true;
  }
  if (made_by_map(here.x, FN_CAST)) return add_linear(found, operand_site(here, 0), sign, sum);
  if (made_by_map(here.x, FN_NEG)) return add_linear(found, operand_site(here, 0), -sign, sum);
  const int other = made_by_map(here.x, FN_ADD) ? sign : made_by_map(here.x, FN_SUB) ? -sign : 0;
  return other && add_linear(found, operand_site(here, 0), sign, sum) &&
         add_linear(found, operand_site(here, 1), other, sum);
}

static bool note_comparison(band *found, mask_site here, bool truth) {
  // As left - right + strictness <= 0, with the sides swapped if it is to be false.
  linear sum = {.offset = ir_dim(found->g, (here.x->producer->as.map == FN_LESS) == truth)};
  const int sign = truth ? 1 : -1;
  if (!add_linear(found, operand_site(here, 0), sign, &sum) || !add_linear(found, operand_site(here, 1), -sign, &sum) ||
      sum.factors[QUERY] != -sum.factors[KEY] || (sum.factors[KEY] != 1 && sum.factors[KEY] != -1))
    return false;
  bound(found, sum.factors[KEY] < 0 ? sum.offset : NULL, sum.factors[KEY] > 0 ? dim_times(sum.offset, -1) : NULL);
  return true;
}

static bool derives_from(const value *x, const value *source, int depth) {
  bool found = x == source;
  for (int i = 0; !found && x->producer && depth < DEEPEST / 3 && i < x->producer->inputs.count; i++)
    found = derives_from(input_of(x->producer, i), source, depth + 1);
  return found;
}

static bool is_padding(const band *found, mask_site here) {
  here.axes[KEY] = NO_AXIS;
  return found->padding && before_movements(here).axes[QUERY] == NO_AXIS && derives_from(here.x, found->padding, 0);
}

static bool is_uniformly(const band *found, value *x, bool truth) {
  scalar number;
  return value_is_uniform(found->g->module, x, &number) &&
         (type_is_float(element_of(x)) ? number.f != 0 : number.i != 0) == truth;
}

// A key is seen only where the value, taken as a condition, is `truth`.
static void note_condition(band *found, mask_site here, bool truth) {
  here = before_movements(here);
  value *x = here.x;
  const node *map = here.depth < DEEPEST ? made_by(x, OP_MAP) : NULL;
  const function fn = map ? map->as.map : FUNCTION_COUNT;
  const bool logical = element_of(x) == STOKER_BOOL;
  if (is_uniformly(found, x, truth) || is_padding(found, here)) return;
  if (is_matrix_constant(here)) {
    scan_constant(found, here, false, truth);
  } else if (logical && fn == (truth ? FN_AND : FN_OR)) {
    for (int i = 0; i < 2; i++) note_condition(found, operand_site(here, i), truth);
  } else if (truth && fn == FN_SELECT && is_uniformly(found, input_of(map, 2), false)) {
    for (int i = 0; i < 2; i++) note_condition(found, operand_site(here, i), true);
  } else if (fn == FN_CAST && (logical || element_of(input_of(map, 0)) == STOKER_BOOL)) {
    note_condition(found, operand_site(here, 0), truth);
  } else if ((logical && fn == FN_NOT) || (fn == FN_EQUAL && is_uniformly(found, input_of(map, 1), false))) {
    note_condition(found, operand_site(here, 0), !truth);
  } else if ((fn != FN_LESS && fn != FN_LESS_EQUAL) || !note_comparison(found, here, truth)) {
    note_unknown(found);
  }
}

// ---- Addends ----

static bool is_fill(band *found, value *x) {
  double number;
  if (!match_number(found->g, x, &number) || !(number <= HIDING)) return false;
  found->hides_finitely |= number != -INFINITY;
  return true;
}

static void note_addend(band *found, mask_site here) {
  here = before_movements(here);
  const node *choice = here.depth < DEEPEST ? made_by_map(here.x, FN_SELECT) : NULL;
  const node *cast = made_by_map(here.x, FN_CAST);
  if (is_number(found->g, here.x, 0) || is_padding(found, here)) return;
  for (int side = 1; choice && side < 3; side++) {
    if (!is_fill(found, input_of(choice, side))) continue;
    note_condition(found, operand_site(here, 0), side == 2);
    note_addend(found, operand_site(here, 3 - side));
    return;
  }
  if (is_matrix_constant(here)) {
    scan_constant(found, here, true, true);
  } else if (here.depth < DEEPEST / 3 &&
             (made_by_map(here.x, FN_ADD) || (cast && type_is_float(element_of(input_of(cast, 0)))))) {
    for (int i = 0; i < here.x->producer->inputs.count; i++) note_addend(found, operand_site(here, i));
  } else {
    note_unknown(found);
  }
}

static bool leaves_every_query_a_key(const band *found, const value *mask) {
  const dim last_query = dim_plus(dim_of(mask, 2), -1), last_key = dim_plus(dim_of(mask, 3), -1);
  return !found->may_hide_more && (!found->most || dim_at_most(ir_dim(found->g, 0), found->most)) &&
         (!found->least || dim_at_most(dim_add(last_query, found->least), last_key));
}

bool move_band_into_rule(graph *g, attention_inputs *attention, const value *padding) {
  value *mask = attention->extras[ATTENTION_MASK];
  if (!mask || attention->rule.behind || attention->rule.ahead) return false;
  band found = {.g = g, .padding = padding};
  const int query_axis = dim_is(dim_of(mask, 2), 1) ? NO_AXIS : 2;
  note_addend(&found,
              (mask_site){mask, {query_axis, 3}, {ir_dim(g, 0), ir_dim(g, 0)}, {dim_of(mask, 2), dim_of(mask, 3)}, 0});
  const dim start = found.most ? found.most : found.least,
            width = found.least ? dim_sub(start, found.least) : ir_dim(g, -1);
  if (!start || !dim_is_constant(width) || (found.least && width->value < 0) || width->value >= INT32_MAX / 2 ||
      (found.hides_finitely && !padding && !leaves_every_query_a_key(&found, mask)))
    return false;
  attention->rule.ahead = found.most != NULL;
  attention->rule.behind = (int)width->value + 1;
  attention->extras[ATTENTION_STARTS] = dim_is(start, 0) ? NULL : ir_dim_value(g, start);
  if (!found.says_more) attention->extras[ATTENTION_MASK] = NULL;
  return true;
}
