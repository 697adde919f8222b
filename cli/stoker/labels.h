// The names of a classifier's classes.
#pragma once

#include "common/files.h"
#include "common/text.h"

// From text with one a line, a JSON list, a JSON map between numbers and names, or a Hugging Face config.json.
strings read_labels(file_contents file);
