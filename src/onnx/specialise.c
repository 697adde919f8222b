// Where an operator must know a value or a rank that only a run has, finds the inputs that decide it.
#include "base/size.h"
#include "graph/build_control.h"
#include "onnx/importer.h"

// Each new value of a pinned input costs a compilation, so that is for lists of axes and the like, not for data.
enum { LARGEST_PINNED_VALUE = 4096 };

typedef struct tracer {
  importer *importer;
  value_list pending;
  bool *values_met, *symbols_wanted, *symbols_met;
  pin_level *levels;  // by input
} tracer;

static void want_value(tracer *t, value *x) {
  if (!x->is_constant && !t->values_met[x->id]) PUSH(t->importer->arena, t->pending, x);
  t->values_met[x->id] = true;
}

static void want_dim(dim size, void *symbols) { dim_mark_symbols(size, symbols); }

static void want_sizes(tracer *t, const value *x) {
  for (int axis = 0; axis < rank_of(x); axis++)
    if (dim_of(x, axis)) want_dim(dim_of(x, axis), t->symbols_wanted);
}

static void want_node(tracer *t, const node *maker) {
  EACH (operand, maker->inputs) want_value(t, operand);
  node_for_each_dim(maker, want_dim, t->symbols_wanted);
  for (int i = 0; i < COUNT_OF(maker->bodies) && maker->bodies[i]; i++)
    EACH (result, maker->bodies[i]->results) want_value(t, result);
}

static void want_input(tracer *t, const value *x, pin_level level) {
  const value_list parameters = t->importer->module->main->parameters;
  if (x->type.kind == STOKER_SEQUENCE || x->type.optional) level = rank_of(x) < 0 ? PIN_RANK : PIN_NOTHING;
  for (int i = 0; i < parameters.count; i++)
    if (parameters.items[i] == x) t->levels[i] = MAX(t->levels[i], level);
}

// An unknown rank comes from a parameter, and then this is true; or else from a choice between values.
static bool want_rank(tracer *t, value *x) {
  if (rank_of(x) != RANK_UNKNOWN) return false;
  if (!x->producer) {
    want_input(t, x, PIN_RANK);
    return true;
  }
  bool inherited = false;
  EACH (operand, x->producer->inputs) inherited |= want_rank(t, operand);
  for (int i = 0; i < COUNT_OF(x->producer->bodies) && x->producer->bodies[i]; i++)
    EACH (result, x->producer->bodies[i]->results) inherited |= want_rank(t, result);
  if (!inherited) node_for_each_dim(x->producer, want_dim, t->symbols_wanted);
  return inherited;
}

static bool first_meeting(tracer *t, dim symbol) {
  if (!t->symbols_wanted[symbol->value] || t->symbols_met[symbol->value]) return false;
  return t->symbols_met[symbol->value] = true;
}

// Follows the wanted symbols that are bound in `g` to what binds them. True if there were any.
static bool follow_symbols(tracer *t, const graph *g) {
  bool found = false;
  EACH (symbol, g->fresh_symbols) {
    if (!first_meeting(t, symbol)) continue;
    EACH (parameter, g->parameters)
      for (int axis = 0; axis < rank_of(parameter); axis++)
        if (dim_of(parameter, axis) == symbol) want_input(t, parameter, PIN_SHAPE);
  }
  EACH (current, g->nodes) {
    EACH (symbol, current->fresh_symbols) {
      if (!first_meeting(t, symbol)) continue;
      want_node(t, current);
      found = true;
    }
    for (int i = 0; i < COUNT_OF(current->bodies) && current->bodies[i]; i++)
      found |= follow_symbols(t, current->bodies[i]);
  }
  return found;
}

static void trace(tracer *t) {
  const scope *innermost = t->importer->scope;
  for (bool found = true; found;) {
    while (t->pending.count) {
      const value *x = t->pending.items[--t->pending.count];
      want_sizes(t, x);
      if (x->producer)
        want_node(t, x->producer);
      else
        want_input(t, x, PIN_VALUE);
    }
    // The graphs that are still being built are not yet any node's bodies.
    found = false;
    for (const graph *g = innermost ? innermost->g : t->importer->module->main; g; g = g->parent)
      found |= follow_symbols(t, g);
  }
}

static tracer start_trace(importer *importer) {
  arena *arena = importer->arena;
  const module *module = importer->module;
  return (tracer){.importer = importer,
                  .values_met = NEW_ARRAY(arena, bool, module->value_count),
                  .symbols_wanted = NEW_ARRAY(arena, bool, module->dims->symbols.count),
                  .symbols_met = NEW_ARRAY(arena, bool, module->dims->symbols.count),
                  .levels = NEW_ARRAY(arena, pin_level, module->main->parameters.count)};
}

static _Noreturn void ask_for_pins(tracer *t) {
  static const char hint[] = "Export the model with this value as a constant, or as a small input of its own.";
  trace(t);
  importer *importer = t->importer;
  const import_request *request = importer->request;
  const value_list parameters = importer->module->main->parameters;
  bool helps = false;
  for (int i = 0; i < parameters.count; i++) {
    const value *input = parameters.items[i];
    if (t->levels[i] == PIN_VALUE && shape_static_count(&input->type.shape) > LARGEST_PINNED_VALUE)
      fail(STOKER_UNSUPPORTED, hint, "an axis, a rank or a setting depends on the data in input '%s'", input->name);
    helps |= t->levels[i] > request->pins[i].level;
  }
  if (!helps) fail(STOKER_UNSUPPORTED, hint, "an axis, a rank or a setting is known only in the middle of a run");
  for (int i = 0; i < parameters.count; i++) request->needed[i] = MAX(request->needed[i], t->levels[i]);
  importer->needs_pins = true;
  abandon(importer);
}

void specialise_on(importer *importer, value *x) {
  tracer t = start_trace(importer);
  want_value(&t, x);
  ask_for_pins(&t);
}

void specialise_on_shape(importer *importer, value *x) {
  tracer t = start_trace(importer);
  want_rank(&t, x);
  want_sizes(&t, x);
  ask_for_pins(&t);
}

value *require_tensor(const call *c, value *x) {
  if (x->type.kind == STOKER_SEQUENCE) fail_invalid_model("a sequence stands where a tensor must");
  if (x->type.optional) x = ir_optional_get(c->g, x);
  if (rank_of(x) < 0) specialise_on_shape(c->importer, x);
  return x;
}
