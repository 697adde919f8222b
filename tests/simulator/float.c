// Floating-point instructions and cvt. The approximate functions are exact here.
#include <fenv.h>
#include <math.h>

#include "machine.h"

#define OPERATIONS(X)                     \
  X(ADD, "add", a + b)                    \
  X(SUB, "sub", a - b)                    \
  X(MUL, "mul", a *b)                     \
  X(FMA, "fma", fma(a, b, c))             \
  X(MAD, "mad", fma(a, b, c))             \
  X(DIV, "div", a / b)                    \
  X(MIN, "min", fmin(a, b))               \
  X(MAX, "max", fmax(a, b))               \
  X(NEG, "neg", -a)                       \
  X(ABS, "abs", fabs(a))                  \
  X(COPYSIGN, "copysign", copysign(b, a)) \
  X(RCP, "rcp", 1 / a)                    \
  X(SQRT, "sqrt", sqrt(a))                \
  X(RSQRT, "rsqrt", 1 / sqrt(a))          \
  X(EX2, "ex2", exp2(a))                  \
  X(LG2, "lg2", log2(a))                  \
  X(SIN, "sin", sin(a))                   \
  X(COS, "cos", cos(a))                   \
  X(TANH, "tanh", tanh(a))

#define X(name, mnemonic, value) name,
enum { OPERATIONS(X) };
#undef X

static double evaluate(int operation, double a, double b, double c) {
  switch (operation) {
#define X(name, mnemonic, value) \
  case name: return value;
    OPERATIONS(X)
#undef X
  }
  return NAN;
}

static double flushed(const instruction *in, double value, number_kind kind) {
  return in->flush && kind == FLOAT && fabs(value) < 0x1p-126 ? copysign(0, value) : value;
}

static uint64_t finish(const instruction *in, double value) {
  if (in->relu && value < 0) value = 0;
  if (in->saturate) value = value > 1 ? 1 : value > 0 ? value : 0;
  return narrow(flushed(in, value, in->type.kind), in->type.kind, in->rounding, in->finite);
}

static void set_host_rounding(rounding mode) {
  fesetround((const int[]){FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD, FE_TONEAREST}[mode]);
}

static flow general(warp *w, const instruction *in) {
  const ptx_type t = in->type;
  if (in->rounding) set_host_rounding(in->rounding);
  EACH_LANE(l, w->active) {
    uint64_t result = 0;
    for (int shift = 0; shift <= t.packed * t.bits; shift += t.bits) {
      double x[3] = {0};
      for (int i = 1; i < in->operand_count; i++) x[i - 1] = flushed(in, widen(OPERAND(i)[l] >> shift, t.kind), t.kind);
      const bool propagates_nan = in->detail && (isnan(x[0]) || isnan(x[1]));
      result |= finish(in, propagates_nan ? NAN : evaluate(in->variant, x[0], x[1], x[2])) << shift;
    }
    OPERAND(0)[l] = result;
  }
  if (in->rounding) set_host_rounding(NEAREST);
  return NEXT;
}

static flow common_single(warp *w, const instruction *in) {
  switch (in->variant) {
    case ADD: COMPUTE(float_bits(as_float(a) + as_float(b))); break;
    case SUB: COMPUTE(float_bits(as_float(a) - as_float(b))); break;
    case MUL: COMPUTE(float_bits(as_float(a) * as_float(b))); break;
    default: COMPUTE(float_bits(fmaf(as_float(a), as_float(b), as_float(c))));
  }
  return NEXT;
}

static void take_modifiers(decoder *d) {
  instruction *in = d->in;
  const int mode = take_one(d, "rn rz rm rp rna");
  if (mode >= 0) in->rounding = mode;
  in->flush = take(d, "ftz"), in->saturate = take(d, "sat");
  in->relu = take(d, "relu"), in->finite = take(d, "satfinite");
}

static handler *decode_operation(decoder *d, int variant) {
  instruction *in = d->in;
  if (!take_type(d, &in->type) || !is_float(in->type) || in->operand_count > 4) return NULL;
  take_modifiers(d);
  take_one(d, "approx full");
  in->detail = take(d, "NaN");
  return in->type.kind == FLOAT && variant <= MAD && !in->rounding && !in->saturate ? common_single : general;
}

