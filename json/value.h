// JSON as a tree, and the one reader. This folder needs only the C library, and serves the library and the front ends.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum json_kind { JSON_NULL, JSON_BOOLEAN, JSON_NUMBER, JSON_STRING, JSON_ARRAY, JSON_OBJECT } json_kind;

typedef struct json {
  json_kind kind;
  const char *key;   // inside an object
  const char *text;  // a string's value, or how another scalar is spelled; "" for null and for containers
  size_t count;
  struct json *first, *last, *next;
} json;

#define JSON_EACH(item, container) for (const json *item = (container)->first; item; item = item->next)

// How much memory json_parse needs for this text.
size_t json_parse_size(const char *text, size_t size);
// Builds the tree in `memory`, which is aligned as malloc's is; its root is at the start, and it does not refer to
// `text`. If that is not JSON, returns NULL, and sets `*line`, unless NULL, to where it goes wrong.
// Infinity and NaN are numbers too, since Python writes them.
json *json_parse(const char *text, size_t size, void *memory, size_t *line);

// A member or an item that is missing reads as null, as "" and as 0.
const json *json_get(const json *object, const char *key);
const json *json_item(const json *array, size_t index);
const char *json_get_text(const json *object, const char *key);
bool json_get_boolean(const json *object, const char *key);
// It follows the locale, so a program that sets one reads only integers with it.
double json_get_number(const json *object, const char *key);
// Takes a number in quotes too, which is how protobuf writes the wide ones.
int64_t json_as_integer(const json *value);
bool json_is(const json *value, const char *text);
// Adds `item`, which belongs to nothing yet, at the container's end.
void json_link(json *container, json *item);
