#include "stoker/page.h"

#include <string.h>

#include "common/files.h"
#include "stoker/describe.h"

flag html_flag = {.name = "html", .placeholder = "FILE", .help = "Write a report as one self-contained web page."};

static const unsigned char page_bytes[] = {
#include "page.html.inc"
    0};

// The page draws itself from the data, and sets model text only as text.
void write_page(const char *title, const json *inspection, const json *measurements) {
  static const char marker[] = "@DATA@";
  json *data = json_object();
  json_set(data, "title", json_string(title));
  json_set(data, "engine", inspection);
  if (measurements) json_set(data, "bench", measurements);
  const char *page = (const char *)page_bytes, *slot = strstr(page, marker);
  FILE *stream = create_output(flag_text(&html_flag));
  fwrite(page, 1, (size_t)(slot - page), stream);
  json_write(stream, data);
  fputs(slot + strlen(marker), stream);
}

static json *add_event(json *events, const char *phase, const char *name, double seconds, const json *arguments) {
  json *event = json_append(events, json_object());
  json_set(event, "ph", json_string(phase));
  json_set(event, "name", json_string(name));
  json_set(event, "pid", json_integer(1));
  json_set(event, "tid", json_integer(1));
  json_set(event, "ts", json_number(seconds * 1e6));
  json_set(event, "args", arguments);
  return event;
}

static json *one_member(const char *key, const json *value) {
  json *object = json_object();
  json_set(object, key, value);
  return object;
}

// Perfetto counts whole nanoseconds, and drops a slice that rounding makes overlap the next.
static double whole_nanoseconds(double seconds) { return (double)(int64_t)(seconds * 1e9) * 1e-9; }

void write_trace(const char *path, const json *profile) {
  json *events = json_array();
  add_event(events, "M", "process_name", 0, one_member("name", json_get(profile, "device")));
  add_event(events, "M", "thread_name", 0, one_member("name", json_string("kernels")));
  double now = 0;
  JSON_EACH(kernel, json_get(profile, "kernels")) {
    const char *nodes = describe_nodes(kernel);
    double seconds = whole_nanoseconds(json_get_number(kernel, "seconds"));
    json *slice = add_event(events, "X", *nodes ? nodes : json_get_text(kernel, "name"), now, kernel);
    json_set(slice, "cat", json_get(kernel, "op"));
    json_set(slice, "dur", json_number(seconds * 1e6));
    add_event(events, "C", "live tensors", now, one_member("bytes", json_get(kernel, "live_bytes")));
    now += seconds;
  }
  json_write(create_output(path), one_member("traceEvents", events));
}
