// What the Windows files share: Windows speaks UTF-16, and Stoker UTF-8.
#pragma once

#define WIN32_LEAN_AND_MEAN
#define NOGDI
#include <windows.h>

#include "base/os.h"

// Room for a path. Beyond MAX_PATH it needs the prefix that wide_path adds.
enum { LONGEST_PATH = 4096 };

// Fills `wide`, of LONGEST_PATH characters, with the absolute path. False, with the thread's last error set, if it is
// not UTF-8 or is too long.
bool wide_path(const char *path, wchar_t *wide);
// The system's words for an error code, valid until this thread's next call.
const char *describe_windows_error(DWORD code);
