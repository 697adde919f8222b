// From an opcode's text to its handler.
#include <stdio.h>

#include "machine.h"

bool parse_type(const char *word, ptx_type *type) {
  static const struct {
    const char *name;
    ptx_type type;
  } types[] = {
      {"b32", {UNTYPED, 32, false}},  {"s32", {SIGNED, 32, false}}, {"u32", {UNSIGNED, 32, false}},
      {"b64", {UNTYPED, 64, false}},  {"s64", {SIGNED, 64, false}}, {"u64", {UNSIGNED, 64, false}},
      {"b16", {UNTYPED, 16, false}},  {"s16", {SIGNED, 16, false}}, {"u16", {UNSIGNED, 16, false}},
      {"b8", {UNTYPED, 8, false}},    {"s8", {SIGNED, 8, false}},   {"u8", {UNSIGNED, 8, false}},
      {"f32", {FLOAT, 32, false}},    {"f64", {DOUBLE, 64, false}}, {"tf32", {TF32, 32, false}},
      {"f16", {HALF, 16, false}},     {"f16x2", {HALF, 16, true}},  {"bf16", {BFLOAT, 16, false}},
      {"bf16x2", {BFLOAT, 16, true}}, {"e4m3", {E4M3, 8, false}},   {"e4m3x2", {E4M3, 8, true}},
      {"e5m2", {E5M2, 8, false}},     {"e5m2x2", {E5M2, 8, true}},  {"s16x2", {SIGNED, 16, true}},
      {"pred", {UNTYPED, 1, false}},
  };
  for (int i = 0; i < COUNT(types); i++)
    if (!strcmp(word, types[i].name)) return *type = types[i].type, true;
  return false;
}

static bool drop(decoder *d, int i) {
  memmove(d->words + i, d->words + i + 1, (--d->count - i) * sizeof *d->words);
  return true;
}

int take_one(decoder *d, const char *choices) {
  for (int position = 0; *choices; position++) {
    const size_t length = strcspn(choices, " ");
    for (int i = 0; i < d->count; i++)
      if (!strncmp(d->words[i], choices, length) && !d->words[i][length]) return drop(d, i), position;
    choices += length + (choices[length] == ' ');
  }
  return -1;
}

bool take(decoder *d, const char *word) { return take_one(d, word) == 0; }

bool take_type(decoder *d, ptx_type *type) {
  for (int i = 0; i < d->count; i++)
    if (parse_type(d->words[i], type)) return drop(d, i);
  return false;
}

state_space take_space(decoder *d) {
  static const state_space spaces[] = {GENERIC, SHARED_CLUSTER, SHARED,  SHARED, GLOBAL,
                                       GLOBAL,  GENERIC,        GENERIC, GENERIC};
  return spaces[1 + take_one(d, "shared::cluster shared shared::cta global const local param param::entry")];
}

// Blocks take turns and caches are not modelled, so these words change nothing.
static void drop_hints(decoder *d) {
  while (take_one(d, "sync aligned uni weak relaxed acquire release acq_rel cta gpu sys ca cg cs lu cv wb wt nc") >=
         0) {
  }
  for (int i = d->count; i--;)
    if (!strncmp(d->words[i], "L1::", 4) || !strncmp(d->words[i], "L2::", 4)) drop(d, i);
}

void decode(const module *m, instruction *in, const char *mnemonic) {
  const opcode *const families[] = {integer_opcodes, float_opcodes,  access_opcodes,
                                    control_opcodes, matrix_opcodes, async_opcodes};
  for (int f = 0; f < COUNT(families); f++)
    for (const opcode *o = families[f]; o->name; o++) {
      if (*o->name != *mnemonic) continue;
      const size_t length = strlen(o->name);
      if (strncmp(mnemonic, o->name, length) || (mnemonic[length] && mnemonic[length] != '.')) continue;

      char text[256], *rest;
      snprintf(text, sizeof text, "%s", mnemonic + length);
      instruction attempt = *in;
      decoder d = {m, &attempt, {0}, 0};
      for (char *word = strtok_r(text, ".", &rest); word && d.count < COUNT(d.words); word = strtok_r(NULL, ".", &rest))
        d.words[d.count++] = word;
      attempt.variant = o->variant;
      attempt.run = o->decode(&d, o->variant);
      drop_hints(&d);
      if (!attempt.run || d.count) continue;
      if (m->sm < o->sm)
        fault("PTX line %d needs sm_%d, not sm_%d: %s", in->line, o->sm, m->sm, module_line(m, in->line));
      *in = attempt;
      return;
    }
  fault("unknown instruction at PTX line %d: %s", in->line, module_line(m, in->line));
}
