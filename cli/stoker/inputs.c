#include "stoker/inputs.h"

#include <string.h>

#include "common/files.h"
#include "common/process.h"
#include "common/session.h"
#include "common/system.h"
#include "stoker/npy.h"
#include "stoker/picture.h"

static flag input = {.name = "input",
                     .letter = 'i',
                     .placeholder = "[NAME=]FILE",
                     .help =
                         "A picture, .npy or .npz. Files with no name fill the inputs in order.\n"
                         "Several for one input make a batch, or a sequence.",
                     .repeats = true,
                     .takes_list = true};
const flag_group input_flags = FLAG_GROUP("Inputs", &input);

typedef struct input_file {
  const char *name;  // of the input, or NULL
  file_contents contents;
} input_file;

static input_file *files;
static size_t file_count;

// Names and paths may both hold '=', so the path is the longest ending that exists.
static named_text split_input(const char *text) {
  if (kind_of_path(text) != PATH_ABSENT) return (named_text){NULL, text};
  for (const char *equals = text; (equals = strchr(equals, '=')); equals++) {
    if (kind_of_path(equals + 1) != PATH_ABSENT) {
      return (named_text){format("%.*s", (int)(equals - text), text), equals + 1};
    }
  }
  return split_name(text, '=');
}

void read_input_files(void) {
  read_picture_flags();
  for (size_t i = 0; i < input.given.count; i++) {
    named_text parts = split_input(input.given.items[i]);
    file_contents contents = read_file(parts.text);
    if (is_picture(contents)) {
      expect_pictures();
    } else if (!is_npy(contents) && !is_npz(contents)) {
      fail(STOKER_INVALID_ARGUMENT, "Save arrays with numpy.save or numpy.savez, or a picture as " PICTURE_FORMATS ".",
           "'%s' is %s", contents.path,
           contents.size ? "not a .npy or .npz file, nor a picture of a known format" : "empty");
    }
    APPEND(files, file_count, (input_file){parts.name, contents});
  }
  check_picture_flags();
}

static const npz_member *member_named(npz_archive archive, const char *name) {
  for (size_t i = 0; i < archive.count; i++) {
    if (!strcmp(archive.members[i].name, name)) return &archive.members[i];
  }
  return NULL;
}

const npz_member *member_for(npz_archive archive, port_list inputs, size_t position) {
  if (archive.count == 1 && inputs.count == 1) return archive.members;
  const npz_member *named = member_named(archive, inputs.ports[position].name);
  return named || archive.count != inputs.count ? named : member_named(archive, format("arr_%zu", position));
}

array decode_input(file_contents file, const stoker_port *port) {
  if (is_picture(file)) return picture_as_input(file, port);
  array values = read_npy(file, port->type);
  if (values.type == port->type) return values;
  const char *found = stoker_type_name(values.type), *wanted = stoker_type_name(port->type);
  if (!convert_array(&values, port->type)) {
    bool same_kind = is_integer_type(values.type) == is_integer_type(port->type) && !is_opaque_type(port->type);
    fail(STOKER_INVALID_ARGUMENT, format("Save it as %s, with array.astype('%s').", wanted, wanted),
         "input '%s' takes %s, but '%s' holds %s%s", escaped(port->name), wanted, file.path, found,
         same_kind ? " values beyond that type's range" : "");
  }
  note("converted '%s' from %s to %s", file.path, found, wanted);
  return values;
}

array concatenate(feed parts, const stoker_port *port) {
  shape first = parts.items[0].shape;
  int64_t *dims = (int64_t *)copy_shape(first).dims;
  for (size_t i = 1; i < parts.count; i++) {
    shape next = parts.items[i].shape;
    if (!first.rank || next.rank != first.rank ||
        memcmp(next.dims + 1, dims + 1, (size_t)(first.rank - 1) * sizeof *dims) != 0 ||
        __builtin_add_overflow(dims[0], next.dims[0], &dims[0])) {
      fail(STOKER_INVALID_ARGUMENT, "Give files that differ in their first dimension at most.",
           "the files for input '%s' make no batch: one is %s and another %s", escaped(port->name),
           describe_shape(first), describe_shape(next));
    }
  }
  array batch = new_array(port->type, (shape){first.rank, dims});
  char *end = batch.data;
  for (size_t i = 0; i < parts.count; i++) {
    memcpy(end, parts.items[i].data, array_bytes(parts.items[i]));
    end += array_bytes(parts.items[i]);
  }
  return batch;
}

static void add_to_feed(feed *to, file_contents file, const stoker_port *port) {
  const array values = decode_input(file, port);
  APPEND(to->items, to->count, values);
}

