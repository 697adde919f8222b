// The compiling half of the CUDA back end, and the table that joins it to the running half.
#include "cuda/codegen/compiler.h"
#include "cuda/codegen/routine.h"
#include "cuda/conv/depthwise.h"
#include "cuda/cuda.h"
#include "cuda/recipes/recipes.h"
#include "cuda/recurrent/recurrent.h"
#include "cuda/runtime/runtime.h"
#include "graph/recurrent.h"

static const struct {
  void (*propose)(const site *, kernel_list *);
  void (*write)(writer *);
} routines[] = {
#define X(id, name) {propose_##name, write_##name},
    ROUTINES(X)
#undef X
};

stoker_type tensor_core_type(const target *target, stoker_precision precision, stoker_type element) {
  if (element == STOKER_FLOAT16 || (element == STOKER_FLOAT32 && precision == STOKER_PRECISION_FP16))
    return STOKER_FLOAT16;
  if (!target_abilities(target).bf16_and_tf32) return STOKER_NO_TYPE;
  if (element == STOKER_BFLOAT16 || (element == STOKER_FLOAT32 && precision == STOKER_PRECISION_BF16))
    return STOKER_BFLOAT16;
  return element == STOKER_FLOAT32 && precision == STOKER_PRECISION_TF32 ? STOKER_FLOAT32 : STOKER_NO_TYPE;
}

bool multiplies_bytes(const target *target, stoker_type activations, stoker_type weights) {
  if (weights == STOKER_INT8) return activations == STOKER_INT8 || activations == STOKER_UINT8;
  return weights == STOKER_FLOAT8_E4M3FN && activations == weights && target_abilities(target).fp8;
}

// The portable family takes any such layer. But a stem has faster kernels, for floats.
static bool has_byte_product(const void *gpu, const node *layer, stoker_type activations, stoker_type weights) {
  enum { FEWEST_CHANNELS = 16 };
  if (!multiplies_bytes(gpu, activations, weights)) return false;
  const value *x = input_of(layer, 0);
  if (layer->op == OP_MATMUL) return dim_of(x, rank_of(x) - 1)->low >= FEWEST_CHANNELS;
  const int64_t channels = dim_of(x, 1)->low;
  return channels >= FEWEST_CHANNELS &&
         (channels >= 2 * layer->as.conv.groups || (weights == STOKER_INT8 && suits_byte_depthwise(layer)));
}

static bool has_grouped_matmul(const target *gpu, stoker_precision precision) {
  return tensor_core_type(gpu, precision, STOKER_FLOAT32);
}

// The portable family leaves small products to a kernel that lacks it.
static bool has_scaled_matmul(const target *gpu) { return target_abilities(gpu).family != FAMILY_PORTABLE; }

bool is_private_to(const site *site, int count, const buffer *memory) {
  return memory->kind == BUFFER_LOCAL && memory->first_stage >= site->stage && memory->last_stage < site->stage + count;
}

static stoker_precision resolve_precision(const target *target, stoker_precision allowed) {
  if (allowed == STOKER_PRECISION_FP32 || allowed == STOKER_PRECISION_FP16) return allowed;
  if (allowed == STOKER_PRECISION_INT8 || allowed == STOKER_PRECISION_FP8) return STOKER_PRECISION_FP16;
  return !target_abilities(target).bf16_and_tf32 ? STOKER_PRECISION_FP32 : allowed ? allowed : STOKER_PRECISION_TF32;
}

// A per-channel scale that varies by image, as in squeeze-excite, is cheaper to apply on the way into a pointwise
// convolution than to store.
static bool is_gated_pointwise(const node *conv) {
  const window *taps = &conv->as.conv.window;
  const node *gate = made_by(input_of(conv, 0), OP_MAP);
  return gate && gate->as.map == FN_MUL && conv->as.conv.groups == 1 && size_product(taps->size, taps->rank) == 1 &&
         size_product(taps->stride, taps->rank) == 1 &&
         (made_by(input_of(gate, 0), OP_BROADCAST) || made_by(input_of(gate, 1), OP_BROADCAST));
}

