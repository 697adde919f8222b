#include "common/process.h"
#include "stoker/command.h"

static json *diagnose(const char *operand) {
  (void)operand;
  stoker_bytes *report;
  check(stoker_diagnose(&report));
  return json_from_report(report);
}

static void print(const json *report) {
  printf("Stoker %s (build %s)\n", json_get_text(report, "version"), json_get_text(report, "build"));
  JSON_EACH(finding, json_get(report, "checks")) {
    const char *label = format("  %-8s %-20s ", json_get_text(finding, "status"), json_get_text(finding, "name"));
    const char *detail = json_get_text(finding, "detail"), *remedy = json_get_text(finding, "remedy");
    print_message(stdout, label, *remedy ? format("%s\n%s", detail, remedy) : detail);
  }
}

const command doctor_command = {
    .name = "doctor",
    .summary = "Check this machine, and say how to fix what is missing.",
    .details =
        "Reports the processor, the NVIDIA driver, GPUs, NVRTC and the cache, and runs a self-test.\n"
        "The exit status is 1 if something is broken. Having no GPU is not an error.",
    .examples = "stoker doctor",
    .run = diagnose,
    .print = print,
};
