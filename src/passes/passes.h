// From an imported module to a program: simplify, recognise, choose precision, expand, fuse, lay out, stage.
#pragma once

#include "base/report.h"
#include "stage/program.h"

// How a back end would like a skeleton's operand. It is a matter of speed: its general kernels take anything.
// An operand that is otherwise is first written out as wished. Constants are exempt, since back ends pack them.
typedef struct operand_wish {
  bool accepts_expression;  // may be computed as it is loaded; the rest then applies only if it is in memory anyway
  stoker_type type;         // or STOKER_NO_TYPE for any
  axis_set unit_axes;       // one of these has stride 1; if none does, the last is given it. Empty for any layout.
  int alignment;            // bytes, for the start of each run along that axis; 0 for none
  // An expression may also have other axes, if its last ones make up the last axis, and those before them the one
  // before.
  bool accepts_split_axes;
} operand_wish;

typedef VEC(float) float_list;

// An interval that calibration found for an ONNX tensor.
typedef struct tensor_range {
  const char *name;
  double low, high;
  // Only in the measured clip of what a matmul reads, and by column. An image may have peaks alone, by channel.
  float_list peaks;          // the largest magnitude
  float_list means, swings;  // the latter is the largest distance from the mean. An old engine has neither.
  float deviation;           // the mean of the columns' standard deviations
} tensor_range;
typedef VEC(tensor_range) range_list;

typedef struct pass_options {
  stoker_precision precision;  // of the work in floating point, as the back end resolved it: never the default
  stoker_precision permitted;  // what the user allowed, which may be 8 bits
  operand_wish (*wish)(const void *target, const node *skeleton, int operand);
  // Whether a conv or matmul with constant weights would be fast with operands of these 8-bit types. May be NULL.
  bool (*has_byte_product)(const void *target, const node *layer, stoker_type activations, stoker_type weights);
  bool has_scaled_matmul;
  const void *target;
  int row_alignment;  // bytes to which the channels of an intermediate image are padded; 0 for no padding
  const reporter *reporter;
  const char *disabled;  // names of passes, with commas between; or NULL
  const char *skipped;   // likewise, by the back end
  const stoker_node_precision *node_precisions;
  size_t node_precision_count;
  range_list ranges;                // the least and greatest finite values on the user's samples
  range_list clips;                 // what 8-bit codes should span; a tensor with none is never quantized
  const char *const *raised_nodes;  // by their exact names: in FP32, unless a pattern says otherwise
  int raised_node_count;
  const char *const *unquantized_nodes;  // likewise, but only in floating point
  int unquantized_node_count;
  const char *const *slow_layers;  // likewise, with all the layers that read the same tensors
  int slow_layer_count;
} pass_options;

// Changes the module. The program shares its arena and its dimensions.
// With "graph" or "stages" in the variable STOKER_DUMP, logs the final graph or the stages.
program *run_passes(module *module, const pass_options *options);

// Fails if `disabled` names no pass.
void check_pass_names(const char *disabled);
bool pass_is_enabled(const pass_options *options, const char *name);

// ---- The passes. Each is described at the top of its file, and returns how many nodes it replaced. ----

// These two must come before `simplify`, which folds dequantized weights into floats.
int keep_weights_packed(module *module);
int use_byte_products(module *module, const pass_options *options);
int simplify(module *module);
int recognise(module *module);
int recognise_attention(module *module);
int absorb(module *module);
int absorb_strided_shortcuts(module *module);
int use_reciprocals(module *module);
int lift_slices(module *module);
int fold_upsampling(module *module);
// Must come while values still have the model's names: before `canonical` and `hoist`.
int quantize_layers(module *module, const pass_options *options);
int make_canonical(module *module);
int split_short_strides(module *module);
int gather_permutations(module *module);
int hoist_maps(module *module);
int merge_siblings(module *module);
// Rewrites what back ends do not implement (pad, quantize, dequantize, tensors of dimensions) into what they do.
int expand(module *module);
int order_for_locality(module *module);

void choose_precision(module *module, const pass_options *options);
program *make_stages(module *module, const pass_options *options);
