#include "passes/passes.h"

program *run_passes(module *module, const pass_options *options) {
  expand(module);
  return make_stages(module, options);
}
