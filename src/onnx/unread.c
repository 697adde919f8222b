#include "onnx/unread.h"

// What may go unread: it tunes another runtime, says again what a shape says, or matters only in a mode in which the
// lowering does read it. Lists are separated by spaces. "NAME=N" is harmless at that value alone, "#N" is an input,
// and an operator may be given as "PREFIX*" or "*SUFFIX".
static const struct {
  const char *operators, *harmless;
} exemptions[] = {
    {"*", "consumed_inputs stash_type plugin_version plugin_namespace trt_high_precision_dtype"},
    {"*_TRT TRT* MMCV* *Plugin CoordConvAC CropAndResize* ModulatedDeformConv2d Proposal*",
     "name namespace version scoreBits"},
    {"Normalize_TRT", "channelShared nbWeights"},
    {"Add And Div Equal Gemm Greater Less Mul Or Pow Sub Xor", "broadcast axis"},
    {"*Conv ConvInteger ConvTranspose *Pool", "pads"},
    {"*Pool", "ceil_mode count_include_pad storage_order"},
    {"BatchNormalization", "is_test momentum spatial"},
    {"Cast CastLike", "round_mode"},
    {"Dropout", "is_test ratio seed"},
    {"QuantizeLinear", "output_dtype saturate"},
    {"GRU *LSTM RNN", "hidden_size output_sequence"},
    {"Optional", "type"},
    {"Reduce*", "noop_with_empty_axes"},
    {"Resize", "antialias cubic_coeff_a exclude_outside extrapolation_value keep_aspect_ratio_policy #1"},
    {"Scan", "scan_output_axes scan_output_directions"},
    {"Split", "num_outputs"},
    {"SplitToSequence", "keepdims"},
    {"TopK", "sorted"},
    {"Fused* NhwcFusedConv", "activation_alpha activation_beta activation_gamma transA transB transBatchA transBatchB"},
    {"TransposeMatMul", "transA transB"},
    {"*EmbedLayerNormalization", "mask_index_type #4"},
    {"TorchEmbedding", "#2 #3"},
    {"MatMulNBits MatMulBnb4", "accuracy_level training_mode weight_prepacked=0"},
    {"*Attention", "chunk_size kv_num_heads q_num_heads mask_filter_value qk_matmul_output_mode softmax_precision"},
    {"*Attention", "left_window_size=-1 right_window_size=-1 rotary_embedding_dim"},
    {"GroupQueryAttention", "causal=1 k_quant_type=NONE v_quant_type=NONE kv_cache_bit_width=0 sliding_window_cache=0"},
    {"GroupQueryAttention", "qk_output qk_norm_epsilon q_norm_epsilon k_norm_epsilon rotary_interleaved #7 #8 #9"},
    {"LinearAttention", "#4 #5 state_window=0"},
    {"CausalConvWithState", "ndim=1 channels_last=0 state_window=0 state_update_capacity=0 state_channels_last=-1"},
    {"CausalConvWithState", "state_length=0 input_channel_offset=0 input_channels=0"},
    {"MRotaryEmbedding", "num_heads is_packed_batching=0"},
    {"RotaryEmbedding", "num_heads scale=1"},
    {"BatchedNMS* NMSDynamic_TRT NMS_TRT", "caffeSemantics shareLocation varianceEncodedInTarget isBatchAgnostic"},
    {"InstanceNormalization_TRT", "alpha"},
    {"MMCV*", "bias=0 im2col_step"},
    {"TRTBatched*", "is_normalized return_index"},
    {"ConstantFill", "input_as_shape"},
    {"FlattenConcat_TRT", "ignoreBatch"},
    {"GridAnchor*", "#0"},
    {"PyramidROIAlign_TRT", "fpn_scale image_size sampling_ratio"},
    {"PyramidROIAlign_TRT", "roi_coords_absolute roi_coords_plusone roi_coords_swap roi_coords_transform"},
};

// Steps through a list, and is false at its end.
static bool next_word(const char **list, span *word) {
  *list += **list == ' ';
  *word = (span){*list, strcspn(*list, " ")};
  *list += word->size;
  return word->size;
}

static bool is_word(span word, const char *text) {
  return strlen(text) == word.size && !memcmp(word.data, text, word.size);
}

static bool lists_operator(const char *list, const char *op_type) {
  const size_t length = strlen(op_type);
  for (span word; next_word(&list, &word);) {
    const char *pattern = word.data;
    const size_t fixed = word.size - 1;
    if (is_word(word, op_type) || (pattern[fixed] == '*' && !strncmp(op_type, pattern, fixed))) return true;
    if (*pattern == '*' && length >= fixed && !memcmp(op_type + length - fixed, pattern + 1, fixed)) return true;
  }
  return false;
}

static bool is_exempt(const char *op_type, const char *subject) {
  for (int i = 0; i < COUNT_OF(exemptions); i++) {
    const char *list = lists_operator(exemptions[i].operators, op_type) ? exemptions[i].harmless : "";
    for (span word; next_word(&list, &word);)
      if (is_word(word, subject)) return true;
  }
  return false;
}

// Converters leave their own notes under names that start with an underscore.
static bool is_harmless(const call *c, const onnx_attribute *given) {
  arena *arena = c->g->module->arena;
  if (*given->name == '_' || is_exempt(c->node->op_type, given->name)) return true;
  const char *setting = given->strings.count ? string_attribute(c, given->name, "")
                                             : format(arena, "%g", float_attribute(c, given->name, 0));
  return is_exempt(c->node->op_type, format(arena, "%s=%s", given->name, setting));
}

void track_reads(call *c) {
  c->attributes_read = NEW(c->g->module->arena, attribute_list);
  c->inputs_read = NEW_ARRAY(c->g->module->arena, bool, c->inputs.count);
}

// Exporters write an empty tensor for an input that they leave out.
static bool is_left_out(const value *x) {
  return !x || (type_is_tensor(&x->type) && !shape_static_count(&x->type.shape));
}

void refuse_unread(const call *c) {
  arena *arena = c->g->module->arena;
  text unread = {.arena = arena};
  int count = 0;
  EACH (given, c->node->attributes)
    if (!find_attribute(*c->attributes_read, given->name) && !is_harmless(c, given))
      text_add(&unread, "%sthe attribute '%s'", count++ ? " and " : "", given->name);
  for (int i = 0; i < c->inputs.count; i++)
    if (!c->inputs_read[i] && !is_left_out(c->inputs.items[i]) && !is_exempt(c->node->op_type, format(arena, "#%d", i)))
      text_add(&unread, "%sinput %d ('%s')", count++ ? " and " : "", i, c->node->inputs.items[i]);
  if (count)
    fail(STOKER_UNSUPPORTED,
         "Export the model without what is named, or remove that from the node if it has no effect on the result.",
         "%s %s not supported", text_get(&unread), count > 1 ? "are" : "is");
}
