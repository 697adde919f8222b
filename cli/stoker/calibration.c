#include "stoker/calibration.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/process.h"
#include "common/system.h"
#include "stoker/inputs.h"
#include "stoker/npy.h"
#include "stoker/picture.h"

// A run takes about this much of a stack, where the model leaves the batch open.
enum { BYTES_PER_RUN = 4 << 20 };

static const char SAVE_EACH[] = "Save each sample with numpy.savez(path, **inputs).";

// ---- Files ----

typedef struct listing {
  strings pictures, arrays, others;
} listing;

static void add_name(const char *name, void *user) {
  strings *names = user;
  if (*name != '.') APPEND(names->items, names->count, format("%s", name));
}

static int by_text(const void *a, const void *b) { return strcmp(*(const char *const *)a, *(const char *const *)b); }

static strings *list_for(listing *found, const char *path) {
  if (kind_of_path(path) != PATH_FILE) return &found->others;
  pool scratch = {0}, *outer = use_pool(&scratch);
  const file_contents start = read_signature(path);
  strings *list = is_picture(start)                ? &found->pictures
                  : is_npy(start) || is_npz(start) ? &found->arrays
                                                   : &found->others;
  use_pool(outer);
  empty_pool(&scratch);
  return list;
}

// `ancestors` ends a walk through a link that leads back up.
static void walk(listing *found, const char *path, strings ancestors) {
  if (kind_of_path(path) != PATH_FOLDER) {
    strings *list = list_for(found, path);
    APPEND(list->items, list->count, path);
    if (list != &found->others) protect_file(path);
    return;
  }
  for (size_t i = 0; i < ancestors.count; i++) {
    if (is_same_file(path, ancestors.items[i])) return;
  }
  strings names = {0};
  if (!list_folder(path, add_name, &names))
    fail(STOKER_IO_ERROR, "Check that you may read the folder.", "cannot read '%s': %s", path, strerror(errno));
  if (names.count) qsort(names.items, names.count, sizeof *names.items, by_text);
  APPEND(ancestors.items, ancestors.count, path);
  for (size_t i = 0; i < names.count; i++) walk(found, format("%s/%s", path, names.items[i]), ancestors);
}

static listing list_samples(const char *source) {
  if (kind_of_path(source) == PATH_ABSENT)
    fail(STOKER_IO_ERROR, "Give --calibrate a folder of samples.", "cannot read '%s': %s", source, strerror(errno));
  listing found = {0};
  walk(&found, source, (strings){0});
  if (!found.pictures.count && !found.arrays.count) {
    fail(STOKER_INVALID_ARGUMENT, "Put .npy or .npz files in that folder, or pictures in " PICTURE_FORMATS ".",
         "'%s' holds no samples", source);
  }
  return found;
}

// ---- Stacks ----

// The arrays of one file, which make `runs` samples.
typedef struct stack {
  array *arrays;     // for each input; with no data where it has none
  int64_t rows;      // along the first axis of each, or 0 if they make one sample as they are
  int64_t run_rows;  // how many of them a sample takes
  bool drops_axis;   // that axis is not the model's
  int64_t runs, taken;
} stack;

static bool fits(shape found, const stoker_port *port, int first_axis) {
  if (port->rank < 0) return true;
  if (found.rank != port->rank) return false;
  for (int axis = first_axis; axis < port->rank; axis++) {
    if (port->shape[axis] >= 0 && port->shape[axis] != found.dims[axis]) return false;
  }
  return true;
}

static shape without_first_axis(shape whole) { return (shape){whole.rank - 1, whole.dims + 1}; }

static shape with_first_axis(int64_t size, shape rest) {
  int64_t *dims = NEW_ARRAY(int64_t, rest.rank + 1);
  dims[0] = size;
  for (int axis = 0; axis < rest.rank; axis++) dims[axis + 1] = rest.dims[axis];
  return (shape){rest.rank + 1, dims};
}

// How one array could be cut into samples.
static stack cut_for(array values, const stoker_port *port) {
  const shape found = values.shape;
  if (port->rank < 0 || !found.rank || !values.count) return (stack){0};
  const int64_t rows = found.dims[0];
  if (fits(without_first_axis(found), port, 0)) return (stack){.rows = rows, .run_rows = 1, .drops_axis = true};
  if (found.rank < 2 || !fits(found, port, 1)) return (stack){0};
  const int64_t batch =
      port->shape[0] >= 0 ? port->shape[0] : 1 + BYTES_PER_RUN / ((int64_t)array_bytes(values) / rows);
  return batch && rows > batch ? (stack){.rows = rows, .run_rows = batch} : (stack){0};
}

