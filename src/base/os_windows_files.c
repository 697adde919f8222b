#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/os_windows.h"
#include "base/size.h"
#include "base/text.h"

enum { LARGEST_TRANSFER = 1 << 26 };

// As on POSIX, an open file stays free for others to read, write, rename and remove.
static HANDLE open_wide(const wchar_t *path, DWORD access, DWORD disposition, DWORD flags) {
  const DWORD sharing = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  HANDLE file = CreateFileW(path, access, sharing, NULL, disposition, flags, NULL);
  return file == INVALID_HANDLE_VALUE ? NULL : file;
}

static HANDLE open_path(const char *path, DWORD access, DWORD disposition, DWORD flags) {
  wchar_t wide[LONGEST_PATH];
  return wide_path(path, wide) ? open_wide(wide, access, disposition, flags) : NULL;
}

static DWORD attributes_of(const char *path) {
  wchar_t wide[LONGEST_PATH];
  return wide_path(path, wide) ? GetFileAttributesW(wide) : INVALID_FILE_ATTRIBUTES;
}

static bool is_folder(const char *path) {
  const DWORD attributes = attributes_of(path);
  return attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY;
}

static const char *explain(const char *path, DWORD reason) {
  return is_folder(path) ? "Is a directory" : describe_windows_error(reason);
}

