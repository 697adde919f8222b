// What differs between POSIX and Windows. Paths are UTF-8; functions that can fail set errno.
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "stoker.h"

// Prepares the console and Ctrl-C, and returns the arguments in UTF-8.
char **start_process(int count, char **arguments);
int process_id(void);
double seconds_now(void);
void sleep_for(double seconds);
// Whether a person is watching `stream`, on a terminal that can redraw a line.
bool is_terminal(FILE *stream);

// The first Ctrl-C is only recorded, and cancels a run of this context (NULL for none). The second one kills.
void cancel_on_interrupt(stoker_context *context);
bool was_interrupted(void);
// Ends the process as Ctrl-C would have, so that a calling script stops too.
_Noreturn void die_of_interrupt(void);

// From the text with its byte order mark to UTF-8 without. NULL if it is not valid, or holds a zero.
const char *text_from_utf16(const void *bytes, size_t size);
// A function of the module that lies beside Stoker's library; or NULL, with the reason in `why`.
void *load_from_module(const char *module, const char *function, const char **why);

typedef enum path_kind { PATH_ABSENT, PATH_FILE, PATH_FOLDER, PATH_DEVICE } path_kind;

path_kind kind_of_path(const char *path);
bool is_same_file(const char *a, const char *b);
// Where the path leads, through any symbolic links; itself if there is no such file.
const char *resolve_links(const char *path);
FILE *open_file(const char *path, const char *mode);
// Calls `visit` with the name of each entry, "." and ".." included.
bool list_folder(const char *path, void (*visit)(const char *name, void *user), void *user);
bool make_folder(const char *path);
// Whether an existing file may be changed, which a rename over it would not ask. Sets errno if not.
bool may_write(const char *path);
// Gives a new file the permissions of the one that it will replace.
void inherit_permissions(FILE *file, const char *from);
bool replace_file(const char *from, const char *to);
// Removes a file or an empty folder, if it can.
void remove_path(const char *path);
