// NumPy's .npz files: ZIP archives of .npy files.
#pragma once

#include "common/files.h"

typedef struct npz_member {
  const char *name;  // without ".npy"
  file_contents contents;
} npz_member;

bool is_npz(file_contents file);
npz_member *read_npz(file_contents file, size_t *count);
