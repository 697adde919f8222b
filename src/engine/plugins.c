#include "engine/plugins.h"

#include "base/boundary.h"

static stoker_plugin read_plugin(const stoker_plugin *given) {
  const size_t first_size = offsetof(stoker_plugin, user) + sizeof(void *);  // in the first release
  if (!given || given->size < first_size || given->size > LARGEST_SIZED_STRUCT || !given->name)
    REFUSE("Set its `size` to sizeof(stoker_plugin), and its `name`.", "a plugin is not filled in");
  stoker_plugin whole = {0};
  if (!read_sized_struct(&whole, sizeof whole, given))
    REFUSE("Upgrade the Stoker library.", "the plugin '%s' sets a field that Stoker " STOKER_VERSION " does not have",
           whole.name);
  if (!whole.infer || (!whole.run_cpu && !whole.run_cuda))
    REFUSE("Give it `infer`, and `run_cpu` or `run_cuda`.", "the plugin '%s' lacks a function", whole.name);
  if (whole.domain && !strcmp(whole.domain, "ai.onnx")) whole.domain = "";  // as the model's nodes have it
  if (!whole.version) whole.version = "1";
  return whole;
}

static bool does_the_same(const stoker_plugin *a, const stoker_plugin *b) {
  return a->infer == b->infer && a->run_cpu == b->run_cpu && a->run_cuda == b->run_cuda && a->user == b->user &&
         !strcmp(a->version, b->version);
}

static void add_plugin(arena *arena, plugin_list *to, const stoker_plugin *users, const char *library) {
  const stoker_plugin given = read_plugin(users);
  const plugin *twin = find_plugin(*to, given.name, given.domain);
  if (twin && does_the_same(&twin->is, &given)) return;
  if (twin) REFUSE("Pass only one of them.", "two plugins are called '%s'", given.name);

  plugin *copy = NEW(arena, plugin);
  *copy = (plugin){.is = given, .library = arena_text(arena, library)};
  copy->is.name = arena_text(arena, given.name);
  copy->is.domain = arena_text(arena, given.domain);
  copy->is.version = arena_text(arena, given.version);
  PUSH(arena, *to, copy);
}

// Libraries stay loaded, since a plugin may have left threads or handlers behind.
static void add_library(arena *arena, plugin_list *to, const char *path) {
  if (!path) REFUSE("Give its path.", "a plugin library is NULL");
  // The system would search for a bare name anywhere but here.
  const bool here = path_file_name(path) == path && os_file_exists(path);
  const char *why = NULL;
  void *library = os_open_library(here ? format(arena, "./%s", path) : path, &why);
  if (!library)
    fail(STOKER_IO_ERROR, "Check the path, and that the libraries it needs can be found.",
         "cannot load the plugin library '%s': %s", path, why);
  const stoker_plugin *const *(*list)(void) =
      (const stoker_plugin *const *(*)(void))os_find_symbol(library, "stoker_plugins");
  if (!list)
    REFUSE(
        "Define STOKER_PLUGIN_LIBRARY in it. TensorRT's plugin libraries must be ported: see docs/guides/plugins.md.",
        "'%s' is not a Stoker plugin library: it has no function stoker_plugins", path);

  for (const stoker_plugin *const *next = list(); next && *next; next++)
    add_plugin(arena, to, *next, path_file_name(path));
}

plugin_list load_plugins(arena *arena, const stoker_options *options) {
  plugin_list plugins = {0};
  for (size_t i = 0; i < options->plugin_count; i++) add_plugin(arena, &plugins, options->plugins[i], NULL);
  for (size_t i = 0; i < options->plugin_library_count; i++) add_library(arena, &plugins, options->plugin_libraries[i]);
  return plugins;
}

void require_recorded_plugins(arena *scratch, const stoker_engine *engine) {
  text missing = {.arena = scratch};
  EACH (needed, engine->source.settings.plugins) {
    plugin *found = find_plugin(engine->plugins, needed.name, needed.domain);
    if (found) found->used = true;
    if (found && !strcmp(found->is.version, needed.version)) continue;
    text_add(&missing, "%sthe plugin '%s', version %s, ", missing.length ? "; and " : "", needed.name, needed.version);
    text_add(&missing, "%s",
             needed.library ? format(scratch, "from the library '%s'", needed.library)
                            : "which the program that built it passed by a call");
    if (found) text_add(&missing, ", but was given version %s", found->is.version);
  }
  if (missing.length)
    fail(
        STOKER_UNSUPPORTED,
        "Pass it with --plugin LIBRARY or the `plugins` option. To change a plugin's version, build the engine afresh.",
        "the engine needs %s", missing.chars);
}

void record_used_plugins(stoker_engine *engine) {
  settings *kept = &engine->source.settings;
  memset(&kept->plugins, 0, sizeof kept->plugins);
  EACH (candidate, engine->plugins)
    if (candidate->used)
      PUSH(engine->arena, kept->plugins,
           (plugin_record){candidate->is.name, candidate->is.domain, candidate->is.version, candidate->library});
}
