#include "cpu/choose.h"

#include "cpu/expansion.h"
#include "cpu/extremes.h"
#include "cpu/routine.h"
#include "passes/match.h"

static bool multiplies_bfloats(const target *on, const node *layer) {
  return layer->precision == STOKER_PRECISION_BF16 && unbroadcast(input_of(layer, 1))->is_constant &&
         brgemm_suits(isa_get(on->architecture), layer->op, &layer->as, &input_of(layer, 1)->type.shape, false);
}

// Whether the boxes' samples, of which a bin has some four, meet so few pixels that a copy of the image would cost
// more.
static bool pools_few_regions(const node *pool) {
  const value *x = input_of(pool, 0), *y = result_of(pool);
  const double bins = (double)dim_of(y, 0)->high * (double)dim_of(y, 2)->high * (double)dim_of(y, 3)->high;
  return 8 * bins < (double)dim_of(x, 0)->low * (double)dim_of(x, 2)->low * (double)dim_of(x, 3)->low;
}

// Routines copy their operands through the cache anyway, so most take any expression. A window would compute it once
// for each tap, and so wants its image in memory.
operand_wish cpu_wish(const void *target, const node *skeleton, int operand) {
  const operand_wish anything = {.accepts_expression = true};
  const bool conv = skeleton->op == OP_CONV;
  const value *x = input_of(skeleton, operand);
  // Kernels that compute in FP32 are faster if they need not widen what they read.
  const stoker_type wide = x->storage != element_of(x) ? element_of(x) : STOKER_NO_TYPE;
  if (skeleton->op == OP_ATTENTION && operand < 3) return (operand_wish){.accepts_expression = true, .type = wide};
  if (operand) return anything;
  if (skeleton->op == OP_ROI_POOL && pools_few_regions(skeleton)) return (operand_wish){0};
  if ((conv || skeleton->op == OP_POOL) && element_of(x) == STOKER_FLOAT32 &&
      planar_suits(skeleton->op, &skeleton->as, &x->type.shape, &result_of(skeleton)->type.shape))
    return (operand_wish){.type = STOKER_FLOAT32, .unit_axes = AXIS(1) | AXIS(3)};
  if (skeleton->op == OP_POOL || skeleton->op == OP_ROI_POOL) return (operand_wish){.type = wide, .unit_axes = AXIS(1)};
  if (!conv && skeleton->op != OP_MATMUL) return anything;

  const axis_set depth = AXIS(conv ? 1 : rank_of(x) - 1);
  if (is_byte(element_of(x)) && input_of(skeleton, 1)->is_constant)
    return (operand_wish){.type = element_of(x), .unit_axes = depth};
  if (conv && conv_is_narrow(&skeleton->as, dim_of(x, 1))) return anything;
  const bool reads_once = !conv || conv_is_pointwise(&skeleton->as);
  if (multiplies_bfloats(target, skeleton))
    return (operand_wish){.accepts_expression = reads_once, .type = STOKER_BFLOAT16, .unit_axes = depth};
  if (reads_once)
    return (operand_wish){
        .accepts_expression = true, .type = wide, .unit_axes = conv ? depth | AXIS(rank_of(x) - 1) : 0};
  return (operand_wish){.type = lane_type(lane_of(element_of(x))), .unit_axes = depth};
}

// Groups with fewer filters cannot fill the vectors, and are faster as floats.
bool cpu_has_byte_product(const void *target, const node *layer, stoker_type activations, stoker_type weights) {
  enum { FEWEST_FILTERS = 16 };
  (void)target;
  if (!is_byte(activations) || !is_byte(weights)) return false;
  if (layer->op == OP_MATMUL) return true;
  const int64_t groups = layer->as.conv.groups;
  return !layer->as.conv.transposed && (groups == 1 || dim_of(result_of(layer), 1)->low / groups >= FEWEST_FILTERS);
}

