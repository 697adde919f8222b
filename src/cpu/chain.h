// Chains: epilogues in which the result goes through one step after another, as it does when it is requantized. They
// keep it in registers all the way, where a formula would store it after each step.
#pragma once

#include "cpu/formula.h"

typedef struct chain chain;

// NULL if the epilogue is not one.
const chain *chain_compile(recorder *in, const expression *expression, axis_list rows, int column_axis);
// Starts fetching what it will read and write there.
void chain_prefetch(const chain *chain, const worker *self, region where);
// As formula_run.
void chain_run(const chain *chain, const worker *self, region where, void *results, int64_t pitch);