// Gives an array that lacks only the batch axis one.
static array with_batch_axis(array values, const stoker_port *port) {
  const shape batched = with_first_axis(1, values.shape);
  if (port->rank > 1 && fits(batched, port, 0)) values.shape = batched;
  return values;
}

// The arrays are cut only if all are cut alike.
static stack stack_of(const char *path, array *arrays, port_list inputs) {
  stack whole = {.rows = -1};
  for (size_t i = 0; i < inputs.count; i++) {
    if (!arrays[i].data) continue;
    arrays[i] = with_batch_axis(arrays[i], &inputs.ports[i]);
    const stack cut = cut_for(arrays[i], &inputs.ports[i]);
    if (whole.rows < 0) whole = cut;
    if (cut.rows != whole.rows || cut.drops_axis != whole.drops_axis) whole = (stack){0};
    if (cut.run_rows < whole.run_rows) whole.run_rows = cut.run_rows;
  }
  if (whole.rows < 0) whole.rows = 0;
  for (size_t i = 0; i < inputs.count && !whole.rows; i++) {
    const stoker_port *port = &inputs.ports[i];
    if (!arrays[i].data || fits(arrays[i].shape, port, 0)) continue;
    fail(STOKER_INVALID_ARGUMENT, "Save one sample in each file or a stack of them, and move other arrays away.",
         "input '%s' takes %s, but '%s' holds %s", escaped(port->name),
         describe_shape((shape){port->rank, port->shape}), path, describe_shape(arrays[i].shape));
  }
  whole.arrays = arrays;
  whole.runs = whole.rows ? (whole.rows + whole.run_rows - 1) / whole.run_rows : 1;
  if (whole.runs > 1) note("'%s' is a stack of %" PRId64 " samples", path, whole.rows);
  return whole;
}

// The last run overlaps the one before, so that it is full.
static array next_rows(const stack *from, array values) {
  if (!from->rows) return values;
  const int64_t start = from->taken + 1 < from->runs ? from->taken * from->run_rows : from->rows - from->run_rows;
  const shape row = without_first_axis(values.shape),
              taken = from->drops_axis ? row : with_first_axis(from->run_rows, row);
  char *data = (char *)values.data + (size_t)start * (array_bytes(values) / (size_t)from->rows);
  return (array){values.type, taken, element_count(taken), data};
}

// ---- Passing over ----

// Such as the labels. An array that is only a little off is more likely a sample with a mistake, and is reported.
static bool is_no_sample(file_contents file, port_list inputs) {
  if (!is_npy(file)) return false;
  if (inputs.count != 1 || !npy_holds_numbers(file)) return true;
  const stoker_port *port = inputs.ports;
  const array values = with_batch_axis(read_npy(file, port->type), port);
  if (fits(values.shape, port, 0) || cut_for(values, port).rows) return false;
  return abs(values.shape.rank - port->rank) > 1 || is_integer_type(values.type) != is_integer_type(port->type);
}

// Where that would leave nothing, the arrays stay, so that an error says what is wrong with them.
static void pass_over_others(listing *files, port_list inputs) {
  strings samples = {0}, others = {0};
  for (size_t i = 0; i < files->arrays.count; i++) {
    pool scratch = {0}, *outer = use_pool(&scratch);
    strings *list = is_no_sample(read_unprotected(files->arrays.items[i]), inputs) ? &others : &samples;
    use_pool(outer);
    empty_pool(&scratch);
    APPEND(list->items, list->count, files->arrays.items[i]);
  }
  if (samples.count || files->pictures.count) {
    files->arrays = samples;
    for (size_t i = 0; i < others.count; i++) APPEND(files->others.items, files->others.count, others.items[i]);
  }
  const size_t count = files->others.count;
  if (count) {
    warn("passed over %s that %s: '%s'%s", counted(count, "file"), count == 1 ? "is no sample" : "are no samples",
         files->others.items[0], count == 1 ? "" : " and others");
  }
}

// ---- Supplying ----

typedef struct supplier {
  port_list inputs;
  listing files;
  size_t arrays_read, pictures_read;
  stack current;
  pool memory;  // of the current stack
} supplier;

static void require_one_input(port_list inputs, const char *path) {
  if (inputs.count == 1) return;
  fail(STOKER_INVALID_ARGUMENT, SAVE_EACH, "the model has %s, but '%s' can fill only one",
       counted(inputs.count, "input"), path);
}

