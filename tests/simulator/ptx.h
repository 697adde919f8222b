// A PTX module, decoded for the interpreter.
//
// Every operand is a register: immediates, addresses of variables and special registers get one of their own, filled
// before a block starts. Calls are inlined. A register is 64 bits a lane, and what lies above its type is undefined.
#pragma once

#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

typedef enum { UNTYPED, UNSIGNED, SIGNED, HALF, BFLOAT, TF32, FLOAT, DOUBLE, E4M3, E5M2 } number_kind;
typedef struct {
  number_kind kind;
  int bits;     // of one element; 1 for a predicate
  bool packed;  // two elements in a register
} ptx_type;

typedef enum { NEAREST, TO_ZERO, DOWN, UP, NEAREST_AWAY } rounding;
typedef enum { GENERIC, GLOBAL, SHARED, SHARED_CLUSTER } state_space;  // local, const and param addresses are generic

// Generic addresses that are not global carry their space in the top bits.
#define SHARED_WINDOW (1ull << 60)
#define LOCAL_WINDOW (2ull << 60)
#define PARAMETER_WINDOW (3ull << 60)
#define WINDOW_MASK (15ull << 60)
enum {
  SHARED_START = 1024,
  RANK_SHIFT = 24
};  // as on hardware: a shared address holds its block's rank in the cluster

typedef struct {
  int *registers;  // several for {a, b} and a|b
  int count;
  int64_t offset;  // of [a+offset]
  bool negated;
} operand;

typedef enum { NEXT, JUMP, EXIT, STALL, POLL } flow;  // STALL tries again later; POLL goes on, after the others
typedef struct warp warp;
typedef struct instruction instruction;
typedef flow handler(warp *w, const instruction *in);

enum { MAX_OPERANDS = 10 };
struct instruction {
  handler *run;
  int guard;  // a predicate register, or 0
  bool guard_negated;
  int first[MAX_OPERANDS];  // each operand's first register
  int operand_count;
  ptx_type type, source;
  state_space space;
  rounding rounding;
  int variant, detail;  // the handler's own
  bool flush, saturate, relu, finite, polls, forwards;
  int target;  // of a branch
  int line;
  operand operands[MAX_OPERANDS];
};

// clang-format off
#define SPECIAL_REGISTERS(X) \
  X(tid) X(ntid) X(ctaid) X(nctaid) X(clusterid) X(nclusterid) X(cluster_ctaid) X(cluster_nctaid) \
  X(cluster_ctarank) X(cluster_nctarank) X(laneid) X(warpid) X(smid) X(lanemask_eq) X(lanemask_lt) \
  X(lanemask_le) X(lanemask_gt) X(lanemask_ge) X(dynamic_smem_size) X(clock) X(clock64) X(globaltimer)
// clang-format on
typedef enum {
#define X(name) PRESET_##name,
  SPECIAL_REGISTERS(X)
#undef X
      PRESET_CONSTANT,
  PRESET_SHARED,
  PRESET_DYNAMIC_SHARED
} preset_kind;

typedef struct {
  preset_kind kind;
  uint64_t value;  // the constant, the offset or the axis
  int index;
} preset;

typedef struct {
  int offset, size;
} parameter;

typedef struct module module;
typedef struct kernel {
  struct kernel *next;
  module *module;
  char *name;
  instruction *code;
  preset *presets;
  parameter *parameters;
  int code_count, preset_count, parameter_count, register_count;
  int parameter_bytes, local_bytes, static_shared_bytes, dynamic_shared_alignment;
  int max_threads, min_blocks, max_registers, required_cluster[3];
  int dynamic_shared_limit;
  bool large_clusters;
} kernel;

struct module {
  char *text;
  int sm;
  bool specific;  // sm_90a rather than sm_90
  kernel *kernels;
  uint64_t *variables;
  int variable_count;
};

// parse.c. Fills a zeroed module, which module_free undoes even after a fault.
void module_parse(module *m, const char *text);
void module_free(module *m);
// The text of a line, for messages; valid until the next call.
const char *module_line(const module *m, int line);

// decode.c. An opcode's dotted words; one that no decoder takes makes the instruction unknown.
typedef struct {
  const module *module;
  instruction *in;
  char *words[16];
  int count;
} decoder;

typedef struct {
  const char *name;
  handler *(*decode)(decoder *d, int variant);  // returns NULL for a form it does not know
  int variant;
  int sm;  // the first architecture that has it
} opcode;
extern const opcode integer_opcodes[], float_opcodes[], access_opcodes[], control_opcodes[], matrix_opcodes[],
    async_opcodes[];

void decode(const module *m, instruction *in, const char *mnemonic);
bool take(decoder *d, const char *word);
// Takes one of the space-separated `choices` and gives its position, or -1.
int take_one(decoder *d, const char *choices);
bool take_type(decoder *d, ptx_type *type);
state_space take_space(decoder *d);
bool parse_type(const char *word, ptx_type *type);

// fault.c. Prints the message, with the place in the running kernel if any, and unwinds to the driver's entry point.
extern jmp_buf fault_exit;
extern char fault_message[4096];
_Noreturn void fault(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *allocate(size_t size);  // zeroed

// Appends a zeroed element to a heap array and gives its address.
#define APPEND(array, count) ((array) = grow(array, count, sizeof *(array)), &(array)[(count)++])
void *grow(void *array, int count, size_t size);

static inline int round_up(int value, int step) { return (value + step - 1) / step * step; }
