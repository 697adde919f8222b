#define _GNU_SOURCE  // dladdr
#include "common/system.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#ifdef _WIN32
#include <direct.h>
#include <fcntl.h>
#include <windows.h>
#else
#include <dlfcn.h>
#include <iconv.h>
#endif

#include "common/process.h"

static atomic_int interrupting_signal;
static stoker_context *_Atomic running_context;

static void on_interrupt(int number) {
  interrupting_signal = number;
  signal(number, SIG_DFL);
  stoker_context *context = running_context;
  if (context) stoker_context_cancel(context);  // NOLINT(bugprone-signal-handler): it is made for this
}

static void catch_interrupts(void) {
  const int numbers[] = {SIGINT, SIGTERM};
  for (size_t i = 0; i < COUNT_OF(numbers); i++) {
    if (signal(numbers[i], on_interrupt) == SIG_IGN) signal(numbers[i], SIG_IGN);
  }
}

void cancel_on_interrupt(stoker_context *context) { running_context = context; }

bool was_interrupted(void) { return interrupting_signal; }

void die_of_interrupt(void) {
  fflush(NULL);
#ifndef _WIN32
  if (interrupting_signal) raise(interrupting_signal);
#endif
  _Exit(128 + SIGINT);
}

int process_id(void) { return (int)getpid(); }

static path_kind kind_of_mode(unsigned mode) {
  return S_ISREG(mode) ? PATH_FILE : S_ISDIR(mode) ? PATH_FOLDER : PATH_DEVICE;
}

#ifdef _WIN32

static wchar_t *widen(const char *text) {
  int length = MultiByteToWideChar(CP_UTF8, 0, text, -1, NULL, 0);
  wchar_t *wide = NEW_ARRAY(wchar_t, length);
  MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, length);
  return wide;
}

static char *narrow(const wchar_t *wide) {
  int size = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
  char *text = NEW_ARRAY(char, size);
  WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, size, NULL, NULL);
  return text;
}

char **start_process(int count, char **arguments) {
  catch_interrupts();
  SetConsoleOutputCP(CP_UTF8);
  wchar_t **wide = CommandLineToArgvW(GetCommandLineW(), &count);
  if (!wide) return arguments;
  arguments = NEW_ARRAY(char *, count + 1);
  for (int i = 0; i < count; i++) {
    arguments[i] = narrow(wide[i]);
  }
  LocalFree(wide);
  return arguments;
}

double seconds_now(void) {
  LARGE_INTEGER ticks, frequency;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&frequency);
  return (double)ticks.QuadPart / (double)frequency.QuadPart;
}

void sleep_for(double seconds) { Sleep((DWORD)(seconds * 1e3)); }

bool is_terminal(FILE *stream) {
  DWORD mode;
  return GetConsoleMode((HANDLE)_get_osfhandle(_fileno(stream)), &mode);
}

const char *text_from_utf16(const void *bytes, size_t size) {
  wchar_t *wide = memcpy(allocate(size + sizeof *wide, 1), bytes, size);
  if (*wide != 0xFEFF) _swab((char *)bytes, (char *)wide, (int)size);
  return wcslen(wide) * sizeof *wide == size ? narrow(wide + 1) : NULL;
}

void *load_from_module(const char *module, const char *function, const char **why) {
  HMODULE loaded = LoadLibraryW(widen(format("%s.dll", module)));
  void *address = loaded ? (void *)GetProcAddress(loaded, function) : NULL;
  *why = format("Windows gives error %lu", GetLastError());
  return address;
}

path_kind kind_of_path(const char *path) {
  struct _stat64 status;
  return _wstat64(widen(path), &status) ? PATH_ABSENT : kind_of_mode(status.st_mode);
}

static bool identify(const char *path, BY_HANDLE_FILE_INFORMATION *identity) {
  DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  HANDLE file = CreateFileW(widen(path), 0, sharing, NULL, OPEN_EXISTING, 0, NULL);
  if (file == INVALID_HANDLE_VALUE) return false;
  bool known = GetFileInformationByHandle(file, identity);
  CloseHandle(file);
  return known;
}

bool is_same_file(const char *a, const char *b) {
  BY_HANDLE_FILE_INFORMATION x, y;
  return identify(a, &x) && identify(b, &y) && x.dwVolumeSerialNumber == y.dwVolumeSerialNumber &&
         x.nFileIndexHigh == y.nFileIndexHigh && x.nFileIndexLow == y.nFileIndexLow;
}

