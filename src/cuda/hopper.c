#include "cuda/hopper.h"

bool suits_tma(const view *of, stoker_type type) {
  for (int axis = 0; axis < of->shape.rank; axis++)
    if ((of->strides[axis]->high <= 0 || of->strides[axis]->low < 0) && !dim_is(of->shape.dims[axis], 1)) return false;
  return of->buffer && of->type == type && view_is_aligned(of, of->shape.rank - 1, 16);
}

// The instruction names every register, so it is spelled out for each width.
void define_wgmma(writer *w, const char *name, stoker_type type, int columns, bool from_registers) {
  const int count = columns / 2;
  const char *types = type == STOKER_FLOAT32   ? "k8.f32.tf32.tf32"
                      : type == STOKER_FLOAT16 ? "k16.f32.f16.f16"
                                               : "k16.f32.bf16.bf16";
  text *out = &w->text;
  text_add(out, "INLINE void %s(float (&d)[%d], %s, u64 b, bool accumulate) {\n", name, count,
           from_registers ? "const u32 (&a)[4]" : "u64 a");
  text_add(out, "  asm volatile(\"{.reg .pred p; setp.ne.b32 p, %%%d, 0; wgmma.mma_async.sync.aligned.m64n%d%s {",
           count, columns, types);
  for (int i = 0; i < count; i++) text_add(out, "%s%%%d", i ? ", " : "", i);
  if (from_registers)
    text_add(out, "}, {%%%d, %%%d, %%%d, %%%d}, %%%d, p, 1, 1, 1", count + 2, count + 3, count + 4, count + 5,
             count + 1);
  else
    text_add(out, "}, %%%d, %%%d, p, 1, 1%s", count + 2, count + 1, type == STOKER_FLOAT32 ? "" : ", 0, 0");
  text_add(out, ";}\" : ");
  for (int i = 0; i < count; i++) text_add(out, "%s\"+f\"(d[%d])", i ? ", " : "", i);
  text_add(out, " : \"r\"((int)accumulate), \"l\"(b), %s);\n}\n",
           from_registers ? "\"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3])" : "\"l\"(a)");
}
