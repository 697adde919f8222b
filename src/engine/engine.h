// An engine: a source, and the plans compiled from it.
#pragma once

#include "base/json.h"
#include "engine/model.h"
#include "graph/custom.h"
#include "plan/resident.h"

// Stands for this build of Stoker: see build_id.cmake.
extern const char build_id[];

// An engine's inputs and outputs, whichever plan runs.
typedef struct signature {
  VEC(stoker_port) inputs, outputs;
  pin_level *needed;  // by input: how far every plan must be specialised
} signature;

static inline bool is_plain_tensor(const stoker_port *port) { return port->kind == STOKER_TENSOR && !port->optional; }

// A plan, and the inputs that it is specialised to. Most engines have one, which is specialised to nothing.
// The plan is always the one read back from `steps` and `data`, so built and loaded engines are alike.
typedef struct variant {
  atomic_int references;
  arena *arena;
  section *steps, *data;
  pin *pins;  // by input; a size of -1 is left free
  plan *plan;
  resident *resident;  // NULL until it is needed on the device
  bool fits;           // it is for the engine's device
  uint64_t last_use;   // 0 for one that is never dropped
} variant;
typedef VEC(variant *) variant_list;

typedef struct input_axis {
  int input, axis;
} input_axis;

// Two dimensions of the inputs that have one name.
typedef struct shared_dim {
  input_axis first, other;
} shared_dim;

struct stoker_engine {
  atomic_int references;
  arena *arena;
  source source;
  signature signature;
  table input_names, output_names;  // to ports
  VEC(shared_dim) shared_dims;
  plugin_list plugins;
  name_list foreign_targets;  // of the file's plans from other builds of Stoker

  device *device;
  int threads;
  bool forbid_compiling;
  const char *timing_cache;
  reporter reporter;
  struct {  // if set, changes each imported module before the passes do
    void (*call)(void *user, module *imported);
    void *user;
  } amend;

  os_mutex lock;  // guards what follows, and the arena once the engine is built
  variant_list variants;
  uint64_t uses;
};

// Runs `call` as CATCH does, with the engine's lock held, and passes a failure on.
#define WITH_ENGINE_LOCKED(engine, call) \
  do {                                   \
    stoker_error *failure_;              \
    os_lock(&(engine)->lock);            \
    CATCH(failure_, call);               \
    os_unlock(&(engine)->lock);          \
    if (failure_) fail_with(failure_);   \
  } while (0)

// ---- options.c ----

typedef VEC(target) target_list;

// Refuses what is not valid, as far as can be told without the model.
stoker_options options_or_defaults(const stoker_options *users);
// The name of an option that is set and that engines keep, or NULL.
const char *first_kept_option(const stoker_options *options);
// Copies the kept options that are set.
void keep_options(arena *arena, settings *into, const stoker_options *options);
device *open_device(arena *arena, const stoker_options *options, const reporter *reporter);
target_list parse_targets(arena *arena, const stoker_options *options);
// False if this build knows no such target.
bool parse_target(const char *name, int threads, target *out);
const char *precision_name(stoker_precision precision);

// ---- plugins.c ----

plugin_list load_plugins(arena *arena, const stoker_options *options);
// NULL if there is none for exactly that domain.
plugin *find_plugin(plugin_list among, const char *name, const char *domain);
// Fails, naming all that are missing, unless the engine has the plugins that its source records.
void require_recorded_plugins(arena *scratch, const stoker_engine *engine);
void record_used_plugins(stoker_engine *engine);

// ---- compile.c ----

signature import_signature(arena *arena, const source *of, plugin_list plugins);
// NULL where more must be pinned: see import_request. It marks plugins as used, so it needs the engine's lock.
module *import_source(arena *arena, const stoker_engine *engine, const pin *pins, pin_level *needed);
// Runs the passes, for the plan's target and precision. The same arguments give the same stages.
program *optimise(module *imported, const settings *kept, const plan *of, const reporter *reporter);

typedef struct compile_request {
  const target *target;
  device *device;  // to time kernels on, or NULL
  const pin *pins;
  VEC(const sizes *) points;  // to tune for: each has the sizes of every input
  pin_level *needed;          // see import_request
} compile_request;

// The build pipeline. NULL where more must be pinned.
variant *compile_variant(stoker_engine *engine, const compile_request *request);

// ---- hints.c ----

// Compiles the plan that the shape hints ask for. NULL where none can be made until a run supplies the inputs.
variant *compile_as_hinted(stoker_engine *engine, const target *target, device *timer);

// ---- variants.c ----

// Takes over the variant's reference.
void add_variant(stoker_engine *engine, variant *fresh);
void variant_release(variant *held);
// Of an engine, for arena_defer.
void release_variants(void *engine);
// Marks the variants that suit the device best, and tells whether there are any.
bool choose_fitting_variants(stoker_engine *engine);
// `on` has been entered.
void make_resident(variant *of, queue *on);

// The inputs of a run, as far as they choose its plan.
typedef struct run_inputs {
  const sizes *shapes;  // by input; for a sequence or an optional, only the rank counts: see `pin`
  // The dense elements on the host, valid until the next call for that input.
  span (*contents)(void *user, int input);
  void *user;
} run_inputs;

// Raises each pin to the level that is needed.
void pin_as_found(arena *arena, const stoker_engine *engine, const pin_level *needed, const run_inputs *inputs,
                  pin *pins);
bool variant_serves(const variant *candidate, int input_count, const run_inputs *inputs);
// A new reference to a resident variant that serves, compiled now if need be. `on` has been entered.
variant *acquire_variant(stoker_engine *engine, const run_inputs *inputs, queue *on);

// ---- archive_signature.c and archive_plan.c ----

// Both kinds of section start with the id of the build that wrote them.
bool is_from_this_build(arena *scratch, section *of);
const char *archived_target_name(arena *arena, section *steps);
section *archive_signature(arena *arena, const signature *of);
signature restore_signature(arena *arena, section *from);
// Each returns a variant with one reference. Sections given to the second outlive it.
// The first consumes the weights of `compiled`.
variant *archive_variant(const stoker_engine *engine, const pin *pins, const plan *compiled);
variant *restore_variant(const stoker_engine *engine, section *steps, section *data);

// ---- inspect.c ----

// Adds the members that say what a kernel is and which ONNX nodes went into it.
void describe_kernel(json *to, const segment *part, const kernel *of);