static stack read_arrays(const char *path, port_list inputs) {
  const file_contents file = read_unprotected(path);
  array *arrays = NEW_ARRAY(array, inputs.count);
  if (is_npy(file)) {
    require_one_input(inputs, path);
    *arrays = decode_input(file, inputs.ports);
    return stack_of(path, arrays, inputs);
  }
  const npz_archive archive = read_npz(file);
  for (size_t i = 0; i < inputs.count; i++) {
    const stoker_port *port = &inputs.ports[i];
    const npz_member *member = member_for(archive, inputs, i);
    if (member) arrays[i] = decode_input(member->contents, port);
    if (!member && !port->optional)
      fail(STOKER_INVALID_ARGUMENT, SAVE_EACH, "'%s' has no array for input '%s'", path, escaped(port->name));
  }
  return stack_of(path, arrays, inputs);
}

// Only the result outlasts the call, not the picture at its full size.
static array read_picture(const char *path, const stoker_port *port) {
  pool scratch = {0}, *outer = use_pool(&scratch);
  const array decoded = decode_input(read_unprotected(path), port);
  use_pool(outer);
  const array kept = concatenate((feed){(array[]){decoded}, 1}, port);
  empty_pool(&scratch);
  return kept;
}

// A model with a fixed batch takes that many at a time, and the last batch starts again from the first picture.
static stack read_pictures(supplier *from) {
  const stoker_port *port = from->inputs.ports;
  const strings paths = from->files.pictures;
  feed batch = {0};
  do {
    const array next = read_picture(paths.items[from->pictures_read++ % paths.count], port);
    APPEND(batch.items, batch.count, next);
  } while (port->rank > 0 && batch.items->shape.dims[0] == 1 && (int64_t)batch.count < port->shape[0]);
  *batch.items = concatenate(batch, port);
  return (stack){batch.items, .runs = 1};
}

static bool read_next_stack(supplier *from) {
  empty_pool(&from->memory);
  if (from->arrays_read < from->files.arrays.count) {
    from->current = read_arrays(from->files.arrays.items[from->arrays_read++], from->inputs);
  } else if (from->pictures_read < from->files.pictures.count) {
    from->current = read_pictures(from);
  }
  return from->current.taken < from->current.runs;
}

static const stoker_sample *take_sample(stack *from, port_list inputs) {
  stoker_sample_input *present = NEW_ARRAY(stoker_sample_input, inputs.count);
  stoker_sample *sample = NEW(stoker_sample);
  sample->inputs = present;
  for (size_t i = 0; i < inputs.count; i++) {
    if (!from->arrays[i].data) continue;
    stoker_tensor *tensor = NEW(stoker_tensor);
    *tensor = array_as_tensor(next_rows(from, from->arrays[i]));
    present[sample->input_count++] = (stoker_sample_input){inputs.ports[i].name, tensor, 1};
  }
  from->taken++;
  return sample;
}

static const char *next_sample(void *user, const stoker_sample **sample) {
  supplier *from = user;
  pool *outer = use_pool(&from->memory);
  if (from->current.taken < from->current.runs || read_next_stack(from))
    *sample = take_sample(&from->current, from->inputs);
  use_pool(outer);
  return NULL;
}

// They outlast the model, and have the types that the options give them.
static port_list copy_inputs(const stoker_model *model, const stoker_options *options) {
  port_list inputs = {0};
  for (const stoker_port *port; (port = stoker_model_input(model, inputs.count));) {
    stoker_port copy = {.name = format("%s", port->name),
                        .kind = port->kind,
                        .type = port->type,
                        .rank = port->rank,
                        .optional = port->optional};
    if (port->rank > 0) copy.shape = copy_shape((shape){port->rank, port->shape}).dims;
    for (size_t i = 0; i < options->io_type_count; i++) {
      if (!strcmp(options->io_types[i].name, port->name)) copy.type = options->io_types[i].type;
    }
    APPEND(inputs.ports, inputs.count, copy);
  }
  return inputs;
}

void read_samples(const char *source, const char *model_path, stoker_options *options) {
  read_picture_flags();
  static supplier samples;
  samples.files = list_samples(source);
  stoker_model *model;
  check(stoker_model_open(model_path, &model));
  samples.inputs = copy_inputs(model, options);
  stoker_model_release(model);
  pass_over_others(&samples.files, samples.inputs);
  if (samples.files.pictures.count) {
    require_one_input(samples.inputs, samples.files.pictures.items[0]);
    expect_pictures();
  }
  options->next_sample = next_sample;
  options->sample_user = &samples;
}
