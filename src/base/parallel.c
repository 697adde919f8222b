#include "base/parallel.h"

#include <stdatomic.h>

#include "base/os.h"
#include "base/size.h"

enum { MOST_HELPERS = 63 };

typedef struct crew {
  const parallel_job *job;
  atomic_int next, done;
  _Atomic(stoker_error *) failure;
} crew;

static void take_tasks(crew *crew, const reporter *reporter) {
  for (int index; !crew->failure && (index = crew->next++) < crew->job->count; crew->done++) {
    if (reporter) report_progress(reporter, crew->job->phase, crew->done, crew->job->count);
    crew->job->task(crew->job->argument, index);
  }
}

static void work(crew *crew, const reporter *reporter) {
  stoker_error *error, *none = NULL;
  CATCH(error, take_tasks(crew, reporter));
  if (error && !atomic_compare_exchange_strong(&crew->failure, &none, error)) stoker_error_release(error);
}

static void help(void *crew) { work(crew, NULL); }

void parallel_for(const parallel_job *job) {
  crew crew = {.job = job};
  const int threads = job->threads || job->count < 2 ? job->threads : os_processor_count();
  const int wanted = MIN(MIN(threads, job->count) - 1, MOST_HELPERS);
  os_thread helpers[MOST_HELPERS];
  int started = 0;
  for (; started < wanted; started++) {
    helpers[started] = (os_thread){.run = help, .argument = &crew};
    if (!os_start_thread(&helpers[started])) break;
  }
  work(&crew, job->reporter);
  while (started) os_join_thread(&helpers[--started]);
  if (crew.failure) fail_with(crew.failure);
}
