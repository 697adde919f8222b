// The process's plugin creators. Libraries register them from static constructors, so nothing here needs setting up.
#include "plugin.h"

typedef struct entry {
  stoker_trt_creator creator;
  void *library;  // if it was registered while that was being loaded
} entry;

static os_mutex lock;
static arena *storage;  // never destroyed, as lookups hand out what lies in it
static VEC(entry *) entries;

static bool is_called(const stoker_trt_creator *creator, const char *name, const char *version, const char *space) {
  return trt_same(creator->name, name) && trt_same(creator->version, version) && trt_same(creator->space, space);
}

static void add_entry(const stoker_trt_creator *given) {
  if (!given->name || !given->version) REFUSE("Give it both.", "a plugin creator has no name or no version");
  const char *space = given->space ? given->space : "";
  EACH (other, entries)
    if (is_called(&other->creator, given->name, given->version, space))
      REFUSE("Register it only once, or in another namespace.",
             "a creator for the plugin '%s', version %s, is registered already", given->name, given->version);
  if (!storage) storage = arena_create(NULL);
  stoker_trt_field *fields = NEW_ARRAY(storage, stoker_trt_field, given->field_count + 1);
  for (int i = 0; i < given->field_count; i++)
    fields[i] = (stoker_trt_field){arena_text(storage, given->fields[i].name ? given->fields[i].name : ""), NULL,
                                   given->fields[i].type, given->fields[i].length};
  entry *made = NEW(storage, entry);
  made->creator = (stoker_trt_creator){arena_text(storage, given->name),
                                       arena_text(storage, given->version),
                                       arena_text(storage, space),
                                       given->interface_kind,
                                       given->field_count,
                                       fields,
                                       given->create,
                                       given->self,
                                       given->language};
  PUSH(storage, entries, made);
}

stoker_error *stoker_trt_register(const stoker_trt_creator *creator) {
  stoker_error *error;
  os_lock(&lock);
  CATCH(error, add_entry(creator));
  os_unlock(&lock);
  return error;
}

static bool remove_entries(const void *self, const void *library) {
  os_lock(&lock);
  int kept = 0;
  EACH (next, entries)
    if (self ? next->creator.self != self : next->library != library) entries.items[kept++] = next;
  const bool found = kept < entries.count;
  entries.count = kept;
  os_unlock(&lock);
  return found;
}

bool stoker_trt_deregister(const void *self) { return self && remove_entries(self, NULL); }

void stoker_trt_deregister_library(const void *library) {
  if (library) remove_entries(NULL, library);
}

const stoker_trt_creator *stoker_trt_creator_at(int32_t index) {
  os_lock(&lock);
  const stoker_trt_creator *found = index < 0               ? NULL
                                    : index < entries.count ? &entries.items[index]->creator
                                                            : trt_stock_creator(index - entries.count);
  os_unlock(&lock);
  return found;
}

const stoker_trt_creator *stoker_trt_find_creator(const char *name, const char *version, const char *space) {
  const stoker_trt_creator *next = NULL;
  for (int i = 0; name && version && (next = stoker_trt_creator_at(i)); i++)
    if (is_called(next, name, version, space ? space : "")) break;
  return next;
}

static void *load_library(const char *path) {
  const char *why = "";
  os_lock(&lock);
  const int before = entries.count;
  os_unlock(&lock);
  void *library = os_open_library(path, &why);
  if (!library)
    fail(STOKER_IO_ERROR,
         "Check the path. A library that was built for TensorRT must be compiled again, with Stoker's headers.",
         "cannot load the plugin library '%s': %s", path, why);
  // Only C++ can call a creator, so the library brings the code for that, from NvInferRuntime.h.
  void (*adopt)(void *) = (void (*)(void *))os_find_symbol(library, "stoker_trt_adopt_creators");
  if (adopt) adopt(library);
  os_lock(&lock);
  for (int i = before; i < entries.count; i++) entries.items[i]->library = library;
  os_unlock(&lock);
  return library;
}

stoker_error *stoker_trt_load_library(const char *path, void **library) {
  REQUIRE_ARGUMENT(path);
  RETURN_CAUGHT(*library = load_library(path));
}

void *stoker_trt_library_symbol(void *library, const char *name) { return os_find_symbol(library, name); }
