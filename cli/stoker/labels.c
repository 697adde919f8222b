#include "stoker/labels.h"

#include <stdlib.h>
#include <string.h>

#include "common/json.h"
#include "common/process.h"
#include "common/system.h"

static const char SPACE[] = " \t\r\n";

static const char *decode_text(file_contents file) {
  static const char hint[] = "Save it as UTF-8 text.", utf8_mark[] = "\xEF\xBB\xBF";
  const char *path = file.path;
  const bool is_utf16 = file_starts_with(file, "\xFF\xFE") || file_starts_with(file, "\xFE\xFF");
  const char *text = is_utf16 ? text_from_utf16(file.data, file.size) : (const char *)file.data;
  if (!text || (!is_utf16 && strlen(text) != file.size))
    fail(STOKER_INVALID_ARGUMENT, hint, "'%s' is neither UTF-8 text nor UTF-16 with a byte order mark", path);
  size_t line = 1;
  for (const char *cursor = text; *cursor;) {
    const int32_t character = next_character(&cursor);
    if (character == NOT_UTF8) fail(STOKER_INVALID_ARGUMENT, hint, "line %zu of '%s' is not UTF-8", line, path);
    line += character == '\n';
  }
  return file_starts_with(file, utf8_mark) ? text + strlen(utf8_mark) : text;
}

static strings labels_from_lines(const char *text) {
  strings labels = split(text, strchr(text, '\n') ? "\n" : "\r");
  for (size_t i = 0; i < labels.count; i++) labels.items[i] = trimmed(labels.items[i]);
  while (labels.count && !*labels.items[labels.count - 1]) labels.count--;
  return labels;
}

// ---- JSON ----

static _Noreturn void fail_json(const char *path, const char *problem) {
  fail(STOKER_INVALID_ARGUMENT,
       "Give [\"cat\", \"dog\"], {\"0\": \"cat\", \"1\": \"dog\"} or a config.json with id2label.",
       "'%s' is no JSON file of labels: %s", path, problem);
}

// Keras and torchvision list each class as its WordNet ID and its name.
static const char *label_from_json(const char *path, const json *value) {
  if (value->kind == JSON_STRING || value->kind == JSON_NUMBER) return value->text;
  if (value->kind != JSON_ARRAY) fail_json(path, "a label is not text");
  strings words = {0};
  JSON_EACH(word, value) APPEND(words.items, words.count, label_from_json(path, word));
  return join(words, " ");
}

static bool is_index(const char *text) { return *text && !text[strspn(text, "0123456789")]; }

static strings labels_from_json(const char *path, const json *root) {
  const json *table = json_get(root, "id2label")->kind == JSON_NULL ? root : json_get(root, "id2label");
  bool names_first = table->kind == JSON_OBJECT;  // as in label2id
  JSON_EACH(entry, table) names_first &= entry->kind == JSON_NUMBER;

  strings labels = {NEW_ARRAY(const char *, table->count), table->count};
  size_t position = 0;
  JSON_EACH(entry, table) {
    const char *number = names_first ? entry->text : entry->key ? entry->key : format("%zu", position++);
    if (!is_index(number)) fail_json(path, format("'%s' is not the number of a class", number));
    const size_t index = (size_t)strtoull(number, NULL, 10);
    if (index >= labels.count || labels.items[index])
      fail_json(path, format("its classes must be numbered from 0 to %zu, once each, which %s is not", labels.count - 1,
                             number));
    labels.items[index] = names_first ? entry->key : label_from_json(path, entry);
  }
  return labels;
}

// A bracket alone does not tell, since a vocabulary starts with [PAD].
static bool is_meant_as_json(const char *path, const char *text) {
  const char *extension = strrchr(path, '.');
  if (extension && !strcmp(extension, ".json")) return true;
  text += strspn(text, SPACE);
  return (*text == '[' || *text == '{') && text[1 + strspn(text + 1, SPACE)] == '"';
}

strings read_labels(file_contents file) {
  const char *path = file.path, *text = decode_text(file);
  size_t line;
  const json *tree = json_from_text(text, strlen(text), &line);
  if (!tree && is_meant_as_json(path, text)) fail_json(path, format("line %zu has a mistake", line));
  const bool is_table = tree && (tree->kind == JSON_ARRAY || tree->kind == JSON_OBJECT);
  const strings labels = is_table ? labels_from_json(path, tree) : labels_from_lines(text);
  if (!labels.count) fail(STOKER_INVALID_ARGUMENT, "Give one label a line.", "'%s' holds no labels", path);
  return labels;
}
