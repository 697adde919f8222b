#include "cuda/codegen/sm90.h"

// Whether a stride is of an axis that a run may find to be broadcast: see view_move.
static bool may_repeat(dim stride) {
  if (stride->kind == DIM_PRODUCT) return may_repeat(stride->a) || may_repeat(stride->b);
  return stride->kind == DIM_LESS || (stride->term_count == 1 && !stride->value && may_repeat(stride->terms->monomial));
}

bool suits_tma(const view *view, stoker_type type) {
  for (int axis = 0; axis < view->shape.rank; axis++) {
    const dim stride = view->strides[axis];
    if ((stride->high <= 0 || stride->low < 0 || may_repeat(stride)) && !dim_is(view->shape.dims[axis], 1))
      return false;
  }
  return view->buffer && view->type == type && view_is_aligned(view, view->shape.rank - 1, 16);
}

static const char *depth_and_types(stoker_type type) {
  switch (type) {
    case STOKER_FLOAT32: return "k8.f32.tf32.tf32";
    case STOKER_FLOAT16: return "k16.f32.f16.f16";
    case STOKER_BFLOAT16: return "k16.f32.bf16.bf16";
    case STOKER_FLOAT8_E4M3FN: return "k32.f32.e4m3.e4m3";
    case STOKER_INT8: return "k32.s32.s8.s8";
    case STOKER_UINT8: return "k32.s32.u8.s8";
    default: UNREACHABLE();
  }
}

// The instruction names every register, so it is spelled out for each width.
void define_wgmma(writer *w, const char *name, stoker_type type, int columns, wgmma_form form) {
  const bool from_registers = form == FROM_REGISTERS || form == FROM_REGISTERS_TRANSPOSING;
  const int count = columns / 2;
  const bool integers = type_is_integer(type);
  text *out = &w->text;
  text_add(out, "INLINE void %s(%s (&d)[%d], %s, u64 b, bool accumulate) {\n", name, integers ? "i32" : "float", count,
           from_registers ? "const u32 (&a)[4]" : "u64 a");
  text_add(out, "  asm volatile(\"{.reg .pred p; setp.ne.b32 p, %%%d, 0; wgmma.mma_async.sync.aligned.m64n%d%s {",
           count, columns, depth_and_types(type));
  for (int i = 0; i < count; i++) text_add(out, "%s%%%d", i ? ", " : "", i);
  if (from_registers)
    text_add(out, "}, {%%%d, %%%d, %%%d, %%%d}", count + 2, count + 3, count + 4, count + 5);
  else
    text_add(out, "}, %%%d", count + 2);
  text_add(out, ", %%%d, p%s", count + 1, integers ? "" : ", 1, 1");
  if (type_bits(type) == 16) text_add(out, "%s, %d", from_registers ? "" : ", 0", form >= FROM_REGISTERS_TRANSPOSING);
  text_add(out, ";}\" : ");
  for (int i = 0; i < count; i++) text_add(out, "%s\"+%c\"(d[%d])", i ? ", " : "", integers ? 'r' : 'f', i);
  text_add(out, " : \"r\"((int)accumulate), \"l\"(b), %s);\n}\n",
           from_registers ? "\"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3])" : "\"l\"(a)");
}
