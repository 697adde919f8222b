#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "common/files.h"
#include "common/process.h"
#include "common/session.h"
#include "common/system.h"
#include "stoker/command.h"
#include "stoker/describe.h"
#include "stoker/inputs.h"
#include "stoker/labels.h"
#include "stoker/model.h"
#include "stoker/npy.h"
#include "stoker/picture.h"
#include "stoker/ranking.h"

static flag folder = {
    .name = "output", .letter = 'o', .placeholder = "DIR", .help = "Write each output as DIR/NAME.npy."};
static flag top_flag = {.name = "top", .placeholder = "K", .help = "Show the K highest scores in each row."};
static flag labels_flag = {
    .name = "labels", .placeholder = "FILE", .help = "The classes' names, one a line or as JSON. Implies --top 5."};
static const flag_group own_flags = FLAG_GROUP("Outputs", &folder, &top_flag, &labels_flag);

enum { VALUES_SHOWN = 10 };

typedef struct presentation {
  size_t top;
  strings labels;
  strings class_counts;  // of the outputs that the labels do not fit
  bool labels_used;
} presentation;

// One too long for a file system is cut, and kept unique by the output's position.
static const char *file_stem(const char *name, size_t position) {
  enum { LONGEST_STEM = 200 };
  char *stem = allocate(strlen(name) + 1, 3), *end = stem;
  for (const uint8_t *cursor = (const uint8_t *)name; *cursor; cursor++) {
    end += snprintf(end, 4, isalnum(*cursor) || *cursor == '_' || *cursor == '-' ? "%c" : "%%%02X", *cursor);
  }
  return end - stem <= LONGEST_STEM ? stem : format("%.*s~%zu", LONGEST_STEM, stem, position);
}

static void save(json *entry, array values, const char *stem) {
  const char *path = format("%s/%s.npy", flag_text(&folder), stem);
  write_npy(create_output(path), values);
  json_set(entry, "file", json_string(path));
  if (!numpy_has_type(values.type)) {
    note("read '%s' with numpy.load(...).view(ml_dtypes.%s)", path, stoker_type_name(values.type));
  }
}

static void present(json *entry, array values, presentation *how) {
  json_set(entry, "type", json_string(stoker_type_name(values.type)));
  json_set(entry, "shape", shape_as_json(values.shape));
  if (is_opaque_type(values.type)) return;
  json *first = json_set(entry, "first_values", json_array());
  for (size_t i = 0; i < values.count && i < VALUES_SHOWN; i++) json_append(first, element_as_json(values, i));

  size_t classes = class_count(values);
  if (!how->top || !classes) return;
  if (how->labels.count && how->labels.count != classes) {
    APPEND(how->class_counts.items, how->class_counts.count, format("%zu", classes));
    return;
  }
  how->labels_used = true;
  json_set(entry, "top", rank_classes(values, how->top, how->labels));
}

static json *collect_outputs(const stoker_engine *engine, stoker_context *context, presentation *how) {
  json *entries = json_array();
  for (size_t i = 0; i < stoker_engine_output_count(engine); i++) {
    const stoker_port *port = stoker_engine_output(engine, i);
    int64_t length;
    check(stoker_context_output_length(context, port->name, &length));
    if (length <= 0) json_set(json_append(entries, json_object()), "name", json_string(port->name));
    for (int64_t item = 0; item < length; item++) {
      json *entry = json_append(entries, json_object());
      const char *stem = file_stem(port->name, i);
      json_set(entry, "name", json_string(port->name));
      if (port->kind == STOKER_SEQUENCE)
        stem = format("%s.%s", stem, json_set(entry, "item", json_integer(item))->text);
      array values = fetch_output(context, port->name, (size_t)item);
      present(entry, values, how);
      if (is_given(&folder)) save(entry, values, stem);
    }
  }
  if (how->labels.count && !how->labels_used) {
    fail(STOKER_INVALID_ARGUMENT, "Give one label a line for each class, with no heading and no empty lines.",
         "'%s' has %s, but the model scores %s classes", flag_text(&labels_flag), counted(how->labels.count, "label"),
         how->class_counts.count ? join(how->class_counts, " and ") : "no");
  }
  return entries;
}

