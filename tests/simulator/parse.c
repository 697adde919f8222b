// Reads PTX text in one pass. A call reads its function's text again, in a scope of its own, and so inlines it.
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "machine.h"

typedef struct {
  const char *text;
  int length;
} token;

typedef struct {
  const char *next;
  int line;
  token token;
} cursor;

typedef struct {
  token name;
  enum { REGISTER, REGISTER_RANGE, ADDRESS, FUNCTION } kind;
  preset_kind preset;
  uint64_t value;     // the first register, or the address
  cursor definition;  // of a function, from its results on
} symbol;

typedef struct {
  token name;
  int pc;
} label;

typedef struct {
  module *module;
  kernel *kernel;
  cursor cursor;
  symbol *symbols;
  label *labels, *branches;  // the branches still without a target
  int symbol_count, label_count, branch_count;
  int shared_bytes, call_depth;
} parser;

static const token RETURN_LABEL = {"return", 6};

const char *module_line(const module *m, int line) {
  static char text[200];
  const char *cursor = m->text;
  while (--line > 0 && strchr(cursor, '\n')) cursor = strchr(cursor, '\n') + 1;
  cursor += strspn(cursor, " \t");
  snprintf(text, sizeof text, "%.*s", (int)strcspn(cursor, "\n"), cursor);
  return text;
}

static _Noreturn void reject(const parser *p, const char *why) {
  fault("%s '%.*s' at PTX line %d: %s", why, p->cursor.token.length, p->cursor.token.text, p->cursor.line,
        module_line(p->module, p->cursor.line));
}

static bool is_word(char c) { return isalnum((unsigned char)c) || (c && strchr("_$%.", c)); }

// Returns the current token and moves to the next.
static token advance(parser *p) {
  const token previous = p->cursor.token;
  if (previous.text && !previous.length) reject(p, "unexpected end");
  const char *c = p->cursor.next;
  for (;;) {
    if (isspace((unsigned char)*c))
      p->cursor.line += *c++ == '\n';
    else if (c[0] == '/' && c[1] == '/')
      c += strcspn(c, "\n");
    else
      break;
  }
  const char *end = c;
  while (is_word(*end) || (end[0] == ':' && end[1] == ':')) end += *end == ':' ? 2 : 1;
  if (*c == '"') end += 1 + strcspn(c + 1, "\"");
  if (*end && (end == c || *c == '"')) end++;
  p->cursor.token = (token){c, (int)(end - c)};
  p->cursor.next = end;
  return previous;
}

static bool same(token a, token b) { return a.length == b.length && !memcmp(a.text, b.text, a.length); }
static bool is(token t, const char *text) { return same(t, (token){text, (int)strlen(text)}); }
static bool sees(const parser *p, const char *text) { return is(p->cursor.token, text); }
static bool accept(parser *p, const char *text) { return sees(p, text) && (advance(p), true); }

static void expect(parser *p, const char *text) {
  if (!accept(p, text)) reject(p, "unexpected");
}

static void skip_past(parser *p, const char *text) {
  while (!accept(p, text)) advance(p);
}

static void skip_line(parser *p) {
  for (const int line = p->cursor.line; p->cursor.line == line && p->cursor.token.length;) advance(p);
}

static void skip_braces(parser *p) {
  expect(p, "{");
  while (!accept(p, "}")) sees(p, "{") ? skip_braces(p) : (void)advance(p);
}

static uint64_t number(parser *p) {
  const bool negative = accept(p, "-");
  if (!isdigit((unsigned char)*p->cursor.token.text)) reject(p, "expected a number, found");
  const token t = advance(p);
  if (t.length > 2 && strchr("fFdD", t.text[1])) return strtoull(t.text + 2, NULL, 16);
  if (memchr(t.text, '.', t.length)) return float_bits(strtof(t.text, NULL) * (negative ? -1 : 1));
  const uint64_t value = strtoull(t.text, NULL, 0);
  return negative ? -value : value;
}

static int preset_register(parser *p, preset_kind kind, uint64_t value) {
  kernel *k = p->kernel;
  for (int i = 0; i < k->preset_count; i++)
    if (k->presets[i].value == value && k->presets[i].kind == kind) return k->presets[i].index;
  *APPEND(k->presets, k->preset_count) = (preset){kind, value, k->register_count};
  return k->register_count++;
}

static void define(parser *p, symbol s) { *APPEND(p->symbols, p->symbol_count) = s; }

static const symbol *find(const parser *p, token name) {
  token stem = name;
  while (stem.length && isdigit((unsigned char)stem.text[stem.length - 1])) stem.length--;
  for (int i = p->symbol_count; i--;) {
    const symbol *s = &p->symbols[i];
    if (s->kind == REGISTER_RANGE ? stem.length < name.length && same(s->name, stem) : same(s->name, name)) return s;
  }
  return NULL;
}

