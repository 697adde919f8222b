// Copies between two layouts of a user's tensor. The kernel is PTX, which the driver itself compiles, because this
// must work where there is no NVRTC.
#include "base/size.h"
#include "cuda/runtime/graphs.h"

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
static const char declarations[] =
    ".address_size 64\n"
    ".visible .entry run(.param .align 8 .b8 p[320]) {\n"
    ".reg .pred %p;\n.reg .b32 %block, %thread;\n.reg .b64 %index, %to, %from, %size, %step, %at;\n";
static const char body[] =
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

typedef struct rearranger {
  cu_function function;
  parameters parameters;
} rearranger;

static rearranger *load_rearranger(cuda_queue *on) {
  const bool overlaps = device_of(on)->overlaps_kernels;
  const char *code = format(on->arena, ".version 7.8\n.target sm_%d\n%s%s%s", overlaps ? 90 : 75, declarations,
                            overlaps ? "griddepcontrol.launch_dependents;\ngriddepcontrol.wait;\n" : "", body);
  rearranger *fresh = NEW(on->arena, rearranger);
  const loaded_image *loaded = cuda_load(on->base.device, on->arena, &(image){.bytes = {code, strlen(code) + 1}});
  fresh->function = loaded->function;
  return fresh;
}

launch rearranging_launch(cuda_queue *on, const rearrangement *copy) {
  if (!on->rearranger) on->rearranger = load_rearranger(on);
  parameters *filled = &on->rearranger->parameters;
  *filled = (parameters){copy->to, copy->from, size_product(copy->sizes, copy->rank), copy->element_bytes, {{0}}};
  for (int i = 0, axis = copy->rank - 1; axis >= 0; i++, axis--) {
    filled->axes[i].size = copy->sizes[axis];
    filled->axes[i].to_step = copy->to_strides[axis] * copy->element_bytes;
    filled->axes[i].from_step = copy->from_strides[axis] * copy->element_bytes;
  }
  const cu_geometry geometry = {{(unsigned)ceil_div(filled->count, THREADS), 1, 1}, {THREADS, 1, 1}, 0};
  return (launch){on->rearranger->function, geometry, filled, sizeof *filled};
}

void cuda_rearrange(queue *base, const rearrangement *copy) {
  const launch moving = rearranging_launch((cuda_queue *)base, copy);
  launch_loosely((cuda_queue *)base, &moving, false);
}
