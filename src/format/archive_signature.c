// The signature's section, which spares a load from reading the ONNX model, and the labels of other builds' sections.
#include "base/size.h"
#include "format/archive.h"
#include "format/variant.h"

static const char *next_text(archive *reader) {
  const char *found = NULL;
  archive_text(reader, &found);
  archive_require(found);
  return found;
}

bool is_readable(arena *scratch, section part) {
  archive reader = archive_reader(scratch, section_bytes(part));
  const char *label = next_text(&reader);
  return !strcmp(label, PLAN_VERSION) || !strcmp(label, build_id);
}

const char *archived_target_name(arena *arena, section steps) {
  archive reader = archive_reader(arena, section_bytes(steps));
  next_text(&reader);
  return next_text(&reader);
}

static void archive_port(archive *a, stoker_port *port) {
  archive_text(a, &port->name);
  ARCHIVE(a, port->kind);
  ARCHIVE(a, port->optional);
  ARCHIVE(a, port->type);
  ARCHIVE(a, port->rank);
  archive_require(port->name && port->rank < INT16_MAX);
  if (a->reading) {
    port->shape = NEW_ARRAY(a->arena, int64_t, MAX(port->rank, 0));
    port->dim_names = NEW_ARRAY(a->arena, const char *, MAX(port->rank, 0));
  }
  for (int axis = 0; axis < port->rank; axis++) {
    archive_integer(a, (int64_t *)&port->shape[axis]);
    archive_text(a, (const char **)&port->dim_names[axis]);
    archive_require(port->shape[axis] >= 0 || port->dim_names[axis]);
  }
}

static void archive_ports(archive *a, signature *ports) {
  const char *label = PLAN_VERSION;
  archive_text(a, &label);
  ARCHIVE_EACH (a, port, ports->inputs) archive_port(a, port);
  ARCHIVE_EACH (a, port, ports->outputs) archive_port(a, port);
  ARCHIVE(a, ports->overridable);
  archive_require(ports->overridable >= 0 && ports->overridable <= ports->inputs.count);
  if (a->reading) ports->needed = NEW_ARRAY(a->arena, pin_level, ports->inputs.count);
  for (int i = 0; i < ports->inputs.count; i++) ARCHIVE(a, ports->needed[i]);
  archive_text(a, &ports->row_coupling);
}

section archive_signature(arena *arena, const signature *ports) {
  archive writer = {.arena = arena};
  archive_ports(&writer, (signature *)ports);
  return section_create(arena, SECTION_SIGNATURE, writer.bytes);
}

signature restore_signature(arena *arena, section from) {
  signature found = {0};
  archive reader = archive_reader(arena, section_bytes(from));
  archive_ports(&reader, &found);
  return found;
}
