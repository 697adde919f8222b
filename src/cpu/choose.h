// The compiling half of the back end: see device.h.
#pragma once

#include "plan/device.h"

operand_wish cpu_wish(const void *target, const node *skeleton, int operand);
bool cpu_has_byte_product(const void *target, const node *layer, stoker_type activations, stoker_type weights);
void cpu_propose(const site *site, kernel_list *proposals);
void cpu_realise(plan *plan, const batch *batches, int count, const reporter *reporter);
