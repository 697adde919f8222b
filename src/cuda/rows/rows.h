// A reduce, prefix, softmax or norm, seen as rows that are each worked on alone.
#pragma once

#include "cuda/codegen/routine.h"

typedef struct rows_problem {
  coordinate kept, along;
  dim rows, length;
  bool kept_is_contiguous;
} rows_problem;

// The view whose layout should decide the order of the stage's rows.
const view *view_to_follow(const stage *work, const coordinate *along);
rows_problem describe_rows(dim_table *dims, const stage *work);
// How many elements of the operand, and perhaps of the epilogue too, a thread can take at once.
int rows_width(dim_table *dims, const stage *work, const coordinate *along, bool epilogue_too);
// Defines REDUCE and SOFTMAX, which are both 0 for a norm, and the operation's attributes.
void define_row_operation(writer *w, const stage *work);
