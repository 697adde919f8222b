// Classifies a drawn digit: classify ../digits/digits.onnx, or an engine built from that model.
#include <stdio.h>
#include <stdlib.h>
#include <stoker.h>

static void check(stoker_error *error) {
  if (!error) return;
  fprintf(stderr, "%s\n%s\n", stoker_error_message(error), stoker_error_hint(error));
  exit(1);
}

int main(int argc, char **argv) {
  float picture[28][28] = {{0}}, probabilities[10];
  for (int i = 0; i < 14; i++) picture[7][7 + i] = picture[8][7 + i] = 1;                    // the bar of a seven
  for (int i = 0; i < 16; i++) picture[8 + i][19 - i / 2] = picture[8 + i][20 - i / 2] = 1;  // and its stem
  stoker_tensor input = {.data = picture, .type = STOKER_FLOAT32, .rank = 4, .shape = (int64_t[]){1, 1, 28, 28}};

  stoker_engine *engine;
  stoker_context *context;
  check(stoker_open(argc > 1 ? argv[1] : "digits.onnx", NULL, &engine));
  check(stoker_context_create(engine, &context));
  check(stoker_context_set_input(context, "picture", &input));
  check(stoker_context_run(context));
  check(stoker_context_read_output(context, "probabilities", 0, probabilities, sizeof probabilities));

  int best = 0;
  for (int digit = 1; digit < 10; digit++) best = probabilities[digit] > probabilities[best] ? digit : best;
  printf("digit %d, with probability %.2f, on %s\n", best, probabilities[best], stoker_engine_device(engine));
  stoker_context_release(context);
  stoker_engine_release(engine);
}
