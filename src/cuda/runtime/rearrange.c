// Copies between two layouts of a user's tensor. The kernel is PTX, which the driver itself compiles, because this
// must work where there is no NVRTC.
#include "base/size.h"
#include "cuda/runtime/runtime.h"

enum { THREADS = 256 };

// A thread takes one element. It peels the position off its index from the innermost axis out.
#define AXIS_CODE(size, to_step, from_step) \
  "setp.eq.u64 %p, %index, 0;\n"            \
  "@%p bra MOVE;\n"                         \
  "ld.param.u64 %size, [p+" #size           \
  "];\n"                                    \
  "rem.u64 %at, %index, %size;\n"           \
  "div.u64 %index, %index, %size;\n"        \
  "ld.param.u64 %step, [p+" #to_step        \
  "];\n"                                    \
  "mad.lo.s64 %to, %at, %step, %to;\n"      \
  "ld.param.u64 %step, [p+" #from_step      \
  "];\n"                                    \
  "mad.lo.s64 %from, %at, %step, %from;\n"

#define MOVE_CODE(bytes, bits)     \
  "setp.eq.u64 %p, %size, " #bytes \
  ";\n"                            \
  "@%p ld.global.u" #bits          \
  " %at, [%from];\n"               \
  "@%p st.global.u" #bits " [%to], %at;\n"

typedef struct parameters {
  void *to;
  const void *from;
  int64_t count, element_bytes;
  struct {
    int64_t size, to_step, from_step;
  } axes[MAX_RANK];
} parameters;
_Static_assert(sizeof(parameters) == 320, "the kernel spells out this layout");

// clang-format off
static const char code[] =
    ".version 7.0\n.target sm_75\n.address_size 64\n"
    ".visible .entry run(.param .align 8 .b8 p[320]) {\n"
    ".reg .pred %p;\n.reg .b32 %block, %thread;\n.reg .b64 %index, %to, %from, %size, %step, %at;\n"
    "mov.u32 %block, %ctaid.x;\n"
    "mov.u32 %thread, %tid.x;\n"
    "cvt.u64.u32 %index, %thread;\n"
    "mad.wide.u32 %index, %block, 256, %index;\n"
    "ld.param.u64 %size, [p+16];\n"
    "setp.ge.u64 %p, %index, %size;\n"
    "@%p bra END;\n"
    "ld.param.u64 %to, [p];\n"
    "ld.param.u64 %from, [p+8];\n"
    AXIS_CODE(32, 40, 48) AXIS_CODE(56, 64, 72) AXIS_CODE(80, 88, 96) AXIS_CODE(104, 112, 120)
    AXIS_CODE(128, 136, 144) AXIS_CODE(152, 160, 168) AXIS_CODE(176, 184, 192) AXIS_CODE(200, 208, 216)
    AXIS_CODE(224, 232, 240) AXIS_CODE(248, 256, 264) AXIS_CODE(272, 280, 288) AXIS_CODE(296, 304, 312)
    "MOVE:\n"
    "ld.param.u64 %size, [p+24];\n"
    MOVE_CODE(1, 8) MOVE_CODE(2, 16) MOVE_CODE(4, 32) MOVE_CODE(8, 64)
    "END:\n"
    "ret;\n}\n";
// clang-format on

void cuda_rearrange(queue *base, const rearrangement *copy) {
  cuda_queue *on = (cuda_queue *)base;
  if (!on->rearranger) on->rearranger = cuda_load(base->device, on->arena, &(image){.bytes = {code, sizeof code}});
  parameters filled = {copy->to, copy->from, size_product(copy->sizes, copy->rank), copy->element_bytes, {{0}}};
  for (int i = 0, axis = copy->rank - 1; axis >= 0; i++, axis--) {
    filled.axes[i].size = copy->sizes[axis];
    filled.axes[i].to_step = copy->to_strides[axis] * copy->element_bytes;
    filled.axes[i].from_step = copy->from_strides[axis] * copy->element_bytes;
  }
  const cu_launch_config config = {.geometry = {{(unsigned)ceil_div(filled.count, THREADS), 1, 1}, {THREADS, 1, 1}, 0},
                                   .stream = on->stream};
  CUDA(cuLaunchKernelEx, &config, on->rearranger, (void *[]){&filled}, NULL);
}
