// From an imported module to a program: simplify, recognise, choose precision, expand, fuse, lay out, stage.
#pragma once

#include "base/report.h"
#include "passes/program.h"

// How a back end would like a skeleton's operand. It is a matter of speed: its general kernels take anything.
// An operand that is otherwise is first written out as wished. Constants are exempt, since back ends pack them.
typedef struct operand_wish {
  bool accepts_expression;  // may be computed as it is loaded; the rest then applies only if it is in memory anyway
  stoker_type type;         // or STOKER_NO_TYPE for any
  axis_set unit_axes;       // one of these has stride 1; if none does, the last is given it. Empty for any layout.
  int alignment;            // bytes, for the start of each run along that axis; 0 for none
} operand_wish;

typedef struct pass_options {
  stoker_precision precision;  // resolved: never the default
  operand_wish (*wish)(const void *target, const node *skeleton, int operand);
  const void *target;
  int row_alignment;  // bytes to which the channels of an intermediate image are padded; 0 for no padding
  const reporter *reporter;
} pass_options;

// Changes the module. The program shares its arena and its dimensions.
program *run_passes(module *module, const pass_options *options);

// ---- The passes, in order ----

// Rewrites what back ends do not implement (pad, quantize, dequantize, tensors of dimensions) into what they do.
void expand(module *module);
program *make_stages(module *module, const pass_options *options);
