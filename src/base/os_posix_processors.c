// How many processors may be used. A container usually sees them all, but has a quota of their time.
#define _GNU_SOURCE
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/os.h"
#include "base/size.h"

enum { LONGEST_PATH = 1024, MOST_PROCESSORS = 8192 };

// The first two numbers in a file; 0 for one that is missing, or is a word such as "max".
static void read_numbers(const char *folder, const char *name, long long *numbers) {
  char path[2 * LONGEST_PATH], line[64] = "", *rest;
  snprintf(path, sizeof path, "%s/%s", folder, name);
  FILE *file = fopen(path, "re");
  if (file && !fgets(line, sizeof line, file)) line[0] = 0;
  if (file) fclose(file);
  numbers[0] = strtoll(line, &rest, 10);
  numbers[1] = strtoll(rest, NULL, 10);
}

// The tightest quota of a group and those above it, rounded up to whole processors.
static int64_t group_quota(const char *root, const char *group, bool unified) {
  char folder[LONGEST_PATH + 32];
  snprintf(folder, sizeof folder, "%s%s", root, group);
  for (int64_t least = INT_MAX;; *strrchr(folder, '/') = 0) {
    long long numbers[3];  // the quota, then its period
    read_numbers(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", numbers);
    if (!unified) read_numbers(folder, "cpu.cfs_period_us", numbers + 1);
    if (numbers[0] > 0 && numbers[1] > 0) least = MIN(least, ceil_div(numbers[0], numbers[1]));
    if (strlen(folder) <= strlen(root)) return least;
  }
}

// Each line is "id:controllers:group", with no controllers in version 2.
static int64_t quota(void) {
  int64_t least = INT_MAX;
  FILE *groups = fopen("/proc/self/cgroup", "re");
  for (char line[LONGEST_PATH]; groups && fgets(line, sizeof line, groups);) {
    line[strcspn(line, "\n")] = 0;
    char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
    if (!group || group[1] != '/') continue;
    *group++ = 0;
    int64_t found = *controllers ? INT_MAX : group_quota("/sys/fs/cgroup", group, true);
    for (const char *name; (name = strsep(&controllers, ","));)
      if (!strcmp(name, "cpu")) found = group_quota("/sys/fs/cgroup/cpu", group, false);
    least = MIN(least, found);
  }
  if (groups) fclose(groups);
  return least;
}

static int64_t allowed_processors(void) {
#ifdef __linux__
  cpu_set_t allowed[MOST_PROCESSORS / CPU_SETSIZE];
  if (!sched_getaffinity(0, sizeof allowed, allowed)) return CPU_COUNT_S(sizeof allowed, allowed);
#endif
  return sysconf(_SC_NPROCESSORS_ONLN);
}

int os_processor_count(void) {
  const int64_t allowed = allowed_processors(), paid_for = quota();
  return (int)MAX(MIN(allowed, paid_for), 1);
}
