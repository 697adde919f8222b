// Imports graphs node by node: the main graph, bodies, and the model's functions.
#include "graph/assume.h"
#include "onnx/importer.h"
#include "onnx/limits.h"
#include "onnx/postpone.h"
#include "onnx/unread.h"

// Room for outputs that a lowering sets although the node does not name them.
enum { SPARE_OUTPUTS = 8 };

// What a name stands for when it has no value.
static value failed, left_out;

void abandon(importer *importer) {
  importer->abandoned = true;
  fail(STOKER_INTERNAL_ERROR, "", "a node was abandoned");
}

void absorb_failure(importer *importer, const onnx_node *node, int64_t opset, stoker_error *error) {
  const stoker_code code = stoker_error_code(error);
  if (importer->abandoned)
    stoker_error_release(error);
  else if (code == STOKER_OUT_OF_MEMORY || importer->node_count > MOST_IMPORTED_NODES)
    fail_with(error);
  else
    note_problem(importer->arena, &importer->problems, node, opset, error);
  importer->abandoned = false;
}

// ---- Names ----

scope open_scope(importer *importer, const scope *outer, const frame *frame, const onnx_graph *source, graph *g) {
  return (scope){outer, frame, source, order_nodes(&importer->orders, source), g, {.arena = importer->arena}, false};
}

// The first definition stands, so that an input hides a node's output.
void define_name(scope *in, const char *name, value *x) {
  void **known = table_at_name(&in->values, name);
  if (*known) return;
  if (x != &failed && x != &left_out && !x->name) x->name = name;
  *known = x;
}

static value *import_initializer(importer *importer, const onnx_tensor *tensor) {
  const uintptr_t key = (uintptr_t)tensor;
  value **known = (value **)table_at(&importer->imported, &key, sizeof key);
  if (!*known) {
    *known = import_tensor(importer->weights, tensor);
    (*known)->name = tensor->name;
  }
  return *known;
}

static _Noreturn void fail_undefined(const scope *in, const char *name) {
  for (; in; in = in->outer)
    EACH (node, in->order->nodes)
      for (int i = 0; i < node->outputs.count; i++)
        if (!strcmp(node->outputs.items[i], name))
          fail(STOKER_UNSUPPORTED, "Export the model without that output, or cut it there.",
               "output %d ('%s') of node '%s' (%s) is not supported", i, name, node_label(node), node->op_type);
  fail_invalid_model("nothing defines '%s'", name);
}

static value *look_up(importer *importer, const scope *innermost, const char *name) {
  if (!*name) return NULL;
  for (const scope *in = innermost; in; in = in->outer) {
    value *x = table_get_name(&in->values, name);
    if (x) return x == &left_out ? NULL : x;
    const onnx_tensor *tensor = table_get_name(&in->order->initializers, name);
    if (tensor) return import_initializer(importer, tensor);
  }
  fail_undefined(innermost, name);
}

// ---- Operators ----

// 0 where the model should say and does not. Before IR version 3 none did.
static int64_t opset_of(const importer *importer, const frame *frame, const char *domain) {
  for (int i = 0; frame && i < frame->function->opsets.count; i++)
    if (!strcmp(frame->function->opsets.items[i].domain, domain)) return frame->function->opsets.items[i].version;
  EACH (opset, importer->request->model->opsets)
    if (!strcmp(opset.domain, domain)) return opset.version;
  return !*domain && importer->request->model->ir_version >= 3 ? 0 : 1;
}

bool is_made_by(const call *c, const char *producer) {
  const char *named = c->importer->request->model->producer;
  return named && !strcmp(named, producer);
}

static void **function_entry(importer *importer, const char *domain, const char *name, const char *overload) {
  return table_at_name(&importer->functions, function_key(importer->arena, domain, name, overload));
}

// What carries out a node: exactly one of these.
typedef struct implementation {
  bool plugin;
  const onnx_function *function;
  const operator_entry *entry;
} implementation;

static implementation find_implementation(importer *importer, const onnx_node *node) {
  const plugin_hooks *plugins = &importer->request->plugins;
  if (plugins->has && plugins->has(plugins->self, node)) return (implementation){.plugin = true};
  const onnx_function *function =
      importer->functions.count ? *function_entry(importer, node->domain, node->op_type, node->overload) : NULL;
  if (function) return (implementation){.function = function};
  const operator_entry *entry = find_operator(node->domain, node->op_type);
  if (!entry)
    fail(STOKER_UNSUPPORTED,
         "Export the model without the unsupported operators, cut it before them, or supply them with --plugin.",
         "the operator is not supported");
  return (implementation){.entry = entry};
}

