#include "format/extract.h"

#include "onnx/external.h"

// A tensor that may be a weight: an initializer, or the value of a Constant node.
typedef struct candidate {
  onnx_tensor *tensor;
  const char *name;
  bool is_initializer;
} candidate;
typedef VEC(candidate) candidate_list;

static void list_graph(arena *arena, const onnx_graph *graph, candidate_list *to) {
  EACH (tensor, graph->initializers) PUSH(arena, *to, (candidate){tensor, tensor->name, true});
  EACH (node, graph->nodes)
    EACH (attribute, node->attributes) {
      if (attribute->tensor && node->outputs.count && !*node->domain && !strcmp(node->op_type, "Constant"))
        PUSH(arena, *to, (candidate){attribute->tensor, node->outputs.items[0], false});
      if (attribute->graph) list_graph(arena, attribute->graph, to);
    }
}

static candidate_list list_candidates(arena *arena, const onnx_model *model) {
  candidate_list all = {0};
  if (model->graph) list_graph(arena, model->graph, &all);
  EACH (function, model->functions) list_graph(arena, &function->body, &all);
  return all;
}

tensor_list weight_tensors(arena *arena, const onnx_model *model) {
  const candidate_list all = list_candidates(arena, model);
  tensor_list references = {0};
  EACH (found, all)
    if (found.tensor->external.location || found.tensor->weight) PUSH(arena, references, found.tensor);
  return references;
}

// The numbers and shapes that exporters write as Constant nodes belong to the graph. So does a tensor that is not
// valid, for the importer to say why.
static bool is_weight(const candidate *found) {
  enum { LARGEST_LIST = 256 };
  const onnx_tensor *tensor = found->tensor;
  const int64_t bytes = onnx_tensor_bytes(tensor), stated = tensor->external.length;
  if (bytes < 0 || tensor->sparse_values) return false;
  if (bytes != (!tensor->external.location ? (int64_t)tensor->raw.size : stated < 0 ? bytes : stated)) return false;
  return found->is_initializer || bytes > (type_is_float(tensor->type) ? type_size(tensor->type) : LARGEST_LIST);
}

typedef struct extraction {
  arena *scratch;
  weight_store *store;
  VEC(input_range) ranges;  // that are still to be read
  VEC(onnx_tensor *) their_tensors;
} extraction;

// Bodies may use one name twice.
static void add_weight(extraction *state, const candidate *found) {
  onnx_tensor *tensor = found->tensor;
  weight fresh = {found->name, .shape = {.type = (stoker_type)tensor->type, .rank = tensor->sizes.count}};
  for (int axis = 0; axis < tensor->sizes.count; axis++) fresh.shape.sizes[axis] = tensor->sizes.items[axis];
  for (int serial = 2; weight_store_find(state->store, fresh.name) >= 0; serial++)
    fresh.name = format(state->scratch, "%s#%d", found->name, serial);
  fresh.stored = shared_bytes_create(state->scratch, weight_size(&fresh));
  tensor->weight = 1 + weight_store_add(state->store, fresh);
}

static void want(extraction *state, onnx_tensor *tensor, input_range range) {
  range.to = tensor->weight ? state->store->weights.items[tensor->weight - 1].stored->data
                            : arena_bytes(state->scratch, range.size);
  PUSH(state->scratch, state->ranges, range);
  PUSH(state->scratch, state->their_tensors, tensor);
}

static void read_wanted(extraction *state) {
  input_read(state->ranges.items, state->ranges.count);
  for (int i = 0; i < state->ranges.count; i++) {
    onnx_tensor *tensor = state->their_tensors.items[i];
    const input_range *range = &state->ranges.items[i];
    tensor->raw = (span){range->to, range->size};
    if (tensor->weight) state->store->weights.items[tensor->weight - 1].checksum = range->checksum;
  }
  state->ranges.count = state->their_tensors.count = 0;
}

// One file is open at a time, since some exporters write one for each tensor.
static void read_external(arena *while_open, extraction *state, external_opener external, const char *location,
                          const tensor_list *tensors, const table *weights) {
  const os_input file = external.open(external.user, while_open, location);
  EACH (tensor, *tensors) {
    const int64_t length = onnx_external_length(tensor, (int64_t)file.size);
    const candidate *found = table_get(weights, &tensor, sizeof(onnx_tensor *));
    if (found) add_weight(state, found);
    want(state, tensor,
         (input_range){.from = &file, .offset = (uint64_t)tensor->external.offset, .size = (size_t)length});
  }
  read_wanted(state);
}

void extract_weights(arena *scratch, onnx_model *model, external_opener external, bool expendable, weight_store *into) {
  extraction state = {.scratch = scratch, .store = into};
  const candidate_list all = list_candidates(scratch, model);
  table external_weights = {.arena = scratch}, files = {.arena = scratch};
  for (candidate *found = all.items; all.count && found < all.items + all.count; found++) {
    if (!is_weight(found)) continue;
    onnx_tensor *tensor = found->tensor;
    if (tensor->external.location) {
      *table_at(&external_weights, &tensor, sizeof(onnx_tensor *)) = found;
      continue;
    }
    add_weight(&state, found);
    const os_input memory = input_from_memory(tensor->raw);
    want(&state, tensor,
         (input_range){
             .from = arena_copy(scratch, &memory, sizeof memory), .size = tensor->raw.size, .consumes = expendable});
  }
  read_wanted(&state);

  EACH (tensor, model->external_tensors) {
    tensor_list **kept = (tensor_list **)table_at_name(&files, tensor->external.location);
    if (!*kept) *kept = NEW(scratch, tensor_list);
    PUSH(scratch, **kept, tensor);
  }
  EACH (location, model->external_files)
    IN_SCRATCH(while_open, read_external(while_open, &state, external, location, table_get_name(&files, location),
                                         &external_weights));
  EACH (tensor, model->external_tensors) tensor->external.location = NULL;

  EACH (found, all) {
    if (!found.tensor->weight) continue;
    found.tensor->external.location = WEIGHT_LOCATION;
    found.tensor->external.offset = found.tensor->weight - 1;
    found.tensor->external.length = -1;
  }
}
