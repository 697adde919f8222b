#include "passes/passes.h"

#include "base/os.h"
#include "graph/print.h"
#include "graph/verify.h"
#include "passes/precision/pins.h"
#include "passes/quantize/signed_weights.h"

// A sweep may open the way for another, as when two slices of one value turn out to be the same.
enum { MOST_SWEEPS = 4 };

typedef struct pass {
  const char *name;
  int (*run)(module *);
} pass;

// Each rewrite needs a simplified graph, and is repeated with `simplify` until it finds nothing more.
// First what depends on the model's own spelling.
static const pass early_rewrites[] = {{"recognise", recognise},
                                      {"attention", recognise_attention},
                                      {"slices", lift_slices},
                                      {"absorb", absorb},
                                      {"shortcuts", absorb_strided_shortcuts},
                                      {"reciprocals", use_reciprocals},
                                      {"upsampling", fold_upsampling}};
// Then what brings maps next to their layers, and what can be done once they are.
static const pass late_rewrites[] = {{"canonical", make_canonical},
                                     {"phases", split_short_strides},
                                     {"permutations", gather_permutations},
                                     {"hoist", hoist_maps},
                                     {"absorb", absorb},
                                     {"shortcuts", absorb_strided_shortcuts},
                                     {"siblings", merge_siblings}};

#define PASS_NAMES                                                                                  \
  "quantized, simplify, recognise, attention, slices, absorb, reciprocals, upsampling, canonical, " \
  "phases, permutations, hoist, shortcuts, siblings, schedule, fuse, layout"

// Steps through a list with commas between its items. False after the last.
static bool next_item(const char **list, span *item) {
  if (*list) *list += strspn(*list, ", ");
  if (!*list || !**list) return false;
  *item = (span){*list, strcspn(*list, ", ")};
  *list += item->size;
  return true;
}

static bool has_item(const char *list, span wanted) {
  for (span item; next_item(&list, &item);)
    if (item.size == wanted.size && !memcmp(item.data, wanted.data, item.size)) return true;
  return false;
}

static bool is_listed(const char *list, const char *name) { return has_item(list, (span){name, strlen(name)}); }

bool pass_is_enabled(const pass_options *options, const char *name) {
  return !is_listed(options->disabled, name) && !is_listed(options->skipped, name);
}

void check_pass_names(const char *disabled) {
  for (span item; next_item(&disabled, &item);)
    if (!has_item(PASS_NAMES, item))
      fail(STOKER_INVALID_ARGUMENT, "The passes are " PASS_NAMES ".", "there is no pass called '%.*s'", (int)item.size,
           item.data);
}

static int run_pass(module *module, const pass_options *options, pass chosen) {
  const int changes = pass_is_enabled(options, chosen.name) ? chosen.run(module) : 0;
  stoker_error *error = NULL;
  if (changes) CATCH(error, module_verify(module));
  if (error) fail_with(error_within(error, "after the pass '%s'", chosen.name));
  return changes;
}

static void tidy(module *module, const pass_options *options) {
  for (int sweep = 0; sweep < MOST_SWEEPS && run_pass(module, options, (pass){"simplify", simplify});) sweep++;
}

static void run_rewrites(module *module, const pass_options *options, const pass *rewrites, int count, int done) {
  for (int i = 0; i < count; i++) {
    report_progress(options->reporter, "optimising", done + i, COUNT_OF(early_rewrites) + COUNT_OF(late_rewrites));
    for (int sweep = 0; sweep < MOST_SWEEPS && run_pass(module, options, rewrites[i]); sweep++) tidy(module, options);
  }
}

static void log_lines(const reporter *reporter, const char *lines) {
  while (*lines) {
    const size_t length = strcspn(lines, "\n");
    report(reporter, STOKER_LOG_INFO, "%.*s", (int)length, lines);
    lines += length + (lines[length] == '\n');
  }
}

static void dump(const module *module, const program *staged, const reporter *reporter) {
  const char *wanted = os_environment("STOKER_DUMP");
  text out = {.arena = module->arena};
  if (is_listed(wanted, "graph")) module_print(&out, module);
  for (int s = 0; s < staged->segments.count && is_listed(wanted, "stages"); s++) {
    text_add(&out, "segment %d\n", s);
    EACH (part, staged->segments.items[s]->stages) stage_print(&out, part);
  }
  log_lines(reporter, text_get(&out));
}

program *run_passes(module *module, const pass_options *options) {
  check_pass_names(options->disabled);
  check_node_precisions(module, options);
  run_pass(module, options, (pass){"quantized", keep_weights_packed});
  const bool codes = pass_is_enabled(options, "quantized") && options->has_byte_product;
  if (codes && use_byte_products(module, options)) module_verify(module);
  if (codes && sign_weights(module, options)) module_verify(module);
  tidy(module, options);
  run_rewrites(module, options, early_rewrites, COUNT_OF(early_rewrites), 0);
  if (codes && quantize_layers(module, options)) tidy(module, options);
  run_rewrites(module, options, late_rewrites, COUNT_OF(late_rewrites), COUNT_OF(early_rewrites));
  expand(module);
  run_pass(module, options, (pass){"schedule", order_for_locality});
  module_verify(module);
  choose_precision(module, options);
  program *staged = make_stages(module, options);
  dump(module, staged, options->reporter);
  return staged;
}
