// One build: from a network and a configuration to a model and Stoker's options.
#pragma once

#include "engine.h"
#include "lower.h"

// BuilderFlag's numbers.
enum {
  FLAG_FP16 = 0,
  FLAG_INT8 = 1,
  FLAG_REFIT = 4,
  FLAG_TF32 = 6,
  FLAG_OBEY_PRECISION = 9,
  FLAG_PREFER_PRECISION = 10,
  FLAG_FP8 = 15,
  FLAG_BF16 = 17,
  FLAG_STRIP_PLAN = 19,
  FLAG_REFIT_IDENTICAL = 20,
  FLAG_WEIGHT_STREAMING = 21,
  FLAG_REFIT_INDIVIDUAL = 23,
  FLAG_STRICT_TYPES = 28
};

typedef struct trt_build {
  arena *arena;
  trt_network *network;
  stoker_trt_config config;  // whose ranges have all three bounds
  trt_engine *engine;
  translation *lowered;  // NULL where the parsed model will do as it is
  VEC(trt_port) ports;
  stoker_model *model;
} trt_build;

static inline bool trt_has_flag(const trt_build *build, int flag) { return build->config.flags >> flag & 1; }
// NULL if the profile says nothing of it.
const stoker_trt_range *trt_find_range(const trt_build *build, const trt_tensor *input, int profile, bool of_values);
// The type that an input or output has in the engine.
stoker_type trt_port_type(const trt_port *port);

// What the engine must remember besides Stoker's options, as JSON. engine.c reads it.
const char *trt_write_notes(const trt_build *build);
// Has the options take their samples, or a cache, from the calibrator.
void trt_use_calibrator(const trt_build *build, stoker_options *options);
// Gives the calibrator the cache that it lacked, and returns it.
span trt_write_calibration(const trt_build *build, const stoker_engine *built);
