// Which TensorRT a program is told that it has. The calls of all generations are there whichever it is.
#pragma once

// Define this as 7 or 8, alike in all of a program's files, for 32-bit Dims and no INT64 in any call.
#ifndef STOKER_TENSORRT_MAJOR
#define STOKER_TENSORRT_MAJOR 10
#endif

#if STOKER_TENSORRT_MAJOR == 7
#define NV_TENSORRT_MAJOR 7
#define NV_TENSORRT_MINOR 2
#define NV_TENSORRT_PATCH 3
#define NV_TENSORRT_VERSION 7203
#elif STOKER_TENSORRT_MAJOR == 8
#define NV_TENSORRT_MAJOR 8
#define NV_TENSORRT_MINOR 6
#define NV_TENSORRT_PATCH 1
#define NV_TENSORRT_VERSION 8601
#elif STOKER_TENSORRT_MAJOR == 10
#define NV_TENSORRT_MAJOR 10
#define NV_TENSORRT_MINOR 8
#define NV_TENSORRT_PATCH 0
#define NV_TENSORRT_VERSION 100800
#else
#error "STOKER_TENSORRT_MAJOR must be 7, 8 or 10"
#endif
#define NV_TENSORRT_BUILD 0
