// The table of operators: one line for each family.
#include "onnx/lower.h"

#define FAMILIES(X)             \
  X(activation)                 \
  X(attention)                  \
  X(attention_preview)          \
  X(cast)                       \
  X(container)                  \
  X(control)                    \
  X(convolution)                \
  X(detection)                  \
  X(detection_plugin)           \
  X(einsum)                     \
  X(elementwise)                \
  X(experimental)               \
  X(generator)                  \
  X(indexing)                   \
  X(layer_plugin)               \
  X(linear)                     \
  X(loss)                       \
  X(microsoft_attention)        \
  X(experts)                    \
  X(microsoft_convolution)      \
  X(microsoft_exported)         \
  X(microsoft_fused)            \
  X(microsoft_gated)            \
  X(microsoft_legacy)           \
  X(microsoft_linear)           \
  X(microsoft_linear_attention) \
  X(microsoft_packed)           \
  X(microsoft_quantized)        \
  X(mmdeploy)                   \
  X(mmdeploy_namesake)          \
  X(model_optimizer)            \
  X(normalization)              \
  X(pooling)                    \
  X(quantization)               \
  X(random)                     \
  X(recurrent)                  \
  X(reduction)                  \
  X(regions)                    \
  X(resize)                     \
  X(sampling)                   \
  X(selection)                  \
  X(shape)                      \
  X(signal)                     \
  X(slicing)                    \
  X(stock_anchors)              \
  X(stock_pillars)              \
  X(stock_proposals)            \
  X(stock_regions)

#define X(family) extern const operator_family family##_operators;
FAMILIES(X)
#undef X

static const operator_family *const families[] = {
#define X(family) &family##_operators,
    FAMILIES(X)
#undef X
};

const operator_entry *find_operator(const char *domain, const char *name) {
  for (int f = 0; f < COUNT_OF(families); f++) {
    if (strcmp(families[f]->domain, domain) != 0 && strcmp(families[f]->domain, ANY_DOMAIN) != 0) continue;
    for (int i = 0; i < families[f]->count; i++)
      if (!strcmp(families[f]->entries[i].name, name)) return &families[f]->entries[i];
  }
  return NULL;
}
