#define _CRT_RAND_S
#include "base/os_windows.h"

#include <malloc.h>
#include <process.h>
#include <stdio.h>
#include <string.h>

#include "base/size.h"

void *os_allocate(size_t size, size_t alignment) { return _aligned_malloc(size, alignment); }
void os_free(void *memory) { _aligned_free(memory); }

// Unlocking pages that are not locked takes them out of the working set.
void os_discard(void *memory, size_t size) { VirtualUnlock(memory, size); }

// ---- Text ----

static bool widen(const char *text, wchar_t *wide) {
  return MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, wide, LONGEST_PATH);
}

bool wide_path(const char *path, wchar_t *wide) {
  enum { PREFIX_ROOM = 8, LONGEST_PLAIN = MAX_PATH - 12 };
  wchar_t given[LONGEST_PATH], full[LONGEST_PATH - PREFIX_ROOM];
  const DWORD length = widen(path, given) ? GetFullPathNameW(given, COUNT_OF(full), full, NULL) : 0;
  if (length >= COUNT_OF(full)) SetLastError(ERROR_FILENAME_EXCED_RANGE);
  if (!length || length >= COUNT_OF(full)) return false;

  const bool on_network = full[0] == L'\\', prefixed = on_network && (full[2] == L'?' || full[2] == L'.');
  const bool plain = prefixed || length < LONGEST_PLAIN;
  wcscpy(wide, plain ? L"" : on_network ? L"\\\\?\\UNC" : L"\\\\?\\");
  wcscat(wide, full + (!plain && on_network));
  return true;
}

const char *describe_windows_error(DWORD code) {
  static _Thread_local char text[768];
  wchar_t wide[sizeof text / 3];
  const DWORD flags = FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK;
  DWORD length = FormatMessageW(flags, NULL, code, 0, wide, COUNT_OF(wide), NULL);
  while (length && wcschr(L" .\r\n", wide[length - 1])) wide[--length] = 0;
  if (!length || !WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, sizeof text, NULL, NULL))
    snprintf(text, sizeof text, "Windows error %lu", code);
  return text;
}

// Callers keep what getenv would give them, so each distinct value is kept for good.
static const char *keep(const char *text) {
  static os_mutex lock;
  static struct kept {
    struct kept *next;
    char text[];
  } * newest;
  os_lock(&lock);
  struct kept *found = newest;
  while (found && strcmp(found->text, text)) found = found->next;
  if (!found && (found = os_allocate(sizeof *found + strlen(text) + 1, sizeof *found))) {
    memcpy(found->text, text, strlen(text) + 1);
    found->next = newest;
    newest = found;
  }
  os_unlock(&lock);
  return found ? found->text : NULL;
}

// getenv would give the value in the user's code page, which lacks most letters.
const char *os_environment(const char *name) {
  wchar_t wide_name[LONGEST_PATH], wide[LONGEST_PATH];
  char value[3 * LONGEST_PATH];
  const DWORD length = widen(name, wide_name) ? GetEnvironmentVariableW(wide_name, wide, LONGEST_PATH) : 0;
  if (!length || length >= LONGEST_PATH) return NULL;
  return WideCharToMultiByte(CP_UTF8, 0, wide, -1, value, sizeof value, NULL, NULL) ? keep(value) : NULL;
}

// ---- Libraries ----

// A library that is given with a folder finds its own dependencies there. A bare name is searched for.
void *os_open_library(const char *path, const char **why) {
  const bool bare = !strpbrk(path, "/\\");
  wchar_t wide[LONGEST_PATH];
  HMODULE library = NULL;
  DWORD dialogs;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &dialogs);
  if (bare ? widen(path, wide) : wide_path(path, wide))
    library = LoadLibraryExW(wide, NULL, bare ? 0 : LOAD_WITH_ALTERED_SEARCH_PATH);
  if (!library) {
    static _Thread_local char reason[1024];
    snprintf(reason, sizeof reason, "%s: %s", path, describe_windows_error(GetLastError()));
    *why = reason;
  }
  SetThreadErrorMode(dialogs, NULL);
  return library;
}

void *os_find_symbol(void *library, const char *name) { return (void *)GetProcAddress(library, name); }

// ---- Threads and time ----

void os_lock(os_mutex *mutex) { AcquireSRWLockExclusive((SRWLOCK *)mutex); }
void os_unlock(os_mutex *mutex) { ReleaseSRWLockExclusive((SRWLOCK *)mutex); }
void os_wait(os_condition *condition, os_mutex *mutex) {
  SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex, INFINITE, 0);
}
void os_wait_at_most(os_condition *condition, os_mutex *mutex, int milliseconds) {
  SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex, (DWORD)milliseconds, 0);
}
void os_wake_all(os_condition *condition) { WakeAllConditionVariable((CONDITION_VARIABLE *)condition); }

static unsigned __stdcall enter_thread(void *argument) {
  const os_thread *thread = argument;
  thread->run(thread->argument);
  return 0;
}

bool os_start_thread(os_thread *thread) {
  enum { STACK_AS_ON_LINUX = 8 << 20 };
  thread->handle =
      _beginthreadex(NULL, STACK_AS_ON_LINUX, enter_thread, thread, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
  return thread->handle;
}

void os_join_thread(os_thread *thread) {
  WaitForSingleObject((HANDLE)thread->handle, INFINITE);
  CloseHandle((HANDLE)thread->handle);
}

void os_yield(void) { SwitchToThread(); }

int os_fork_count(void) { return 0; }

// The mask is empty for a process that spans several groups of 64 processors.
int os_processor_count(void) {
  DWORD_PTR allowed, present;
  if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &present) && allowed) return __builtin_popcountll(allowed);
  return MAX((int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), 1);
}

void os_delay_forks(void) {}
void os_allow_forks(void) {}

uint64_t os_entropy(void) {
  unsigned high = 0, low = 0;
  rand_s(&high);
  rand_s(&low);
  return (uint64_t)high << 32 | low;
}

double os_seconds(void) {
  LARGE_INTEGER now, per_second;
  QueryPerformanceCounter(&now);
  QueryPerformanceFrequency(&per_second);
  return (double)now.QuadPart / (double)per_second.QuadPart;
}