static int special_register(parser *p) {
  static const char *const names[] = {
#define X(name) "%" #name,
      SPECIAL_REGISTERS(X)
#undef X
  };
  token name = p->cursor.token;
  int axis = 0;
  if (name.length > 2 && name.text[name.length - 2] == '.') axis = name.text[name.length - 1] - 'x', name.length -= 2;
  for (int i = 0; i < COUNT(names); i++)
    if (is(name, names[i])) return advance(p), preset_register(p, i, axis);
  reject(p, "unknown name");
}

static int scalar(parser *p) {
  const token t = p->cursor.token;
  if (*t.text == '-' || isdigit((unsigned char)*t.text)) return preset_register(p, PRESET_CONSTANT, number(p));
  if (accept(p, "WARP_SZ")) return preset_register(p, PRESET_CONSTANT, 32);
  if (accept(p, "_")) return 0;
  const symbol *s = find(p, t);
  if (!s) return special_register(p);
  advance(p);
  // Dynamic shared memory has an alignment in place of an address.
  const bool is_dynamic = s->kind == ADDRESS && s->preset == PRESET_DYNAMIC_SHARED;
  if (is_dynamic) p->kernel->dynamic_shared_alignment = (int)s->value;
  if (s->kind == ADDRESS)
    return preset_register(p, s->preset, (is_dynamic ? 0 : s->value) + (accept(p, "+") ? number(p) : 0));
  return (int)s->value + (s->kind == REGISTER_RANGE ? atoi(t.text + s->name.length) : 0);
}

// The coordinates of [map, {x, y}] become the next operand.
static void parse_operand(parser *p, instruction *in) {
  if (in->operand_count == MAX_OPERANDS) reject(p, "too many operands at");
  operand *o = &in->operands[in->operand_count];
  const bool address = accept(p, "["), vector = accept(p, "{");
  o->negated = accept(p, "!");
  do {
    const int index = scalar(p);
    *APPEND(o->registers, o->count) = index;
  } while (accept(p, vector ? "," : "|"));
  in->first[in->operand_count++] = o->registers[0];
  if (vector) expect(p, "}");
  if (!address) return;
  while (accept(p, "+") || sees(p, "-")) o->offset += (int64_t)number(p);
  if (accept(p, ",")) parse_operand(p, in);
  expect(p, "]");
}

typedef struct {
  token name;
  int size, element_size, alignment;
} variable;

static variable parse_variable(parser *p) {
  variable v = {.size = 1};
  while (*p->cursor.token.text == '.') {
    char word[32];
    const token t = advance(p);
    snprintf(word, sizeof word, "%.*s", t.length - 1, t.text + 1);
    ptx_type type;
    if (parse_type(word, &type)) v.element_size = type_bytes(type);
    if (is(t, ".v2") || is(t, ".v4")) v.size = word[1] - '0';
    if (!is(t, ".align")) continue;
    const int alignment = (int)number(p);
    if (!v.element_size) v.alignment = alignment;  // after the type, it describes what a pointer points to
  }
  v.size *= v.element_size;
  if (!v.alignment) v.alignment = v.size;
  v.name = advance(p);
  for (; accept(p, "["); expect(p, "]")) v.size *= sees(p, "]") ? 0 : (int)number(p);
  return v;
}

static int place(int *used, variable v) {
  const int offset = round_up(*used, v.alignment);
  *used = offset + v.size;
  return offset;
}

static void define_address(parser *p, variable v, preset_kind kind, uint64_t address) {
  define(p, (symbol){.name = v.name, .kind = ADDRESS, .preset = kind, .value = address});
}

static void declare_shared(parser *p) {
  const variable v = parse_variable(p);
  if (v.size)
    define_address(p, v, PRESET_SHARED, place(p->kernel ? &p->kernel->static_shared_bytes : &p->shared_bytes, v));
  else
    define_address(p, v, PRESET_DYNAMIC_SHARED, v.alignment);
  expect(p, ";");
}

static void declare_global(parser *p) {
  const variable v = parse_variable(p);
  const uint64_t address = memory_allocate(v.size, false);
  *APPEND(p->module->variables, p->module->variable_count) = address;
  define_address(p, v, PRESET_CONSTANT, address);
  memset(global_bytes(NULL, address, v.size, WRITE), 0, v.size);
  for (uint64_t position = address; !accept(p, ";");) {
    if (accept(p, "=") || accept(p, "{") || accept(p, "}") || accept(p, ",")) continue;
    const uint64_t value = number(p);
    memcpy(global_bytes(NULL, position, v.element_size, WRITE), &value, v.element_size);
    position += v.element_size;
  }
}

