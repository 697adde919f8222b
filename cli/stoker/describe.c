#include "stoker/describe.h"

#include <string.h>

#include "common/process.h"
#include "common/text.h"

const char *describe_dims(const json *holder) {
  const json *shape = json_get(holder, "shape");
  if (shape->kind == JSON_NULL) return "any shape";
  strings dims = {0};
  bool named = false;
  JSON_EACH(dim, shape) {
    named |= dim->kind != JSON_NUMBER;
    APPEND(dims.items, dims.count, *dim->text ? dim->text : "?");
  }
  return dims.count ? join(dims, named ? " x " : "x") : "scalar";
}

const char *describe_nodes(const json *kernel) {
  enum { OPERATORS_SHOWN = 6 };
  const json *nodes = json_get(kernel, "nodes");
  if (!nodes->count) return "";
  strings operators = {0};
  JSON_EACH(node, nodes) {
    if (operators.count < OPERATORS_SHOWN) APPEND(operators.items, operators.count, json_get_text(node, "op_type"));
  }
  size_t hidden = nodes->count - operators.count;
  if (hidden) APPEND(operators.items, operators.count, format("%zu more", hidden));
  const char *name = json_get_text(nodes->first, "name");
  return format("%s%s%s", name, *name ? ": " : "", join(operators, " + "));
}

static const char *describe_type(const json *port) {
  const char *optional = json_get_boolean(port, "optional") ? "optional " : "";
  const char *sequence = strcmp(json_get_text(port, "kind"), "sequence") ? "" : "sequence of ";
  return format("%s%s%s", optional, sequence, json_get_text(port, "type"));
}

static bool are_alike(const json *port, const json *other) {
  return !strcmp(describe_type(port), describe_type(other)) && !strcmp(describe_dims(port), describe_dims(other));
}

// A long run of like ports, such as a decoder's caches, may take one row.
static void add_ports(table *table, const char *role, const json *ports, bool brief) {
  enum { LONG_RUN = 6 };
  for (const json *port = ports->first; port; port = port->next) {
    const json *last = port;
    size_t more = 0;
    for (; brief && last->next && are_alike(port, last->next); last = last->next) more++;
    const char *name = json_get_text(port, "name");
    add_row(table, role, more < LONG_RUN ? name : format("%s and %zu more", name, more), describe_type(port),
            describe_dims(port));
    if (more >= LONG_RUN) port = last;
  }
}

static void print_port_table(const json *report, bool brief) {
  table ports = {.alignment = "llll"};
  add_ports(&ports, "input", json_get(report, "inputs"), brief);
  add_ports(&ports, "output", json_get(report, "outputs"), brief);
  print_table(&ports, "  ");
}

void print_ports(const json *report) { print_port_table(report, true); }
void print_every_port(const json *report) { print_port_table(report, false); }

static const char *describe_schedule(const json *schedule) {
  strings sizes = {0};
  JSON_EACH(size, json_get(schedule, "sizes")) APPEND(sizes.items, sizes.count, format("%s=%s", size->key, size->text));
  return format("%s%s%s, %s of workspace", sizes.count ? format("tuned for %s", join(sizes, ", ")) : "",
                sizes.count ? ": " : "", counted(json_get(schedule, "kernels")->count, "kernel"),
                describe_bytes(json_get_number(schedule, "workspace_bytes")));
}

void print_plans(const json *inspection) {
  size_t measured = json_get(inspection, "ranges")->count;
  if (measured) printf("  calibrated: the ranges of %s are known\n", counted(measured, "tensor"));
  size_t clipped = json_get(inspection, "clips")->count;
  if (clipped && !measured) printf("  calibrated: the 8-bit scales of %s are known\n", counted(clipped, "tensor"));
  JSON_EACH(node, json_get(inspection, "raised_nodes")) printf("  raised to fp32: %s\n", escaped(node->text));
  JSON_EACH(node, json_get(inspection, "unquantized_nodes")) printf("  not quantized: %s\n", escaped(node->text));
  JSON_EACH(plan, json_get(inspection, "plans")) {
    const char *target = escaped(json_get_text(plan, "target"));
    if (!json_get_boolean(plan, "usable")) {
      printf("  plan for %s: from another build of Stoker, so not used\n", target);
      continue;
    }
    printf("  plan for %s%s: %s, %s of weights\n", target, json_get_boolean(plan, "active") ? " (in use)" : "",
           escaped(json_get_text(plan, "precision")), describe_bytes(json_get_number(plan, "weight_bytes")));
    JSON_EACH(schedule, json_get(plan, "schedules")) printf("    %s\n", escaped(describe_schedule(schedule)));
  }
}