static operand_wish wish(const void *gpu, const node *skeleton, int operand) {
  enum { ALIGNMENT = 16, FEW_CHANNELS = 4 };
  const value *x = input_of(skeleton, operand);
  const bool bytes =
      (skeleton->op == OP_CONV || skeleton->op == OP_MATMUL) &&
      has_byte_product(gpu, skeleton, element_of(input_of(skeleton, 0)), element_of(input_of(skeleton, 1)));
  const stoker_type type = bytes ? element_of(x) : tensor_core_type(gpu, skeleton->precision, element_of(x));
  const int last = rank_of(x) - 1;
  switch (skeleton->op) {
    case OP_CONV:
      if (operand) return (operand_wish){0};
      if (dim_of(x, 1)->high <= FEW_CHANNELS) return (operand_wish){.accepts_expression = true};
      return (operand_wish){!bytes && is_gated_pointwise(skeleton), type, AXIS(1), .alignment = ALIGNMENT};
    case OP_MATMUL:
      return (operand_wish){false, type, AXIS(last) | (operand ? AXIS(last - 1) : 0),
                            .alignment = type ? ALIGNMENT : 0};
    case OP_SCALED_MATMUL:
      return operand ? (operand_wish){0} : (operand_wish){false, element_of(x), AXIS(last), .alignment = ALIGNMENT};
    case OP_GROUPED_MATMUL:
    case OP_PACKED_MATMUL:
      return operand ? (operand_wish){0} : (operand_wish){false, type, AXIS(last), .alignment = ALIGNMENT};
    case OP_RECURRENT: return (operand_wish){.accepts_expression = operand > RECURRENT_WEIGHTS};
    case OP_ATTENTION:
      return operand >= 3 ? (operand_wish){.accepts_expression = true,
                                           .accepts_split_axes =
                                               operand == attention_operand(&skeleton->as.attention, ATTENTION_MASK)}
                          : (operand_wish){false, type, AXIS(last), .alignment = type ? ALIGNMENT : 0};
    case OP_POOL:
    case OP_ROI_POOL:
    case OP_SORT:
    case OP_NMS: return (operand_wish){0};
    default: return (operand_wish){.accepts_expression = true};
  }
}

static void propose(const site *site, kernel_list *proposals) {
  for (int i = 0; i < COUNT_OF(routines); i++) routines[i].propose(site, proposals);
}

void write_kernel(arena *scratch, plan *plan, const segment *part, kernel *chosen, translation_list *translations) {
  chosen->load = shape_count(plan->program->dims, &part->stages.items[chosen->first_stage]->epilogue.space);
  routines[chosen->routine].write(&(writer){.arena = scratch,
                                            .plan = plan,
                                            .kernel = chosen,
                                            .stages = part->stages.items + chosen->first_stage,
                                            .translations = translations,
                                            .text.arena = scratch});
}

static void realise(plan *plan, const batch *batches, int count, const reporter *reporter) {
  arena *scratch = arena_create(plan->arena);
  translation_list translations = {0};
  for (const batch *work = batches; count && work < batches + count; work++)
    for (int k = 0; k < work->count; k++) {
      kernel *next = work->kernels[k];
      if (next->realised) continue;
      write_kernel(scratch, plan, work->segment, next, &translations);
      next->realised = true;
    }
  request_recipe_code(scratch, plan, batches, count, &translations);
  compile_translations(scratch, plan, &translations, reporter);
  arena_destroy(scratch);
}

static uint64_t hash_code(arena *scratch, const plan *original, const segment *part, const kernel *proposal) {
  plan *copy = plan_trial_copy(scratch, original);
  kernel fresh = {proposal->first_stage, proposal->stage_count, proposal->routine, .name = proposal->name};
  memcpy(fresh.settings, proposal->settings, sizeof fresh.settings);
  fresh.scratch_bytes = proposal->scratch_bytes;
  if (fresh.scratch_bytes) fresh.scratch = program_add_buffer(copy->program, BUFFER_LOCAL, fresh.scratch_bytes);
  translation_list sources = {0};
  write_kernel(scratch, copy, part, &fresh, &sources);
  uint64_t hash = 0;
  EACH (next, sources) hash = hash_kernel_source(scratch, hash, next.source);
  return hash;
}

const backend cuda_backend = {
    .resolve_precision = resolve_precision,
    .wish = wish,
    .has_byte_product = has_byte_product,
    .widest_recurrence = widest_recurrence,
    .has_grouped_matmul = has_grouped_matmul,
    .has_scaled_matmul = has_scaled_matmul,
    .row_alignment = 16,
    .skipped_passes = "phases",
    .propose = propose,
    .realise = realise,
    .hash_code = hash_code,
    .open = cuda_open,
    .open_queue = cuda_open_queue,
    .enter = cuda_enter,
    .leave = cuda_leave,
    .allocate = cuda_allocate,
    .free = cuda_free,
    .finish = cuda_finish,
    .load = cuda_load,
    .make_constants = cuda_make_constants,
    .copy = cuda_copy,
    .rearrange = cuda_rearrange,
    .record = cuda_record,
    .launch = cuda_launch,
    .begin_loop = cuda_begin_loop,
    .end_loop = cuda_end_loop,
    .wait = cuda_wait,
    .follow = cuda_follow,
    .mark = cuda_mark,
    .capture = cuda_capture,
    .replay = cuda_replay,
    .time = cuda_time,
};
