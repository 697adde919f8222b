// Which TensorRT a program is told that it has. The calls of all generations are there whichever it is.
#pragma once

// Define STOKER_TENSORRT_MAJOR alike in all of a program's files. As 7 or 8, it gives 32-bit Dims, no INT64 in any
// call, and an implicit batch by default. Without it the types are 10's, and INT64 is as wide as the program is told.
#ifdef STOKER_TENSORRT_MAJOR
#define STOKER_TENSORRT_GENERATION STOKER_TENSORRT_MAJOR
#else
#define STOKER_TENSORRT_GENERATION 0
#endif

// The default comes first, for build files that read this text.
#if STOKER_TENSORRT_GENERATION == 10 || !defined(STOKER_TENSORRT_MAJOR)
#define NV_TENSORRT_MAJOR 10
#define NV_TENSORRT_MINOR 8
#define NV_TENSORRT_PATCH 0
#define NV_TENSORRT_VERSION 100800
#elif STOKER_TENSORRT_GENERATION == 7
#define NV_TENSORRT_MAJOR 7
#define NV_TENSORRT_MINOR 2
#define NV_TENSORRT_PATCH 3
#define NV_TENSORRT_VERSION 7203
#elif STOKER_TENSORRT_GENERATION == 8
#define NV_TENSORRT_MAJOR 8
#define NV_TENSORRT_MINOR 6
#define NV_TENSORRT_PATCH 1
#define NV_TENSORRT_VERSION 8601
#else
#error "STOKER_TENSORRT_MAJOR must be 7, 8 or 10"
#endif
#define NV_TENSORRT_BUILD 0
#define NV_TENSORRT_SONAME_MAJOR NV_TENSORRT_MAJOR
#define NV_TENSORRT_VERSION_INT(major, minor, patch) ((major)*10000L + (minor)*100L + (patch))
