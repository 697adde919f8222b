// A model, as the source of new weights for an engine of itself, and for one of another model.
#include "library.h"

static stoker_engine *digits;

// Each weight gets the input's own bytes, so that values change as well as names and shapes.
static void refit_with_noise(stoker_engine *engine, const uint8_t *data, size_t size) {
  for (size_t i = 0; i < stoker_engine_weight_count(engine) && i < 4; i++) {
    const stoker_port *port = stoker_engine_weight(engine, i);
    double bytes = (double)stoker_type_size(port->type);
    for (int axis = 0; axis < port->rank; axis++) bytes *= (double)port->shape[axis];
    if (bytes > (double)size || port->type == STOKER_BOOL) continue;
    succeeded(stoker_engine_refit(
        engine, &(stoker_weight){port->name, {(void *)data, port->type, port->rank, .shape = port->shape}, NULL}, 1));
  }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  if (!digits && !succeeded(stoker_build(DIGITS, &on_cpu, &digits))) abort();
  stoker_model *model;
  if (!succeeded(stoker_model_open_from_memory(data, size, &model))) return 0;
  succeeded(stoker_engine_refit_from_model(digits, model));

  stoker_options options = on_cpu;
  options.precision = STOKER_PRECISION_FP16;
  options.weights = size % 2 ? STOKER_WEIGHTS_COMPACT : STOKER_WEIGHTS_EXACT;
  stoker_engine *engine;
  if (succeeded(stoker_build_from_model(model, &options, &engine))) {
    refit_with_noise(engine, data, size);
    succeeded(stoker_engine_refit_from_model(engine, model));
    inspect_and_release(engine);
  }
  stoker_model_release(model);
  return 0;
}