static json *run(const char *path) {
  stoker_options options = read_build_options(path);
  presentation how = {.top = (size_t)flag_integer(&top_flag, 1, INT_MAX, is_given(&labels_flag) ? 5 : 0)};
  read_input_files();
  if (is_given(&labels_flag)) how.labels = read_labels(read_file(flag_text(&labels_flag)));
  if (is_given(&folder)) create_output_folder(flag_text(&folder));

  stoker_engine *engine = open_engine(path, &options);
  stoker_context *context = open_context(engine);
  const feed *feeds = decode_input_files(engine);
  for (size_t i = 0; i < stoker_engine_input_count(engine); i++) {
    const stoker_port *port = stoker_engine_input(engine, i);
    if (!feeds[i].count && !port->optional) {
      fail(STOKER_INVALID_ARGUMENT, format("Add -i '%s=FILE'.", escaped(port->name)), "input '%s' (%s %s) has no file",
           escaped(port->name), stoker_type_name(port->type), describe_shape((shape){port->rank, port->shape}));
    }
    bind_input(context, port, feeds[i].items, feeds[i].count);
  }
  bind_overrides(engine, context);
  double began = seconds_now();
  check(stoker_context_run(context));
  double seconds = seconds_now() - began;
  clear_progress();

  json *report = json_object();
  json_set(report, "device", json_string(stoker_engine_device(engine)));
  json_set(report, "seconds", json_number(seconds));
  json_set(report, "outputs", collect_outputs(engine, context, &how));
  close_context(context);
  stoker_engine_release(engine);
  return report;
}

static const char *describe_value(const json *value) {
  if (value->kind == JSON_NULL) return "non-finite";
  return strpbrk(value->text, ".e") ? format("%.5g", strtod(value->text, NULL)) : value->text;
}

static void print_ranking(const json *rows) {
  table ranking = {.alignment = "lrrl"};
  size_t number = 0;
  JSON_EACH(row, rows) {
    const char *heading = rows->count > 1 ? format("row %zu:", number++) : "";
    JSON_EACH(entry, row) {
      add_row(&ranking, entry == row->first ? heading : "", format("class %s", json_get_text(entry, "index")),
              describe_value(json_get(entry, "score")), json_get_text(entry, "label"));
    }
  }
  print_table(&ranking, "  ");
}

static void print_output(const json *entry) {
  const char *item = json_get_text(entry, "item"), *file = json_get_text(entry, "file");
  printf("%s%s: ", escaped(json_get_text(entry, "name")), *item ? format("[%s]", item) : "");
  if (!*json_get_text(entry, "type")) {
    puts("empty");
    return;
  }
  printf("%s %s%s%s\n", json_get_text(entry, "type"), describe_dims(entry), *file ? ", saved as " : "", escaped(file));
  if (json_get(entry, "top")->count) {
    print_ranking(json_get(entry, "top"));
    return;
  }
  strings values = {0};
  JSON_EACH(value, json_get(entry, "first_values")) APPEND(values.items, values.count, describe_value(value));
  bool more = element_count(shape_from_json(json_get(entry, "shape"))) > values.count;
  if (values.count) printf("  %s%s\n", join(values, " "), more ? " ..." : "");
}

static void print(const json *report) {
  JSON_EACH(entry, json_get(report, "outputs")) print_output(entry);
  fflush(stdout);
  note("the first run on %s took %s; 'stoker bench' times later ones", json_get_text(report, "device"),
       describe_seconds(json_get_number(report, "seconds")));
}

const command run_command = {
    .name = "run",
    .operand = "MODEL_OR_ENGINE",
    .summary = "Run a model or an engine on arrays or pictures.",
    .details = "An ONNX model is compiled first. Each output's shape and first values are printed.",
    .examples =
        "stoker run model.engine -i input_ids=ids.npy -i attention_mask=mask.npy -o results\n"
        "stoker run resnet.onnx -i cat.jpg --resize 256 --crop 224 \\\n"
        "    --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --labels classes.txt",
    .groups = {&input_flags, &picture_flags, &own_flags, &build_flags},
    .run = run,
    .print = print,
};
