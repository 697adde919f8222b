#pragma once

#include "generate/step.h"

// Turns a decoder into its step, and fills in what `step` says of the model.
void make_step_graph(step_engine *step, module *model);
