// All that is wrong with a model, gathered so that the user hears of it at once.
#pragma once

#include "onnx/model.h"

typedef struct problem {
  const onnx_node *node;  // NULL for a problem of the model's ports
  int64_t opset;
  stoker_code code;
  const char *cause, *hint;
} problem;
typedef VEC(problem) problem_list;

// Consumes `error`.
void note_problem(arena *arena, problem_list *to, const onnx_node *node, int64_t opset, stoker_error *error);
// One line for each operator and cause, with the nodes that share it.
const char *describe_problems(arena *arena, const problem *problems, int count);
_Noreturn void fail_with_problems(arena *arena, problem_list problems);
