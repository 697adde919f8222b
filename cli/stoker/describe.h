// The library's reports, put into words.
#pragma once

#include "common/json.h"

// Of anything with a "shape": "batchx3x8" would be hard to read, so named dimensions give "batch x 3 x 8".
const char *describe_dims(const json *holder);
const char *describe_nodes(const json *kernel);
void print_ports(const json *report);
void print_every_port(const json *report);
void print_plans(const json *inspection);