static void declare_registers(parser *p) {
  while (*p->cursor.token.text == '.') advance(p);
  do {
    symbol s = {.name = advance(p), .kind = REGISTER, .value = p->kernel->register_count++};
    if (accept(p, "<")) {
      s.kind = REGISTER_RANGE;
      p->kernel->register_count += (int)number(p);
      expect(p, ">");
    }
    define(p, s);
  } while (accept(p, ","));
  expect(p, ";");
}

static void add_label(parser *p, token name) {
  *APPEND(p->labels, p->label_count) = (label){name, p->kernel->code_count};
}

static void add_branch(parser *p, instruction *in, token to) {
  *APPEND(p->branches, p->branch_count) = (label){to, (int)(in - p->kernel->code)};
  decode(p->module, in, "bra");
}

static void parse_scope(parser *p, bool is_function);

// Reads "(a, b)" in the caller and gives each name's address to the matching parameter of the callee.
static void bind_parameters(parser *p, cursor *caller, cursor *callee) {
  for (p->cursor = *callee, expect(p, "("); !accept(p, ")"); accept(p, ",")) {
    const variable formal = parse_variable(p);
    *callee = p->cursor, p->cursor = *caller;
    while (accept(p, "(") || accept(p, ",")) {
    }
    const symbol *actual = find(p, advance(p));
    if (!actual || actual->kind != ADDRESS) reject(p, "expected a parameter before");
    define_address(p, formal, PRESET_CONSTANT, actual->value);
    *caller = p->cursor, p->cursor = *callee;
  }
  *callee = p->cursor;
}

static void inline_call(parser *p) {
  cursor results = p->cursor;
  if (sees(p, "(")) skip_past(p, ")"), expect(p, ",");
  const symbol *function = find(p, p->cursor.token);
  if (!function || function->kind != FUNCTION) reject(p, "cannot call");
  if (++p->call_depth > 32) reject(p, "recursion in");
  advance(p);
  cursor arguments = p->cursor, callee = function->definition;
  skip_past(p, ";");
  const cursor after = p->cursor;
  if (is(callee.token, "(")) bind_parameters(p, &results, &callee);
  p->cursor = callee, advance(p), callee = p->cursor;
  if (is(callee.token, "(")) bind_parameters(p, &arguments, &callee);
  while (!sees(p, "{")) advance(p);
  parse_scope(p, true);
  p->cursor = after;
  p->call_depth--;
}

static void parse_instruction(parser *p) {
  const int line = p->cursor.line;
  const bool guarded = accept(p, "@"), negated = accept(p, "!");
  const int guard = guarded ? scalar(p) : 0;
  const token word = advance(p);
  if (accept(p, ":")) return add_label(p, word);
  if (!guard && (is(word, "call") || is(word, "call.uni"))) return inline_call(p);

  instruction *in = APPEND(p->kernel->code, p->kernel->code_count);
  *in = (instruction){.guard = guard, .guard_negated = negated, .line = line};
  if (is(word, "bra") || is(word, "bra.uni")) {
    add_branch(p, in, advance(p));
  } else if (is(word, "ret") || is(word, "ret.uni")) {
    add_branch(p, in, RETURN_LABEL);
  } else {
    for (; !sees(p, ";"); accept(p, ",")) parse_operand(p, in);
    char mnemonic[256];
    snprintf(mnemonic, sizeof mnemonic, "%.*s", word.length, word.text);
    decode(p->module, in, mnemonic);
  }
  expect(p, ";");
}

static void parse_scope(parser *p, bool is_function) {
  const int symbols = p->symbol_count, labels = p->label_count, branches = p->branch_count;
  for (expect(p, "{"); !accept(p, "}");) {
    if (sees(p, "{")) {
      parse_scope(p, false);
    } else if (p->cursor.token.length >= 4 && !strncmp(p->cursor.token.text, ".reg", 4)) {
      declare_registers(p);
    } else if (accept(p, ".shared")) {
      declare_shared(p);
    } else if (accept(p, ".local") || accept(p, ".param")) {
      const variable v = parse_variable(p);
      define_address(p, v, PRESET_CONSTANT, LOCAL_WINDOW + place(&p->kernel->local_bytes, v));
    } else if (sees(p, ".loc")) {
      skip_line(p);
    } else if (sees(p, ".pragma")) {
      skip_past(p, ";");
    } else if (!accept(p, ";")) {
      parse_instruction(p);
    }
  }
  if (is_function) add_label(p, RETURN_LABEL);
  for (int b = p->branch_count; b-- > branches;)
    for (int l = labels; l < p->label_count; l++)
      if (same(p->branches[b].name, p->labels[l].name)) {
        p->kernel->code[p->branches[b].pc].target = p->labels[l].pc;
        p->branches[b] = p->branches[--p->branch_count];
        break;
      }
  if (is_function && p->branch_count > branches) reject(p, "a branch has no label before");
  p->symbol_count = symbols, p->label_count = labels;
}