// `feeds` has one for each of those inputs.
static void feed_archive(feed *feeds, port_list inputs, file_contents file) {
  const npz_archive archive = read_npz(file);
  strings wanted = {0};
  bool any_used = false;
  for (size_t i = 0; i < inputs.count; i++) {
    const npz_member *member = member_for(archive, inputs, i);
    if (member) add_to_feed(&feeds[i], member->contents, &inputs.ports[i]);
    any_used |= member != NULL;
    APPEND(wanted.items, wanted.count, format("'%s'", escaped(inputs.ports[i].name)));
  }
  if (!any_used) {
    fail(STOKER_INVALID_ARGUMENT, "Save it with numpy.savez(path, **inputs).", "'%s' has no array for input %s",
         file.path, join(wanted, " or "));
  }
}

static const stoker_port *overridable_named(const stoker_engine *engine, const char *name) {
  const stoker_port *port;
  for (size_t i = 0; name && (port = stoker_engine_overridable(engine, i)); i++) {
    if (!strcmp(port->name, name)) return port;
  }
  return NULL;
}

void bind_overrides(const stoker_engine *engine, stoker_context *context) {
  for (size_t i = 0; i < file_count && stoker_engine_overridable_count(engine); i++) {
    const input_file *file = &files[i];
    const bool is_archive = is_npz(file->contents);
    const npz_archive archive = is_archive ? read_npz(file->contents) : (npz_archive){0};
    for (size_t i = 0; i < (is_archive ? archive.count : 1); i++) {
      const stoker_port *port =
          overridable_named(engine, file->name || !is_archive ? file->name : archive.members[i].name);
      if (!port) continue;
      feed given = {0};
      add_to_feed(&given, is_archive ? archive.members[i].contents : file->contents, port);
      bind_input(context, port, given.items, given.count);
    }
  }
}

feed *decode_input_files(const stoker_engine *engine) {
  const size_t count = stoker_engine_input_count(engine);
  const port_list inputs = {NEW_ARRAY(stoker_port, count), count};
  for (size_t i = 0; i < count; i++) inputs.ports[i] = *stoker_engine_input(engine, i);

  // Where an input is the only one, every file is for it, in the order given. Otherwise those with names go first.
  feed *feeds = NEW_ARRAY(feed, count);
  const input_file **unnamed = NULL;
  size_t unnamed_count = 0;
  for (size_t i = 0; i < file_count; i++) {
    const input_file *file = &files[i];
    if (overridable_named(engine, file->name)) continue;
    const size_t position = file->name ? input_position(engine, file->name) : 0;
    if (is_npz(file->contents)) {
      feed_archive(&feeds[position], file->name ? (port_list){&inputs.ports[position], 1} : inputs, file->contents);
    } else if (file->name || count == 1) {
      add_to_feed(&feeds[position], file->contents, &inputs.ports[position]);
    } else {
      APPEND(unnamed, unnamed_count, file);
    }
  }
  for (size_t i = 0, position = 0; i < unnamed_count; i++) {
    while (position < count && feeds[position].count) position++;
    if (position == count) {
      fail(STOKER_INVALID_ARGUMENT, "Name each file's input, as in -i NAME=FILE.",
           "the model has %s, and none is left for '%s'", counted(count, "input"), unnamed[i]->contents.path);
    }
    add_to_feed(&feeds[position], unnamed[i]->contents, &inputs.ports[position]);
  }
  for (size_t i = 0; i < count; i++) {
    const stoker_port *port = stoker_engine_input(engine, i);
    if (port->kind == STOKER_TENSOR && feeds[i].count > 1) {
      feeds[i].items[0] = concatenate(feeds[i], port);
      feeds[i].count = 1;
    }
  }
  return feeds;
}

static shape shape_to_try(const stoker_port *port, const stoker_options *options, const json *inspection) {
  for (size_t i = 0; i < options->shape_count; i++) {
    const stoker_shape_hint *hint = &options->shapes[i];
    if (!strcmp(hint->name, port->name)) return (shape){hint->rank, hint->opt};
  }
  const json *schedule = json_get(active_plan(inspection), "schedules")->first;
  return usual_shape(port, inspection, schedule ? json_get(schedule, "sizes") : json_object());
}

json *bind_or_make_up_inputs(stoker_engine *engine, stoker_context *context, const stoker_options *options) {
  for (size_t i = 0; i < options->shape_count; i++) input_position(engine, options->shapes[i].name);
  const json *inspection = inspect_engine(engine);
  feed *feeds = decode_input_files(engine);
  bind_overrides(engine, context);
  json *entries = json_array();
  for (size_t i = 0; i < stoker_engine_input_count(engine); i++) {
    const stoker_port *port = stoker_engine_input(engine, i);
    feed *feed = &feeds[i];
    if (!feed->count)
      APPEND(feed->items, feed->count, made_up_array(port->type, shape_to_try(port, options, inspection)));
    bind_input(context, port, feed->items, feed->count);
    json *entry = json_append(entries, json_object());
    json_set(entry, "name", json_string(port->name));
    json_set(entry, "type", json_string(stoker_type_name(port->type)));
    json_set(entry, "shape", shape_as_json(feed->items[0].shape));
  }
  return entries;
}