static void propose_general(const site *site, kernel_list *proposals) {
  static const struct {
    routine routine;
    const char *name;
  } general[OP_COUNT] = {
      [OP_MAP] = {ROUTINE_MAP, "map"},
      [OP_REDUCE] = {ROUTINE_REDUCE, "reduce"},
      [OP_PREFIX] = {ROUTINE_PREFIX, "prefix"},
      [OP_POOL] = {ROUTINE_POOL, "pool"},
      [OP_MATMUL] = {ROUTINE_MATMUL, "tiled matmul"},
      [OP_PACKED_MATMUL] = {ROUTINE_PACKED_GENERAL, "general packed matmul"},
      [OP_CONV] = {ROUTINE_CONV, "direct conv"},
      [OP_ATTENTION] = {ROUTINE_ATTENTION, "blocked attention"},
      [OP_SOFTMAX] = {ROUTINE_NORMALISE, "softmax"},
      [OP_NORM] = {ROUTINE_NORMALISE, "norm"},
      [OP_RECURRENT] = {ROUTINE_RECURRENT, "recurrent"},
      [OP_FFT] = {ROUTINE_FFT, "fft"},
      [OP_ROI_POOL] = {ROUTINE_ROI_POOL, "roi pool"},
      [OP_SCATTER] = {ROUTINE_SCATTER, "scatter"},
      [OP_SORT] = {ROUTINE_SORT, "sort"},
      [OP_DISTINCT] = {ROUTINE_DISTINCT, "hash table"},
      [OP_NMS] = {ROUTINE_NMS, "nms"},
  };
  const op skeleton = site_stage(site)->op;
  ASSERT(general[skeleton].name);
  propose_kernel(site, proposals, (int)general[skeleton].routine, general[skeleton].name);
}

// To time a proposal takes packing its weights, so below this effort the estimate alone decides.
enum { EFFORT_TO_DOUBT = 2 };

static void propose_winograd(const site *site, kernel_list *proposals) {
  static const char *const names[2][2] = {{"winograd F(2,3)", "winograd F(4,3)"},
                                          {"int16 winograd F(2,3)", "int16 winograd F(4,3)"}};
  const int best = winograd_cost(site, 4) < winograd_cost(site, 2) ? 4 : 2;
  if (winograd_cost(site, best) > winograd_cost(site, 1)) return;
  for (int tile = best, left = site->effort < EFFORT_TO_DOUBT ? 1 : 2; left; left--, tile = 6 - tile)
    propose_kernel(site, proposals, ROUTINE_WINOGRAD, names[site_stage(site)->result_type == STOKER_INT32][tile == 4])
        ->settings[SETTING_VARIANT] = tile;
}

// The pixels of a picture are spread over all the codes, so a first layer would have many outliers.
static void propose_bytes(const site *site, kernel_list *proposals) {
  const bytes_kernels *kernels = isa_get(site->plan->target.architecture)->bytes;
  const stage *stage = site_stage(site);
  const bool spread = stage->op == OP_CONV && conv_is_narrow(&stage->as, stage->operands.items->space.dims[1]);
  const bool quads = kernels->multiply[WORD_QUADS] && !(kernels->has_outliers && spread);
  propose_kernel(site, proposals, ROUTINE_BYTES, quads ? "int8 quads" : "int16 pairs")->settings[SETTING_VARIANT] =
      quads ? WORD_QUADS : WORD_PAIRS;
}

static void propose_brgemm(const site *site, kernel_list *proposals) {
  const instruction_set *isa = isa_get(site->plan->target.architecture);
  const stage *product = site_stage(site);
  if (!brgemm_applies(product, isa)) return;
  const char *name = product->result_type == STOKER_INT32 ? "int8 amx"
                     : isa->brgemm->is_amx                ? "bf16 amx"
                                                          : "bf16 pairs";
  propose_kernel(site, proposals, ROUTINE_BRGEMM, name);
}

// `earlier` is 1 if the site's stage is an expansion, and the depthwise one comes next.
static void propose_depthwise(const site *site, kernel_list *proposals, int earlier) {
  static const char *const names[2][2] = {{"depthwise conv", "depthwise conv and sum"},
                                          {"pointwise and depthwise conv", "pointwise, depthwise conv and sum"}};
  stage *const *stages = site->segment->stages.items + site->stage + earlier;
  const bool conv = stages[0]->op == OP_CONV, followed = site->stage + earlier + 1 < site->segment->stages.count;
  const dim scratch = conv && followed ? depthwise_sum_scratch(stages[0], stages[1]) : NULL;
  for (int sums = scratch != NULL; sums >= 0; sums--) {
    kernel *fresh = propose_kernel(site, proposals, ROUTINE_DEPTHWISE, conv ? names[earlier][sums] : "image pool");
    fresh->stage_count = earlier + 1 + sums;
    fresh->scratch_bytes = sums ? scratch : NULL;
    fresh->settings[SETTING_VARIANT] = earlier ? DEPTHWISE_AFTER_EXPANSION : 0;
  }
}

