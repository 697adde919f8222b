// `stoker-trtexec` takes the flags of TensorRT's trtexec, and prints the lines and files that scripts expect of it.
#pragma once

#include "common/array.h"
#include "common/flags.h"
#include "stoker.h"

// build.c
extern const flag_group model_flags, building_flags;
// Builds or loads the engine, and saves it if asked.
stoker_engine *obtain_engine(void);

// shapes.c
extern const flag_group shape_flags;
void check_profiles(void);
// The shape that the flags give an input for the runs; of rank -1 if they give none.
shape requested_shape(const char *input);
// Spans all profiles; of rank -1 if the flags give the input no shape.
stoker_shape_hint shape_hint(const char *input);
void check_shape_names(const stoker_engine *engine);

// plugins.c
extern const flag_group plugin_flags;
// Puts the libraries of Stoker's kind in the options. Gives the path of one of TensorRT's kind, or NULL.
const char *load_plugin_libraries(stoker_options *options);
stoker_engine *build_with_tensorrt_plugins(const char *path, const stoker_options *options, int level);
stoker_engine *load_with_tensorrt_plugins(const char *path, const stoker_options *options);
void release_engine(stoker_engine *engine);

// infer.c
extern const flag_group inference_flags, reporting_flags;
// Checks the flags, reads the input files and tries the output paths, all before a long build.
void prepare_inference(void);
void report_layers(stoker_engine *engine);
void report_engine(stoker_engine *engine);
void run_inference(stoker_engine *engine);

// timing.c
extern const flag_group timing_flags;
void read_timing_flags(void);
// Prints the performance summary. `records`, unless NULL, receives an entry for each run.
void time_runs(const stoker_engine *engine, stoker_context *context, json **records);

// foreign.c: flags for what Stoker does not have.
extern const flag_group ignored_flags, refused_flags;
void judge_foreign_flags(void);

// lists.c: values of the form name:value,name:value, where a name may be quoted and may hold one `*`.
typedef struct named_list {
  const flag *flag;
  named_text *items;
  size_t count;
} named_list;

named_list parse_named_list(const flag *flag);
// The value for exactly this name, or else for the first pattern that matches it, or else NULL.
const char *look_up(named_list list, const char *name);
// Fails if an item matches none of the inputs.
void check_names(named_list list, strings inputs);
strings input_names(const stoker_engine *engine);