const char *resolve_links(const char *path) { return path; }

FILE *open_file(const char *path, const char *mode) { return _wfopen(widen(path), widen(mode)); }

bool list_folder(const char *path, void (*visit)(const char *name, void *user), void *user) {
  _WDIR *folder = _wopendir(widen(path));
  if (!folder) return false;
  for (const struct _wdirent *entry; (entry = _wreaddir(folder));) visit(narrow(entry->d_name), user);
  return !_wclosedir(folder);
}

bool make_folder(const char *path) { return !_wmkdir(widen(path)); }

bool may_write(const char *path) { return !_waccess(widen(path), 2); }

// ReplaceFileW sees to them.
void inherit_permissions(FILE *file, const char *from) { (void)file, (void)from; }

bool replace_file(const char *from, const char *to) {
  if (ReplaceFileW(widen(to), widen(from), NULL, REPLACEFILE_IGNORE_MERGE_ERRORS, NULL, NULL)) return true;
  if (MoveFileExW(widen(from), widen(to), MOVEFILE_REPLACE_EXISTING)) return true;
  errno = EACCES;
  return false;
}

void remove_path(const char *path) {
  if (_wremove(widen(path))) _wrmdir(widen(path));
}

#else

char **start_process(int count, char **arguments) {
  (void)count;
  catch_interrupts();
  signal(SIGXFSZ, SIG_IGN);  // a write past the size limit then fails like any other, and is cleaned up
  return arguments;
}

double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

void sleep_for(double seconds) {
  const time_t whole = (time_t)seconds;
  nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

bool is_terminal(FILE *stream) {
  const char *terminal = getenv("TERM");
  return isatty(fileno(stream)) && !(terminal && !strcmp(terminal, "dumb"));
}

const char *text_from_utf16(const void *bytes, size_t size) {
  size_t room = 2 * size;
  char *text = allocate(room + 1, 1), *end = text, *rest = (char *)bytes;
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if ((intptr_t)converter == -1) return NULL;
  iconv(converter, &rest, &size, &end, &room);
  iconv_close(converter);
  return !size && text + strlen(text) == end ? text : NULL;
}

void *load_from_module(const char *module, const char *function, const char **why) {
  Dl_info library;
  const char *path = dladdr(stoker_version(), &library) ? library.dli_fname : "", *slash = strrchr(path, '/');
  void *loaded = dlopen(format("%.*slib%s.so", slash ? (int)(slash + 1 - path) : 0, path, module), RTLD_NOW);
  void *address = loaded ? dlsym(loaded, function) : NULL;
  *why = dlerror();
  return address;
}

path_kind kind_of_path(const char *path) {
  struct stat status;
  return stat(path, &status) ? PATH_ABSENT : kind_of_mode(status.st_mode);
}

bool is_same_file(const char *a, const char *b) {
  struct stat x, y;
  return !stat(a, &x) && !stat(b, &y) && x.st_dev == y.st_dev && x.st_ino == y.st_ino;
}

const char *resolve_links(const char *path) {
  const char *target = realpath(path, NEW_ARRAY(char, PATH_MAX));
  return target ? target : path;
}

FILE *open_file(const char *path, const char *mode) { return fopen(path, mode); }

bool list_folder(const char *path, void (*visit)(const char *name, void *user), void *user) {
  DIR *folder = opendir(path);
  if (!folder) return false;
  for (const struct dirent *entry; (entry = readdir(folder));) visit(entry->d_name, user);
  return !closedir(folder);
}

bool make_folder(const char *path) { return !mkdir(path, 0777); }

bool may_write(const char *path) {
  struct stat status;
  errno = EACCES;
  return !stat(path, &status) && status.st_mode & 0222 && !access(path, W_OK);
}

// Where the group cannot be kept, its rights do not pass to another.
void inherit_permissions(FILE *file, const char *from) {
  struct stat old;
  if (stat(from, &old)) return;
  const bool same_group = !fchown(fileno(file), old.st_uid, old.st_gid) || !fchown(fileno(file), (uid_t)-1, old.st_gid);
  (void)!fchmod(fileno(file), old.st_mode & (same_group ? 0777 : 0707));
}

bool replace_file(const char *from, const char *to) { return !rename(from, to); }

void remove_path(const char *path) { remove(path); }

#endif