// Replaces `path` by where it leads, through any links. False if there is no such file.
static bool follow_links(wchar_t *path) {
  wchar_t target[LONGEST_PATH];
  HANDLE file = open_wide(path, 0, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
  if (!file) return false;
  const DWORD length = GetFinalPathNameByHandleW(file, target, LONGEST_PATH, 0);
  CloseHandle(file);
  if (length && length < LONGEST_PATH) wcscpy(path, target);  // some file systems cannot tell
  return true;
}

static char *narrow(arena *arena, const wchar_t *wide) {
  const int size = WideCharToMultiByte(CP_UTF8, 0, wide, -1, NULL, 0, NULL, NULL);
  char *text = NEW_ARRAY(arena, char, size + 1);
  WideCharToMultiByte(CP_UTF8, 0, wide, -1, text, size, NULL, NULL);
  return text;
}

// ---- Reading ----

static void close_handle(void *handle) { CloseHandle(handle); }

static _Noreturn void fail_to_read(const char *path) {
  fail(STOKER_IO_ERROR, "Check the path and the file's permissions.", "cannot read '%s': %s", path,
       explain(path, GetLastError()));
}

static span read_pipe(arena *arena, HANDLE pipe, const char *path) {
  VEC(char) all = {0};
  char piece[1 << 14];
  for (DWORD got; ReadFile(pipe, piece, sizeof piece, &got, NULL);)
    for (DWORD i = 0; i < got; i++) PUSH(arena, all, piece[i]);
  if (GetLastError() != ERROR_BROKEN_PIPE) fail_to_read(path);
  return (span){all.items, (size_t)all.count};
}

os_input os_open_input(arena *arena, const char *path) {
  HANDLE file = open_path(path, GENERIC_READ, OPEN_EXISTING, 0);
  if (!file) fail_to_read(path);
  arena_defer(arena, close_handle, file);
  LARGE_INTEGER size = {0};
  if (GetFileType(file) == FILE_TYPE_DISK && !GetFileSizeEx(file, &size)) fail_to_read(path);
  const span contents = GetFileType(file) == FILE_TYPE_PIPE ? read_pipe(arena, file, path) : (span){0};
  return (os_input){arena_text(arena, path), (intptr_t)file, contents.data ? contents.size : (uint64_t)size.QuadPart,
                    contents};
}

size_t os_read_at(const os_input *file, uint64_t offset, void *to, size_t size) {
  size_t done = 0;
  for (DWORD got = 1; got && done < size; done += got) {
    OVERLAPPED position = {.Offset = (DWORD)(offset + done), .OffsetHigh = (DWORD)((offset + done) >> 32)};
    if (!ReadFile((HANDLE)file->handle, (char *)to + done, (DWORD)MIN(size - done, LARGEST_TRANSFER), &got,
                  &position) &&
        GetLastError() != ERROR_HANDLE_EOF)
      fail_to_read(file->path);
  }
  return done;
}

static bool identify(const char *path, BY_HANDLE_FILE_INFORMATION *identity) {
  HANDLE file = open_path(path, 0, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
  const bool found = file && GetFileInformationByHandle(file, identity);
  if (file) CloseHandle(file);
  return found;
}

bool os_is_plain_file(const char *path) {
  BY_HANDLE_FILE_INFORMATION identity;
  return identify(path, &identity) && !(identity.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY);
}

bool os_same_file(const char *a, const char *b) {
  BY_HANDLE_FILE_INFORMATION first, second;
  return identify(a, &first) && identify(b, &second) && first.dwVolumeSerialNumber == second.dwVolumeSerialNumber &&
         first.nFileIndexHigh == second.nFileIndexHigh && first.nFileIndexLow == second.nFileIndexLow;
}

// ---- Writing ----

// The functions down to os_write_file return a Windows error code, or 0.
static DWORD write_and_close(HANDLE file, const span *pieces, int count, bool flush) {
  if (!file) return GetLastError();
  bool whole = true;
  for (const span *piece = pieces; piece < pieces + count; piece++) {
    DWORD wrote;
    for (size_t done = 0; whole && done < piece->size; done += wrote)
      whole = WriteFile(file, piece->data + done, (DWORD)MIN(piece->size - done, LARGEST_TRANSFER), &wrote, NULL);
  }
  const DWORD reason = whole && (!flush || FlushFileBuffers(file)) ? 0 : GetLastError();
  CloseHandle(file);
  return reason;
}

// A name beside `path` that no other thread or process is using. It has the prefix that lifts MAX_PATH if `path` does.
static void name_beside(const wchar_t *path, wchar_t *name) {
  static atomic_uint serial;
  const int folder = (int)(wcsrchr(path, L'\\') + 1 - path);
  const wchar_t *prefix = path[0] == L'\\' ? L"" : L"\\\\?\\";
  swprintf(name, LONGEST_PATH + 64, L"%ls%.*ls.stoker-%lu-%u.part", prefix, folder, path, GetCurrentProcessId(),
           serial++);
}

// ReplaceFileW keeps the old file's permissions, but needs there to be one.
static DWORD replace(const wchar_t *path, const wchar_t *draft) {
  const DWORD attributes = GetFileAttributesW(path);
  if (attributes != INVALID_FILE_ATTRIBUTES && attributes & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_READONLY))
    return ERROR_ACCESS_DENIED;
  if (attributes != INVALID_FILE_ATTRIBUTES &&
      ReplaceFileW(path, draft, NULL, REPLACEFILE_IGNORE_MERGE_ERRORS, NULL, NULL))
    return 0;
  return MoveFileExW(draft, path, MOVEFILE_REPLACE_EXISTING) ? 0 : GetLastError();
}

static DWORD write_file(const char *path, const span *pieces, int count) {
  wchar_t target[LONGEST_PATH], draft[LONGEST_PATH + 64];
  if (!wide_path(path, target)) return GetLastError();
  // A rename must replace neither a device such as NUL nor a link to the file.
  if (!wcsncmp(target, L"\\\\.\\", 4))
    return write_and_close(open_wide(target, GENERIC_WRITE, OPEN_EXISTING, 0), pieces, count, false);
  follow_links(target);

  HANDLE file;
  do {
    name_beside(target, draft);
    file = open_wide(draft, GENERIC_WRITE, CREATE_NEW, 0);
  } while (!file && GetLastError() == ERROR_FILE_EXISTS);
  DWORD reason = write_and_close(file, pieces, count, true);
  if (!reason) reason = replace(target, draft);
  if (reason && file) DeleteFileW(draft);
  return reason;
}

void os_write_file(const char *path, const span *pieces, int count) {
  const DWORD reason = write_file(path, pieces, count);
  if (reason)
    fail(STOKER_IO_ERROR, "Check that the folder exists and has room, and that no other program has the file open.",
         "cannot write '%s': %s", path, explain(path, reason));
}

void os_append_to_file(const char *path, span bytes) {
  write_and_close(open_path(path, FILE_APPEND_DATA, OPEN_ALWAYS, 0), &bytes, 1, false);
}

// ---- Folders ----

const char *os_path_beside(arena *arena, const char *path, const char *name) {
  int length = (int)strlen(path);
  while (length && !strchr("/\\:", path[length - 1])) length--;
  return format(arena, "%.*s%s", length, path, name);
}

bool os_file_exists(const char *path) { return attributes_of(path) != INVALID_FILE_ATTRIBUTES; }

// Without the prefix for long paths, after which a '/' would no longer separate.
const char *os_real_path(arena *arena, const char *path) {
  wchar_t wide[LONGEST_PATH];
  if (!wide_path(path, wide) || !follow_links(wide)) return NULL;
  const char *real = narrow(arena, wide);
  if (!strncmp(real, "\\\\?\\UNC\\", 8)) return format(arena, "\\\\%s", real + 8);
  return strncmp(real, "\\\\?\\", 4) ? real : real + 4;
}

void os_remove_file(const char *path) {
  wchar_t wide[LONGEST_PATH];
  if (wide_path(path, wide)) DeleteFileW(wide);
}

void os_touch_file(const char *path) {
  HANDLE file = open_path(path, FILE_WRITE_ATTRIBUTES, OPEN_EXISTING, 0);
  if (!file) return;
  FILETIME now;
  GetSystemTimeAsFileTime(&now);
  SetFileTime(file, NULL, NULL, &now);
  CloseHandle(file);
}

// A new folder takes its parent's permissions, which under the user's profile admit nobody else.
bool os_make_folder(arena *arena, const char *path) {
  wchar_t wide[LONGEST_PATH];
  for (size_t length = 1; length <= strlen(path); length++)
    if (strchr("/\\", path[length]) && wide_path(arena_string(arena, path, length), wide)) CreateDirectoryW(wide, NULL);
  return is_folder(path);
}

static void close_search(void *search) { FindClose(search); }

os_path_list os_list_names(arena *owner, const char *path) {
  os_path_list names = {0};
  wchar_t pattern[LONGEST_PATH];
  WIN32_FIND_DATAW entry;
  arena *while_open = arena_create(owner);
  const bool named = wide_path(format(while_open, "%s/*", path), pattern);
  HANDLE search = named ? FindFirstFileW(pattern, &entry) : INVALID_HANDLE_VALUE;
  if (search != INVALID_HANDLE_VALUE) arena_defer(while_open, close_search, search);
  for (bool more = search != INVALID_HANDLE_VALUE; more; more = FindNextFileW(search, &entry))
    PUSH(owner, names, narrow(owner, entry.cFileName));
  arena_destroy(while_open);
  return names;
}

static bool read_attributes(const char *path, WIN32_FILE_ATTRIBUTE_DATA *entry) {
  wchar_t wide[LONGEST_PATH];
  return wide_path(path, wide) && GetFileAttributesExW(wide, GetFileExInfoStandard, entry);
}

os_file_list os_list_folder(arena *owner, const char *path) {
  os_file_list files = {0};
  const os_path_list names = os_list_names(owner, path);
  EACH (name, names) {
    const char *file = format(owner, "%s/%s", path, name);
    WIN32_FILE_ATTRIBUTE_DATA entry;
    if (!read_attributes(file, &entry) ||
        entry.dwFileAttributes & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_REPARSE_POINT))
      continue;
    const FILETIME written = entry.ftLastWriteTime;
    PUSH(owner, files,
         (os_file){file, (int64_t)entry.nFileSizeHigh << 32 | entry.nFileSizeLow,
                   (double)((int64_t)written.dwHighDateTime << 32 | written.dwLowDateTime) * 1e-7});
  }
  return files;
}

bool os_is_folder(const char *path) {
  WIN32_FILE_ATTRIBUTE_DATA entry;
  return read_attributes(path, &entry) && entry.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY;
}

const char *os_cache_root(arena *arena) {
  (void)arena;
  return os_environment("LOCALAPPDATA");
}
