// Launches, and CUDA graphs that are chains of them.
#pragma once

#include "cuda/runtime/runtime.h"

typedef struct launch {
  cu_function function;
  cu_geometry geometry;
  void *parameters;
  size_t parameter_bytes;
} launch;
typedef VEC(launch) launch_list;

// With parameters of its own.
launch copy_launch(arena *arena, const launch *original);
// If it `follows` another of Stoker's launches, it may start while that one still runs.
void launch_loosely(const cuda_queue *on, const launch *subject, bool follows);

typedef struct executable {
  cu_graph graph;
  cu_graph_exec instance;  // NULL until it is built
  cu_graph_node *nodes;    // by launch. Where its owner leaves this NULL, it cannot be updated.
} executable;

// A chain of the launches, `repeats` times over, in place of what `built` was.
void build_graph(const cuda_device *on, const launch_list *launches, int repeats, executable *built);
// From the graph's next launch on.
void update_graph(const executable *built, int index, const launch *changed);
void destroy_graph(executable *built);

// To build a graph takes longer than many a run, so a thread of its own can do that.
typedef struct graph_builder graph_builder;
// NULL if there is no thread to be had. The graph is of the launches as they are now, and lasts as long as the arena.
graph_builder *start_building_graph(arena *arena, const cuda_device *on, const launch_list *launches);
// NULL while it is being built, and for good if that failed.
const executable *finished_graph(graph_builder *builder);

// ---- loops.c ----

// Adds a launch to the queue's open loop.
void add_to_loop(cuda_queue *on, const launch *next);
// Launches what was added so far, if a loop is open.
void flush_loop(cuda_queue *on);

// ---- rearrange.c ----

// A launch that makes the copy. Its parameters are the queue's, and last until the next call.
launch rearranging_launch(cuda_queue *on, const rearrangement *copy);