static frame enter_function(const frame *outer, const onnx_function *function, const onnx_node *caller) {
  int depth = 0;
  for (const frame *active = outer; active; active = active->outer, depth++)
    if (active->function == function) fail_invalid_model("the function calls itself");
  if (depth == DEEPEST_NESTING) fail_too_deep();
  return (frame){function, caller, outer};
}

static void survey_node(importer *importer, const frame *frame, const onnx_node *node);

static void survey_graph(importer *importer, const frame *frame, const onnx_graph *source) {
  const uintptr_t key = (uintptr_t)source;
  void **met = table_at(&importer->surveyed, &key, sizeof key);
  if (*met) return;
  *met = importer;
  const node_order *order = order_nodes(&importer->orders, source);
  EACH (node, order->nodes) {
    stoker_error *error;
    CATCH(error, survey_node(importer, frame, node));
    if (error) absorb_failure(importer, node, opset_of(importer, frame, node->domain), error);
  }
}

// Looks for operators that Stoker lacks, where a node cannot be imported.
static void survey_node(importer *importer, const frame *outer, const onnx_node *node) {
  EACH (attribute, node->attributes)
    if (attribute->graph) survey_graph(importer, outer, attribute->graph);
  const onnx_function *function = find_implementation(importer, node).function;
  if (!function) return;
  const frame inner = enter_function(outer, function, node);
  survey_graph(importer, &inner, &function->body);
}

static bool belongs_to(const operator_entry *entry, const operator_family *family) {
  for (int i = 0; i < family->count; i++)
    if (entry == &family->entries[i]) return true;
  return false;
}

// All operators but those of these two families may take their inputs to be tensors of known rank.
static void require_tensors(const call *c, const operator_entry *entry) {
  extern const operator_family control_operators, container_operators;
  for (int i = 0; i < c->inputs.count; i++) {
    value **x = &c->inputs.items[i];
    if (!*x || type_is_tensor(&(*x)->type)) continue;
    if (belongs_to(entry, &control_operators) || belongs_to(entry, &container_operators)) return;
    *x = require_tensor(c, *x);
  }
}

// ---- Functions ----

// A node of a function, as this call sees it.
static const onnx_node *instantiate(arena *arena, const frame *frame, const onnx_node *node) {
  onnx_node *copy = arena_copy(arena, node, sizeof *node);
  copy->name = format(arena, "%s/%s", node_label(frame->caller), node_label(node));
  copy->attributes = (attribute_list){0};
  EACH (formal, node->attributes) {
    const bool refers = formal->reference && *formal->reference;
    const onnx_attribute *actual = refers ? find_attribute(frame->caller->attributes, formal->reference) : formal;
    if (!actual) actual = find_attribute(frame->function->defaults, formal->reference);
    if (!actual) continue;
    PUSH(arena, copy->attributes, arena_copy(arena, actual, sizeof *actual));
    LAST(copy->attributes)->name = formal->name;
  }
  return copy;
}

static value_list import_nodes(importer *importer, scope *in, int first);

value_list import_whole(importer *importer, scope *in, int first) {
  const scope *outer = importer->scope;
  const origin *origin = importer->module->origin;
  const value_list results = import_nodes(importer, in, first);
  importer->scope = outer;
  importer->module->origin = origin;
  EACH (result, results)
    if (!result) abandon(importer);
  return results;
}

static void call_function(const call *c, const onnx_function *function) {
  importer *importer = c->importer;
  const frame inner = enter_function(importer->scope->frame, function, c->node);
  const port_list formals = function->body.inputs;
  if (c->inputs.count > formals.count)
    fail_invalid_model("the function takes %d inputs, but is given %d", formals.count, c->inputs.count);

  scope body = open_scope(importer, NULL, &inner, &function->body, c->g);
  for (int i = 0; i < formals.count; i++)
    define_name(&body, formals.items[i]->name, optional_input(c, i) ? input(c, i) : &left_out);
  const value_list results = import_whole(importer, &body, 0);
  for (int i = 0; i < results.count && i < c->node->outputs.count; i++) c->outputs[i] = results.items[i];
}

// ---- Nodes ----

