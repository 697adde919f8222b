// Running recipes on the GPU. Their kernel travels in the plan, so a load needs only the driver.
#pragma once

#include "cuda/codegen/writer.h"

// Gives the plan that kernel, if these batches have weights enough to repay it.
void request_recipe_code(arena *scratch, plan *plan, const batch *batches, int count, translation_list *translations);

// See struct backend.
int64_t cuda_make_constants(queue *on, const constant_order *order);
