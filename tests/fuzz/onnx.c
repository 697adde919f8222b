// An ONNX model, through to a built plan. Its size picks the precision and the target.
#include "base/arena.h"
#include "library.h"

// Every result gets an interval, as calibration would give it.
static void clip_everything(arena *arena, const stoker_model *model, stoker_options *options) {
  VEC(stoker_clip) clips = {0};
  const stoker_port *input;
  for (size_t i = 0; (input = stoker_model_input(model, i)); i++) PUSH(arena, clips, (stoker_clip){input->name, -3, 3});
  const stoker_node *node;
  for (size_t i = 0; (node = stoker_model_node(model, i)); i++)
    if (node->output_count) PUSH(arena, clips, (stoker_clip){node->outputs[0], i % 3 ? -4 : 0, 4});
  options->clips = clips.items;
  options->clip_count = (size_t)clips.count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  // With no NVRTC, a build for a GPU is refused once its kernels have been written.
  static const char *const targets[] = {NULL, NULL, NULL, "sm_90", "sm_75"};
  static const stoker_precision precisions[] = {STOKER_PRECISION_DEFAULT, STOKER_PRECISION_FP16, STOKER_PRECISION_INT8};
  stoker_options options = on_cpu;
  options.targets = targets[size % 5];
  options.precision = precisions[size % 3];

  stoker_model *model;
  if (!succeeded(stoker_model_open_from_memory(data, size, &model))) return 0;
  arena *scratch = arena_create(NULL);
  if (options.precision == STOKER_PRECISION_INT8) clip_everything(scratch, model, &options);
  stoker_engine *engine;
  if (succeeded(stoker_build_from_model(model, &options, &engine))) inspect_and_release(engine);
  arena_destroy(scratch);
  stoker_model_release(model);
  return 0;
}
