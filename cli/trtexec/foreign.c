#include <string.h>

#include "common/process.h"
#include "trtexec/trtexec.h"

#define SWITCH(text) (&(flag){.name = (text)})
#define VALUED(text) (&(flag){.name = (text), .placeholder = "VALUE", .repeats = true})

static flag sparsity = {.name = "sparsity", .placeholder = "MODE"};
static flag batch = {.name = "batch", .placeholder = "N"};
static flag dla_core = {.name = "useDLACore", .placeholder = "N"};
static flag gpu_fallback = {.name = "allowGPUFallback"};

const flag_group ignored_flags = FLAG_GROUP(
    "Ignored, with a warning",
    // How to run
    SWITCH("useCudaGraph"), SWITCH("useSpinWait"), SWITCH("useManagedMemory"), SWITCH("threads"), SWITCH("exposeDMA"),
    VALUED("infStreams"), VALUED("streams"), VALUED("maxAuxStreams"), VALUED("sleepTime"), VALUED("allocationStrategy"),
    VALUED("persistentCacheRatio"), SWITCH("allowWeightStreaming"), VALUED("weightStreamingBudget"),
    SWITCH("asyncFileReader"),
    // How to choose kernels
    VALUED("minTiming"), VALUED("avgTiming"), VALUED("tacticSources"), VALUED("maxTactics"), SWITCH("noBuilderCache"),
    SWITCH("noCompilationCache"), SWITCH("errorOnTimingCacheMiss"), VALUED("tilingOptimizationLevel"),
    VALUED("l2LimitForTiling"), SWITCH("directIO"), SWITCH("pluginInstanceNorm"), SWITCH("pi"), VALUED("preview"),
    VALUED("profilingVerbosity"), SWITCH("monitorMemory"), SWITCH("int4"), &sparsity,
    // Where an engine may be loaded
    SWITCH("versionCompatible"), SWITCH("vc"), VALUED("hardwareCompatibilityLevel"), VALUED("runtimePlatform"),
    SWITCH("excludeLeanRuntime"), VALUED("useRuntime"), VALUED("leanDLLPath"), VALUED("tempdir"),
    VALUED("tempfileControls"), SWITCH("ignoreParsedPluginLibs"),
    // Calibration reads a cache, so it runs nothing
    VALUED("calibProfile"), VALUED("minShapesCalib"), VALUED("optShapesCalib"), VALUED("maxShapesCalib"),
    // Implicit batches and DLAs
    SWITCH("explicitBatch"), VALUED("maxBatch"), &batch, &dla_core, &gpu_fallback, VALUED("layerDeviceTypes"));

const flag_group refused_flags = FLAG_GROUP(
    "Refused, as leaving them out changes the result", VALUED("layerOutputTypes"), VALUED("uff"), VALUED("deploy"),
    VALUED("model"), SWITCH("safe"), SWITCH("restricted"), VALUED("std"), VALUED("serialized"),
    SWITCH("buildDLAStandalone"), VALUED("setPluginsToSerialize"), SWITCH("getPlanVersionOnly"));

static _Noreturn void refuse(const flag *flag, const char *hint) {
  fail(STOKER_UNSUPPORTED, hint, "--%s%s%s would change the result, and Stoker cannot honour it", flag->name,
       flag->placeholder ? "=" : "", flag_text(flag));
}

void judge_foreign_flags(void) {
  for (flag *const *each = refused_flags.flags; *each; each++) {
    if (is_given(*each)) refuse(*each, "Leave it out. Stoker builds ordinary engines, from ONNX models.");
  }
  if (is_given(&sparsity) && !strcmp(flag_text(&sparsity), "force"))
    refuse(&sparsity, "Prune the weights in the model.");
  if (flag_integer(&batch, 0, INT32_MAX, 1) > 1) refuse(&batch, "Give the batch in --shapes.");
  if (flag_integer(&dla_core, -1, INT32_MAX, -1) >= 0 && !is_given(&gpu_fallback)) {
    refuse(&dla_core, "Leave it out, or add --allowGPUFallback.");
  }
  for (flag *const *each = ignored_flags.flags; *each; each++) {
    if (is_given(*each)) warn("--%s has no meaning in Stoker, and is ignored", (*each)->name);
  }
}