static flow convert_integer(warp *w, const instruction *in) {
  const ptx_type to = in->type, from = in->source;
  COMPUTE(extend(extend(a, from), to));
  return NEXT;
}

static uint64_t clamp_to_integer(long double value, ptx_type t) {
  const uint64_t largest = low_bits(t.bits - (t.kind == SIGNED));
  const int64_t least = t.kind == SIGNED ? (int64_t)~largest : 0;
  if (isnan(value)) return t.bits == 64 ? 1ull << 63 : 0;
  return value >= largest ? largest
         : value <= least ? (uint64_t)least
         : value < 0      ? (uint64_t)(int64_t)value
                          : (uint64_t)value;
}

static uint64_t convert_element(const instruction *in, uint64_t bits) {
  const ptx_type from = in->source;
  if (!is_float(from)) {
    const long double exact = from.kind == SIGNED ? (long double)(int64_t)extend(bits, from) : extend(bits, from);
    return is_float(in->type) ? finish(in, (double)exact) : clamp_to_integer(exact, in->type);
  }
  double value = flushed(in, widen(bits, from.kind), from.kind);
  if (in->detail >= 0) value = (double (*const[])(double)){nearbyint, trunc, floor, ceil}[in->detail](value);
  return is_float(in->type) ? finish(in, value) : clamp_to_integer(value, in->type);
}

static flow convert(warp *w, const instruction *in) {
  EACH_LANE(l, w->active) {
    const uint64_t a = OPERAND(1)[l];
    if (!in->type.packed) {
      OPERAND(0)[l] = convert_element(in, a);
      continue;
    }
    const uint64_t high = in->source.packed ? a >> in->source.bits : a, low = in->source.packed ? a : OPERAND(2)[l];
    OPERAND(0)[l] = convert_element(in, high) << in->type.bits | convert_element(in, low);
  }
  return NEXT;
}

// Two saturated bytes, below the low half of a third operand.
static flow pack_bytes(warp *w, const instruction *in) {
  const int32_t low = in->variant ? INT8_MIN : 0, high = low + UINT8_MAX;
  EACH_LANE(l, w->active) {
    uint32_t packed = (uint32_t)OPERAND(3)[l];
    for (int i = 1; i <= 2; i++) {
      const int32_t x = (int32_t)OPERAND(i)[l];
      packed = packed << 8 | (uint8_t)(x < low ? low : x > high ? high : x);
    }
    OPERAND(0)[l] = packed;
  }
  return NEXT;
}

static handler *decode_convert(decoder *d, int variant) {
  (void)variant;
  instruction *in = d->in;
  if (take(d, "pack")) {
    in->variant = take_one(d, "u8 s8");
    return in->variant >= 0 && take(d, "sat") && take(d, "s32") && take(d, "b32") ? pack_bytes : NULL;
  }
  if (!take_type(d, &in->type) || !take_type(d, &in->source)) return NULL;
  take_modifiers(d);
  in->detail = take_one(d, "rni rzi rmi rpi");
  if (d->module->sm < 80 && (in->type.packed || in->type.kind == BFLOAT || in->type.kind == TF32 || in->relu))
    return NULL;
  return is_float(in->type) || is_float(in->source) || in->saturate ? convert : convert_integer;
}

static flow classify(warp *w, const instruction *in) {
  EACH_LANE(l, w->active) {
    const double x = widen(OPERAND(1)[l], in->type.kind);
    OPERAND(0)[l] = (const bool[]){isfinite(x), isinf(x), !isnan(x), isnan(x)}[in->variant];
  }
  return NEXT;
}

static handler *decode_classify(decoder *d, int variant) {
  (void)variant;
  d->in->variant = take_one(d, "finite infinite number notanumber");
  return take_type(d, &d->in->type) ? classify : NULL;
}

#define X(name, mnemonic, value) {mnemonic, decode_operation, name, 0},
const opcode float_opcodes[] = {{"cvt", decode_convert, 0, 0}, {"testp", decode_classify, 0, 0}, OPERATIONS(X){0}};
