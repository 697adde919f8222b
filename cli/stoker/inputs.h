// From the -i flags to an engine's inputs.
#pragma once

#include "common/array.h"
#include "common/files.h"
#include "stoker.h"
#include "stoker/npz.h"

extern const flag_group input_flags;

// What is bound to one input: nothing, a tensor, or the items of a sequence.
typedef struct feed {
  array *items;
  size_t count;
} feed;

typedef struct port_list {
  stoker_port *ports;
  size_t count;
} port_list;

// The array for one of the inputs, or NULL: by its name, or by its position if the arrays were saved with none.
const npz_member *member_for(npz_archive archive, port_list inputs, size_t position);
// From a picture or a .npy file.
array decode_input(file_contents file, const stoker_port *port);
// Along the first axis.
array concatenate(feed parts, const stoker_port *port);

// Reads the files, so that a wrong path or flag shows before a long build.
void read_input_files(void);
// A feed for each input of the engine, empty where no file is meant for it.
feed *decode_input_files(const stoker_engine *engine);
// Binds the files, and the arrays in archives, that are named for initializers.
void bind_overrides(const stoker_engine *engine, stoker_context *context);
// Binds the files, and made-up values for the inputs that have none. Returns each input's name, type and shape.
json *bind_or_make_up_inputs(stoker_engine *engine, stoker_context *context, const stoker_options *options);
