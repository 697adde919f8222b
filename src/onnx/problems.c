#include "onnx/problems.h"

#include <inttypes.h>

#include "onnx/order.h"

enum { NODES_NAMED = 5, LINES_SHOWN = 100 };

void note_problem(arena *arena, problem_list *to, const onnx_node *node, int64_t opset, stoker_error *error) {
  arena_adopt_error(arena, error);
  PUSH(arena, *to,
       (problem){node, opset, stoker_error_code(error), stoker_error_message(error), stoker_error_hint(error)});
}

// Problems that differ only in their node.
typedef struct group {
  const problem *first;
  name_list nodes;
} group;

static void describe_group(text *out, const group *group) {
  const onnx_node *node = group->first->node;
  if (node) {
    if (group->nodes.count > 1) text_add(out, "%d nodes,", group->nodes.count);
    if (group->nodes.count == 1) text_add(out, "node");
    for (int i = 0; i < group->nodes.count && i < NODES_NAMED; i++)
      text_add(out, "%s '%s'", i ? "," : "", group->nodes.items[i]);
    if (group->nodes.count > NODES_NAMED) text_add(out, " and %d more", group->nodes.count - NODES_NAMED);
    text_add(out, " (%s, domain %s, opset %" PRId64 "): ", node->op_type, *node->domain ? node->domain : "ai.onnx",
             group->first->opset);
  }
  text_add(out, "%s", group->first->cause);
}

const char *describe_problems(arena *arena, const problem *problems, int count) {
  table by_key = {.arena = arena}, seen = {.arena = arena};
  VEC(group *) groups = {0};
  for (const problem *next = problems; next < problems + count; next++) {
    const onnx_node *node = next->node;
    const char *key = format(arena, "%s\n%s\n%s", node ? node->domain : "", node ? node->op_type : "", next->cause);
    group **found = (group **)table_at_name(&by_key, key);
    if (!*found) {
      *found = arena_copy(arena, &(group){.first = next}, sizeof(group));
      PUSH(arena, groups, *found);
    }
    // A node in a body or a function may have been imported several times.
    void **met = table_at(&seen, (const void *[]){node, *found}, 2 * sizeof(void *));
    if (node && !*met) PUSH(arena, (*found)->nodes, node_label(node));
    *met = *found;
  }

  text out = {.arena = arena};
  if (groups.count > 1) text_add(&out, "the model has %d problems:", groups.count);
  for (int i = 0; i < groups.count && i < LINES_SHOWN; i++) {
    if (groups.count > 1) text_add(&out, "\n  ");
    describe_group(&out, groups.items[i]);
  }
  if (groups.count > LINES_SHOWN) text_add(&out, "\n  and %d more", groups.count - LINES_SHOWN);
  return text_get(&out);
}

void fail_with_problems(arena *arena, problem_list problems) {
  stoker_code code = problems.items->code;
  text hints = {.arena = arena};
  EACH (found, problems) {
    if (found.code == STOKER_UNSUPPORTED) code = found.code;
    if (!strstr(text_get(&hints), found.hint)) text_add(&hints, "%s%s", hints.length ? " " : "", found.hint);
  }
  fail(code, text_get(&hints), "%s", describe_problems(arena, problems.items, problems.count));
}
