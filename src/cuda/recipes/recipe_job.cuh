// What the kernel that runs recipes is asked to do. The host's C reads this file too. Saved plans hold the kernel, so
// a change here needs a new PLAN_VERSION.
#pragma once

enum { JOB_RANK = 12, JOB_OPERANDS = 3, JOB_SETTINGS = 8, JOB_THREADS = 256 };

typedef enum job_task {
  // A thread for each position in `sizes`:
  TASK_COPY,
  TASK_ADD,
  TASK_SUBTRACT,
  TASK_MULTIPLY,
  TASK_DIVIDE,
  TASK_QUANTIZE,
  TASK_DEQUANTIZE,
  TASK_MATMUL,  // the settings are the depth, and each operand's stride along it
  // For each 16 bytes:
  TASK_CLEAR,
  // For each row and column of a grid:
  TASK_ARRANGE,
  // The packers of these names. `sizes` are their first operand's.
  TASK_FILTER_SCALES,
  TASK_FILTER_CODES,
  TASK_CODE_SUMS,
  TASK_ROW_PRODUCT,
  TASK_NORMED_WEIGHTS,
  TASK_NORMED_SHIFTS,
} job_task;

// Elements that are only moved are known by their size alone.
typedef enum job_type {
  AS_1_BYTE = 1,
  AS_2_BYTES = 2,
  AS_4_BYTES = 4,
  AS_8_BYTES = 8,
  AS_FLOAT32,
  AS_FLOAT16,
  AS_BFLOAT16,
  AS_INT8,
  AS_UINT8,
  AS_INT32,
} job_type;

typedef struct job_operand {
  char *data;
  long long type, offset, strides[JOB_RANK];
} job_operand;

typedef struct job_offsets {
  long long to, from;
} job_offsets;

typedef struct recipe_job {
  long long task, threads, rank, sizes[JOB_RANK];
  job_operand to, from[JOB_OPERANDS];
  // The first operand may come a part at a time: `data` has this many elements, and threads that need others do
  // nothing.
  long long window;
  const job_offsets *rows, *columns;
  long long column_count, swizzle, rounds_to_tf32;
  long long settings[JOB_SETTINGS];
} recipe_job;
