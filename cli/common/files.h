// Reading whole files, and writing them so that a command leaves all of its outputs or none.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef struct file_contents {
  const char *path;
  uint8_t *data;  // a zero follows
  size_t size;
} file_contents;

enum { SIGNATURE_SIZE = 4096 };

// Pipes work too.
file_contents read_file(const char *path);
// The same without protect_file, which must not be called while a pool is in use.
file_contents read_unprotected(const char *path);
// As much of the start as tells the kind of a file.
file_contents read_signature(const char *path);
bool file_starts_with(file_contents file, const char *prefix);

// Has any output to this file refused, because the command reads it.
void protect_file(const char *path);
// Fails if an earlier call named the same place.
void claim_destination(const char *path);
// Likewise, and fails now if `path` could not be written later.
void check_writable(const char *path);
// Creates the folder and its parents, as far as they are missing.
void create_output_folder(const char *path);
// The file stays under a temporary name until commit_outputs. Creating the next one closes it.
FILE *create_output(const char *path);
void commit_outputs(void);
void discard_outputs(void);
// Fails if what was printed could not be written.
void check_standard_output(void);
