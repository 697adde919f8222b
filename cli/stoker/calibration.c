#include "stoker/calibration.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/process.h"
#include "common/system.h"
#include "stoker/inputs.h"
#include "stoker/npy.h"
#include "stoker/npz.h"
#include "stoker/picture.h"

static bool any_picture;

bool has_sample_pictures(void) { return any_picture; }

// ---- Files ----

static void add_name(const char *name, void *user) {
  strings *names = user;
  if (*name != '.') APPEND(names->items, names->count, format("%s", name));
}

static int by_text(const void *a, const void *b) { return strcmp(*(const char *const *)a, *(const char *const *)b); }

static strings list_files(const char *source) {
  strings names = {0}, paths = {0};
  if (kind_of_path(source) == PATH_FILE) {
    APPEND(paths.items, paths.count, source);
  } else if (!list_folder(source, add_name, &names)) {
    fail(STOKER_IO_ERROR, "Give --calibrate a folder of samples.", "cannot read '%s': %s", source, strerror(errno));
  }
  if (names.count) qsort(names.items, names.count, sizeof *names.items, by_text);
  for (size_t i = 0; i < names.count; i++) {
    const char *path = format("%s/%s", source, names.items[i]);
    if (kind_of_path(path) == PATH_FILE) APPEND(paths.items, paths.count, path);
  }
  return paths;
}

// ---- Samples ----

typedef struct reader {
  stoker_port *ports;
  size_t port_count;
  stoker_sample *samples;
  size_t count;
  feed pictures;
} reader;

static void find_ports(reader *reader, const stoker_model *model, const stoker_options *options) {
  for (const stoker_port *port; (port = stoker_model_input(model, reader->port_count));) {
    stoker_port copy = *port;
    for (size_t i = 0; i < options->io_type_count; i++) {
      if (!strcmp(options->io_types[i].name, port->name)) copy.type = options->io_types[i].type;
    }
    copy.name = format("%s", port->name);
    APPEND(reader->ports, reader->port_count, copy);
  }
}

static stoker_sample_input sample_input(const stoker_port *port, array values) {
  stoker_tensor *tensor = NEW(stoker_tensor);
  *tensor = array_as_tensor(values);
  return (stoker_sample_input){port->name, tensor, 1};
}

static void add_lone_input(reader *reader, array values) {
  stoker_sample_input *input = NEW(stoker_sample_input);
  *input = sample_input(reader->ports, values);
  APPEND(reader->samples, reader->count, (stoker_sample){input, 1});
}

static void add_archive(reader *reader, file_contents file) {
  size_t count;
  const npz_member *members = read_npz(file, &count);
  stoker_sample_input *inputs = NEW_ARRAY(stoker_sample_input, reader->port_count);
  size_t found = 0;
  for (const stoker_port *port = reader->ports; port < reader->ports + reader->port_count; port++) {
    size_t position = 0;
    bool is_only_match = count == 1 && reader->port_count == 1;
    while (!is_only_match && position < count && strcmp(members[position].name, port->name) != 0) position++;
    if (position < count) {
      inputs[found++] = sample_input(port, decode_input(members[position].contents, port));
    } else if (!port->optional) {
      fail(STOKER_INVALID_ARGUMENT, "Save each sample with numpy.savez(path, **inputs).",
           "'%s' has no array for input '%s'", file.path, escaped(port->name));
    }
  }
  APPEND(reader->samples, reader->count, (stoker_sample){inputs, found});
}

static void add_file(reader *reader, file_contents file) {
  if (is_npz(file)) {
    add_archive(reader, file);
  } else if (!is_picture(file) && !is_npy(file)) {
    warn("'%s' is not a picture, a .npy or an .npz file, so it is no sample", file.path);
  } else if (reader->port_count != 1) {
    fail(STOKER_INVALID_ARGUMENT, "Save each sample with numpy.savez(path, **inputs).",
         "the model has %s, but '%s' can fill only one", counted(reader->port_count, "input"), file.path);
  } else if (is_picture(file)) {
    APPEND(reader->pictures.items, reader->pictures.count, decode_input(file, reader->ports));
  } else {
    add_lone_input(reader, decode_input(file, reader->ports));
  }
}

// A model with a fixed batch takes that many at a time, and the last batch starts again from the first picture.
static void add_pictures(reader *reader) {
  const feed all = reader->pictures;
  bool is_batched = reader->ports->rank > 0 && all.items->shape.dims[0] == 1 && reader->ports->shape[0] > 1;
  size_t size = is_batched ? (size_t)reader->ports->shape[0] : 1;
  for (size_t first = 0; first < all.count; first += size) {
    feed batch = {0};
    for (size_t i = 0; i < size; i++) APPEND(batch.items, batch.count, all.items[(first + i) % all.count]);
    add_lone_input(reader, is_batched ? concatenate(batch, reader->ports) : *batch.items);
  }
}

void read_samples(const char *source, const char *model_path, stoker_options *options) {
  read_picture_flags();
  strings paths = list_files(source);
  stoker_model *model;
  check(stoker_model_open(model_path, &model));
  reader reader = {0};
  find_ports(&reader, model, options);
  for (size_t i = 0; i < paths.count; i++) add_file(&reader, read_file(paths.items[i]));
  any_picture = reader.pictures.count;
  if (any_picture) add_pictures(&reader);
  stoker_model_release(model);
  if (!reader.count) {
    fail(STOKER_INVALID_ARGUMENT, "Put pictures, .npy or .npz files directly in that folder.", "'%s' holds no samples",
         source);
  }
  options->calibration = reader.samples;
  options->calibration_count = reader.count;
}
