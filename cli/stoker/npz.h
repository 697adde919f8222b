// NumPy's .npz files: ZIP archives of .npy files.
#pragma once

#include "common/files.h"

typedef struct npz_member {
  const char *name;  // without ".npy"
  file_contents contents;
} npz_member;

typedef struct npz_archive {
  npz_member *members;
  size_t count;
} npz_archive;

// Tells it from other ZIP archives, such as spreadsheets, by the first SIGNATURE_SIZE bytes.
bool is_npz(file_contents file);
npz_archive read_npz(file_contents file);
