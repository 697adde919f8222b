#include "graph/custom.h"

#include "dim/shape.h"

stoker_plugin_call plugin_call(const custom_call *call, const stoker_tensor *inputs, int output_count) {
  return (stoker_plugin_call){.user = call->plugin->is.user,
                              .attributes = call->attributes.items,
                              .attribute_count = (size_t)call->attributes.count,
                              .inputs = inputs,
                              .input_count = (size_t)call->omitted.count,
                              .output_count = (size_t)output_count};
}

void plugin_check(const plugin *asked, stoker_code code, const char *complaint) {
  if (complaint)
    fail(code, "See what the plugin asks of its inputs and attributes.", "the plugin '%s' says: %s", asked->is.name,
         complaint);
}

int plugin_infer(const plugin *asked, const stoker_plugin_call *call, int output, stoker_type *type, int64_t *sizes) {
  int rank = MAX_RANK;
  *type = STOKER_NO_TYPE;
  memset(sizes, 0, MAX_RANK * sizeof *sizes);
  plugin_check(asked, STOKER_INVALID_ARGUMENT, asked->is.infer(call, (size_t)output, type, &rank, sizes));
  if (!stoker_type_size(*type) || rank < 0 || rank > MAX_RANK)
    fail(STOKER_INVALID_ARGUMENT, "Have its `infer` set the type, the rank and the shape.",
         "the plugin '%s' gives output %d no valid type or rank", asked->is.name, output);
  return rank;
}

static bool same_domain(const char *a, const char *b) { return a && b ? !strcmp(a, b) : a == b; }

plugin *find_plugin(plugin_list among, const char *name, const char *domain) {
  EACH (candidate, among)
    if (!strcmp(candidate->is.name, name) && same_domain(candidate->is.domain, domain)) return candidate;
  return NULL;
}