static void import_node(importer *importer, scope *in, const onnx_node *node) {
  if (++importer->node_count > MOST_IMPORTED_NODES) fail_too_many_nodes();
  arena *arena = importer->arena;
  call c = {.importer = importer,
            .g = in->g,
            .node = in->frame ? instantiate(arena, in->frame, node) : node,
            .opset = opset_of(importer, in->frame, node->domain),
            .outputs = NEW_ARRAY(arena, value *, node->outputs.count + SPARE_OUTPUTS)};
  importer->scope = in;
  importer->module->origin = arena_copy(arena, &(origin){node_label(c.node), node->op_type}, sizeof(origin));

  const implementation how = find_implementation(importer, node);
  if (how.entry && !*node->domain && !c.opset) fail_invalid_model("the model does not say which opset of ONNX it uses");
  EACH (name, node->inputs) {
    PUSH(arena, c.inputs, look_up(importer, in, name));
    if (LAST(c.inputs) != &failed) continue;
    survey_node(importer, in->frame, node);
    abandon(importer);
  }
  track_reads(&c);
  if (how.function) {
    call_function(&c, how.function);
  } else {
    require_tensors(&c, how.entry);
    const plugin_hooks *plugins = &importer->request->plugins;
    c.variant = how.plugin ? 0 : how.entry->variant;
    c.outputs[0] = how.plugin ? plugins->lower(plugins->self, &c) : how.entry->lower(&c);
    if (!how.plugin) refuse_unread(&c);
  }
  for (int i = 0; i < node->outputs.count; i++)
    if (c.outputs[i]) define_name(in, node->outputs.items[i], c.outputs[i]);
}

// ---- Graphs ----

static value *find_output(importer *importer, const scope *in, const char *name) {
  value *x = look_up(importer, in, name);
  if (!x) fail_invalid_model("an output of a graph has no value");
  return x == &failed ? NULL : x;
}

// False where the node is left for import_remainder.
static bool advance(importer *importer, scope *in, postponed *waiting, const onnx_node *node) {
  if (uses_postponed(importer, waiting, node)) return import_or_postpone(importer, in, waiting, node);
  import_node(importer, in, node);
  return true;
}

static value_list import_nodes(importer *importer, scope *in, int first) {
  value_list results = {0};
  postponed *waiting = NEW(importer->arena, postponed);
  for (int position = first; position < in->order->nodes.count; position++) {
    const onnx_node *node = in->order->nodes.items[position];
    const int64_t opset = opset_of(importer, in->frame, node->domain);
    stoker_error *error;
    bool advanced = false;
    CATCH(error, advanced = advance(importer, in, waiting, node));
    if (!error && advanced) continue;
    if (error) absorb_failure(importer, node, opset, error);
    const dim condition = importer->fork_condition;
    if (condition && !in->forks_at_once && !ir_is_known_from_inputs(in->g, condition) &&
        !strcmp(node->op_type, "Squeeze")) {
      importer->fork_condition = NULL;
      postpone(importer->arena, waiting, node);
      continue;
    }
    if (!error || condition) {
      if (waiting->nodes.count) importer->fork_condition = NULL;
      CATCH(error, results = waiting->nodes.count ? import_remainder(importer, in, waiting, position)
                                                  : import_forked(importer, in, position));
      if (!error) return results;
      absorb_failure(importer, node, opset, error);
    }
    EACH (name, node->outputs) define_name(in, name, &failed);
  }
  EACH (port, in->source->outputs) {
    value *result = NULL;
    stoker_error *error;
    CATCH(error, result = is_postponed(waiting, port->name) ? import_postponed(importer, in, waiting, port)
                                                            : find_output(importer, in, port->name));
    if (error) absorb_failure(importer, NULL, 0, error_within(error, "output '%s'", port->name));
    PUSH(importer->arena, results, result);
  }
  return results;
}

// An input that is also an initializer takes no argument, unless there are arguments for all.
static void define_inputs(scope *in, value *const *arguments, int count) {
  int used = 0;
  EACH (port, in->source->inputs) {
    if (count < in->source->inputs.count && table_get_name(&in->order->initializers, port->name)) continue;
    if (used < count) define_name(in, port->name, arguments[used] ? arguments[used] : &failed);
    used++;
  }
  if (used != count) fail_invalid_model("the body has %d inputs, but must have %d", used, count);
}

value_list import_body(const call *c, const onnx_graph *body, graph *into, value *const *arguments, int count) {
  c->importer->node_count += NODES_PER_BODY;
  const scope *outer = c->importer->scope;
  scope inner = open_scope(c->importer, outer, outer->frame, body, into);
  define_inputs(&inner, arguments, count);
  return import_whole(c->importer, &inner, 0);
}

value_list import_main(importer *importer, port_list given, value *const *arguments) {
  const onnx_model *model = importer->request->model;
  check_expansion(importer->arena, model);
  EACH (function, model->functions)
    *function_entry(importer, function->domain, function->name, function->overload) = function;
  scope main = open_scope(importer, NULL, NULL, model->graph, importer->module->main);
  for (int i = 0; i < given.count; i++) define_name(&main, given.items[i]->name, arguments[i] ? arguments[i] : &failed);
  return import_nodes(importer, &main, 0);
}
