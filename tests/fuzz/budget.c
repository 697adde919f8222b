// Makes `ulimit -S -t` end a fuzzer in good order, so that its budget is processor time however busy the machine is.
#include <signal.h>

static void ask_to_stop(int number) {
  (void)number;
  raise(SIGUSR1);  // libFuzzer finishes its input, prints its counts and exits
}

__attribute__((constructor)) static void watch_budget(void) { signal(SIGXCPU, ask_to_stop); }
