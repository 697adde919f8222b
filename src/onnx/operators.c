// The table of operators: one line for each family.
#include "onnx/lower.h"

#define FAMILIES(X)      \
  X(activation)          \
  X(cast)                \
  X(container)           \
  X(control)             \
  X(convolution)         \
  X(generator)           \
  X(indexing)            \
  X(microsoft_attention) \
  X(microsoft_fused)     \
  X(microsoft_legacy)    \
  X(microsoft_quantized) \
  X(recurrent)           \
  X(normalization)       \
  X(pooling)             \
  X(reduction)           \
  X(resize)              \
  X(shape)               \
  X(slicing)             \
  X(elementwise)         \
  X(linear)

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
    if (strcmp(families[f]->domain, domain) != 0) continue;
    for (int i = 0; i < families[f]->count; i++)
      if (!strcmp(families[f]->entries[i].name, name)) return &families[f]->entries[i];
  }
  return NULL;
}