void cpu_propose(const site *site, kernel_list *proposals) {
  const stage *first = site_stage(site);
  if ((first->op == OP_CONV || first->op == OP_POOL) && planar_applies(first))
    propose_kernel(site, proposals, ROUTINE_PLANAR, first->op == OP_CONV ? "planar depthwise conv" : "planar pool");
  if (first->op == OP_CONV || first->op == OP_MATMUL) propose_brgemm(site, proposals);
  if (first->op == OP_CONV && winograd_applies(first)) propose_winograd(site, proposals);
  if ((first->op == OP_CONV || first->op == OP_POOL) &&
      depthwise_applies(first, isa_get(site->plan->target.architecture)))
    propose_depthwise(site, proposals, 0);
  if (expansion_applies(site)) propose_depthwise(site, proposals, 1);
  if ((first->op == OP_CONV || first->op == OP_MATMUL) && bytes_apply(first)) propose_bytes(site, proposals);
  if (first->op == OP_PACKED_MATMUL && packed_matmul_applies(first))
    propose_kernel(site, proposals, ROUTINE_PACKED_MATMUL, "packed matmul");
  if (extremes_apply(site)) propose_kernel(site, proposals, ROUTINE_EXTREMES, "extremes")->stage_count = 2;
  propose_general(site, proposals);
  EACH (proposed, *proposals) proposed->settings[SETTING_ARCHITECTURE] = site->plan->target.architecture;
}

typedef struct usage {
  plan *plan;
  kernel *user;
  const stage *packed;     // whose weights the kernel therefore does not read
  const buffer *unstored;  // between two of its stages
} usage;

static void use_view(const view *used, bool written, void *context) {
  const usage *usage = context;
  (void)written;
  const int end = !usage->packed ? 0 : usage->packed->op == OP_RECURRENT ? 2 : usage->packed->operands.count;
  for (int i = 1; i < end; i++)
    if (used == plain_load(&usage->packed->operands.items[i])) return;
  if (used->buffer && used->buffer != usage->unstored) kernel_use(usage->plan, usage->user, used->buffer);
}

static void realise_kernel(plan *plan, kernel *chosen, stage *const *stages) {
  const bool expands =
      chosen->routine == ROUTINE_DEPTHWISE && chosen->settings[SETTING_VARIANT] == DEPTHWISE_AFTER_EXPANSION;
  if (chosen->routine == ROUTINE_MATMUL) pack_matmul(plan, chosen, stages[0]);
  if (chosen->routine == ROUTINE_CONV || expands) pack_conv(plan, chosen, stages[0]);
  if (expands) chosen->settings[SETTING_EARLIER_WEIGHTS] = chosen->settings[SETTING_WEIGHTS];
  if (chosen->routine == ROUTINE_RECURRENT) pack_recurrent(plan, chosen, stages[0]);
  if (chosen->routine == ROUTINE_BYTES) pack_bytes(plan, chosen, stages[0]);
  if (chosen->routine == ROUTINE_BRGEMM) pack_brgemm(plan, chosen, stages[0]);
  if (chosen->routine == ROUTINE_PACKED_MATMUL) pack_packed_matmul(plan, chosen, stages[0]);
  if (chosen->routine == ROUTINE_WINOGRAD) pack_winograd(plan, chosen, stages[0]);
  if (chosen->routine == ROUTINE_DEPTHWISE) pack_depthwise(plan, chosen, stages[expands]);

  usage uses = {plan, chosen, .unstored = expands ? stages[0]->epilogue.stores.items->view.buffer : NULL};
  for (int i = 0; i < chosen->stage_count; i++) {
    uses.packed = i <= expands && chosen->settings[SETTING_WEIGHTS] ? stages[i] : NULL;
    stage_for_each_view(stages[i], use_view, &uses);
  }
}

void cpu_realise(plan *plan, const batch *batches, int count, const reporter *reporter) {
  int64_t total = 0, done = 0;
  for (int i = 0; i < count; i++) total += batches[i].count;
  for (const batch *work = batches; count && work < batches + count; work++)
    for (int k = 0; k < work->count; k++) {
      realise_kernel(plan, work->kernels[k], work->segment->stages.items + work->kernels[k]->first_stage);
      work->kernels[k]->realised = true;
      report_progress(reporter, "preparing kernels", ++done, total);
    }
}