static int parse_extents(parser *p, int extents[3]) {
  for (int i = 0; i < 3; i++) extents[i] = !i || accept(p, ",") ? (int)number(p) : 1;
  return extents[0] * extents[1] * extents[2];
}

static void parse_entry(parser *p) {
  const int symbols = p->symbol_count;
  const token name = advance(p);
  kernel *k = p->kernel = allocate(sizeof *k);
  *k = (kernel){.next = p->module->kernels,
                .module = p->module,
                .name = strndup(name.text, name.length),
                .register_count = 1,  // the sink, `_`
                .static_shared_bytes = p->shared_bytes,
                .dynamic_shared_alignment = 16,
                .max_threads = 1024};
  p->module->kernels = k;
  for (expect(p, "("); !accept(p, ")"); accept(p, ",")) {
    const variable v = parse_variable(p);
    const int offset = place(&k->parameter_bytes, v);
    *APPEND(k->parameters, k->parameter_count) = (parameter){offset, v.size};
    define_address(p, v, PRESET_CONSTANT, PARAMETER_WINDOW + offset);
  }
  while (!sees(p, "{")) {
    const token directive = advance(p);
    if (is(directive, ".maxntid") || is(directive, ".reqntid")) k->max_threads = parse_extents(p, (int[3]){0});
    if (is(directive, ".reqnctapercluster")) parse_extents(p, k->required_cluster);
    if (is(directive, ".minnctapersm")) k->min_blocks = (int)number(p);
    if (is(directive, ".maxnreg")) k->max_registers = (int)number(p);
  }
  parse_scope(p, true);
  instruction *end = APPEND(k->code, k->code_count);
  end->line = p->cursor.line;
  decode(p->module, end, "exit");

  if (k->static_shared_bytes > 48 << 10)
    fault("%s has %d bytes of static shared memory", k->name, k->static_shared_bytes);
  if (k->parameter_bytes > 4096)
    fault("%s has %d bytes of parameters; drivers before 530 take 4096", k->name, k->parameter_bytes);
  k->dynamic_shared_limit = (48 << 10) - k->static_shared_bytes;
  p->symbol_count = symbols, p->kernel = NULL;
}

// Notes where each function is defined, since a call may come first.
static void find_functions(parser *p) {
  while (p->cursor.token.length) {
    if (!is(advance(p), ".func")) continue;
    symbol s = {.kind = FUNCTION, .definition = p->cursor};
    if (sees(p, "(")) skip_past(p, ")");
    s.name = advance(p);
    while (!sees(p, "{") && !sees(p, ";")) advance(p);
    if (sees(p, "{")) define(p, s);
  }
}

void module_parse(module *m, const char *text) {
  static parser p;  // keeps its arrays, so that a fault leaks nothing
  m->text = strdup(text);
  p = (parser){m, .cursor = {m->text, 1, {0}}, .symbols = p.symbols, .labels = p.labels, .branches = p.branches};
  advance(&p);
  const cursor start = p.cursor;
  if (strstr(text, ".func")) find_functions(&p);
  for (p.cursor = start; p.cursor.token.length;) {
    if (accept(&p, ".target")) {
      char *suffix;
      m->sm = (int)strtol(p.cursor.token.text + strlen("sm_"), &suffix, 10);
      m->specific = *suffix == 'a';
      skip_line(&p);
    } else if (sees(&p, ".version") || sees(&p, ".address_size") || sees(&p, ".file")) {
      skip_line(&p);
    } else if (accept(&p, ".entry")) {
      parse_entry(&p);
    } else if (accept(&p, ".func") || accept(&p, ".section")) {
      while (!sees(&p, "{") && !sees(&p, ";")) advance(&p);
      if (!accept(&p, ";")) skip_braces(&p);
    } else if (accept(&p, ".shared")) {
      declare_shared(&p);
    } else if (accept(&p, ".global") || accept(&p, ".const")) {
      declare_global(&p);
    } else if (!accept(&p, ".visible") && !accept(&p, ".extern") && !accept(&p, ".weak")) {
      reject(&p, "unexpected");
    }
  }
}

void module_free(module *m) {
  for (kernel *k = m->kernels, *next; k; k = next) {
    for (int i = 0; i < k->code_count; i++)
      for (int j = 0; j < MAX_OPERANDS; j++) free(k->code[i].operands[j].registers);
    next = k->next;
    free(k->name), free(k->code), free(k->presets), free(k->parameters), free(k);
  }
  for (int i = 0; i < m->variable_count; i++) memory_free(m->variables[i]);
  free(m->variables), free(m->text), free(m);
}
