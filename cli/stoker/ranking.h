// Reading a classifier's scores.
#pragma once

#include "common/array.h"
#include "common/text.h"

// The size of the last axis that is not 1, or 0 where the array holds no scores.
size_t class_count(array scores);
// For each row of scores, its best `top` as {index, score, label}. `labels` has one for each class, or none.
json *rank_classes(array scores, size_t top, strings labels);
