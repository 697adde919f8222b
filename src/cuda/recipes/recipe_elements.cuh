// Elements whose type is known only at run time. A double holds any of them exactly.
#pragma once

#include "prelude.cuh"
#include "recipe_job.cuh"

typedef recipe_job Params;

INLINE double load(const job_operand &from, i64 index) {
  const char *data = from.data;
  const int type = from.type;
  if (type == AS_FLOAT32) return ((const float *)data)[index];
  if (type == AS_FLOAT16) return widen(((const F16 *)data)[index]);
  if (type == AS_BFLOAT16) return widen(((const BF16 *)data)[index]);
  if (type == AS_INT8) return ((const i8 *)data)[index];
  if (type == AS_UINT8) return ((const u8 *)data)[index];
  return ((const i32 *)data)[index];
}

// Integers wrap.
INLINE void store(const job_operand &to, i64 index, double x) {
  if (to.type == AS_FLOAT32)
    ((float *)to.data)[index] = x;
  else if (to.type == AS_FLOAT16)
    ((F16 *)to.data)[index] = narrow<F16>(x);
  else if (to.type == AS_BFLOAT16)
    ((BF16 *)to.data)[index] = narrow<BF16>(x);
  else if (to.type == AS_INT32)
    ((i32 *)to.data)[index] = (i64)x;
  else
    to.data[index] = (i64)x;
}

template <class Bits> INLINE void move_as(const Params &p, i64 to, i64 from) {
  ((Bits *)p.to.data)[to] = ((const Bits *)p.from[0].data)[from];
}

// Tells whether the element only had to be moved.
INLINE bool move_bits(const Params &p, i64 to, i64 from) {
  if (p.to.type == AS_1_BYTE) move_as<u8>(p, to, from);
  if (p.to.type == AS_2_BYTES) move_as<u16>(p, to, from);
  if (p.to.type == AS_4_BYTES) move_as<u32>(p, to, from);
  if (p.to.type == AS_8_BYTES) move_as<u64>(p, to, from);
  return p.to.type <= AS_8_BYTES;
}
