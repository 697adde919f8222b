// The part of Triton's backend interface that this backend uses, as of its version 1.10. Triton's own headers are not
// valid C. The server provides these functions when it loads the backend.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { TRITON_API_MAJOR = 1, TRITON_API_MINOR = 10, TRITON_CONFIG_VERSION = 1 };
enum { TRITON_RESPONSE_FINAL = 1, TRITON_RELEASE_ALL = 1 };

typedef struct triton_error triton_error;
typedef struct triton_message triton_message;
typedef struct triton_backend triton_backend;
typedef struct triton_model triton_model;
typedef struct triton_instance triton_instance;
typedef struct triton_request triton_request;
typedef struct triton_response triton_response;
typedef struct triton_input triton_input;
typedef struct triton_output triton_output;

typedef enum triton_code {
  TRITON_INTERNAL = 1,
  TRITON_NOT_FOUND,
  TRITON_INVALID_ARGUMENT,
  TRITON_UNAVAILABLE,
  TRITON_UNSUPPORTED,
} triton_code;

typedef enum triton_level { TRITON_INFO, TRITON_WARNING, TRITON_ERROR, TRITON_VERBOSE } triton_level;
typedef enum triton_memory { TRITON_HOST, TRITON_PINNED, TRITON_GPU } triton_memory;
typedef enum triton_kind { TRITON_KIND_AUTO, TRITON_KIND_CPU, TRITON_KIND_GPU, TRITON_KIND_MODEL } triton_kind;
typedef int triton_type;  // see types.c

triton_error *TRITONSERVER_ErrorNew(triton_code code, const char *message);
const char *TRITONSERVER_ErrorMessage(triton_error *error);
void TRITONSERVER_ErrorDelete(triton_error *error);
triton_error *TRITONSERVER_LogMessage(triton_level level, const char *file, int line, const char *message);

triton_error *TRITONSERVER_MessageNewFromSerializedJson(triton_message **message, const char *text, size_t size);
triton_error *TRITONSERVER_MessageSerializeToJson(triton_message *message, const char **text, size_t *size);
triton_error *TRITONSERVER_MessageDelete(triton_message *message);

triton_error *TRITONBACKEND_ApiVersion(uint32_t *major, uint32_t *minor);
triton_error *TRITONBACKEND_BackendConfig(triton_backend *backend, triton_message **borrowed);

triton_error *TRITONBACKEND_ModelBackend(triton_model *model, triton_backend **backend);
triton_error *TRITONBACKEND_ModelRepository(triton_model *model, int *artifact_type, const char **folder);
triton_error *TRITONBACKEND_ModelVersion(triton_model *model, uint64_t *version);
triton_error *TRITONBACKEND_ModelConfig(triton_model *model, uint32_t version, triton_message **config);
triton_error *TRITONBACKEND_ModelAutoCompleteConfig(triton_model *model, bool *wanted);
triton_error *TRITONBACKEND_ModelSetConfig(triton_model *model, uint32_t version, triton_message *config);
triton_error *TRITONBACKEND_ModelState(triton_model *model, void **state);
triton_error *TRITONBACKEND_ModelSetState(triton_model *model, void *state);

triton_error *TRITONBACKEND_ModelInstanceModel(triton_instance *instance, triton_model **model);
triton_error *TRITONBACKEND_ModelInstanceKind(triton_instance *instance, triton_kind *kind);
triton_error *TRITONBACKEND_ModelInstanceDeviceId(triton_instance *instance, int32_t *gpu);
triton_error *TRITONBACKEND_ModelInstanceState(triton_instance *instance, void **state);
triton_error *TRITONBACKEND_ModelInstanceSetState(triton_instance *instance, void *state);
triton_error *TRITONBACKEND_ModelInstanceReportStatistics(triton_instance *instance, triton_request *request,
                                                          bool success, uint64_t start_ns, uint64_t run_start_ns,
                                                          uint64_t run_end_ns, uint64_t end_ns);
triton_error *TRITONBACKEND_ModelInstanceReportBatchStatistics(triton_instance *instance, uint64_t rows,
                                                               uint64_t start_ns, uint64_t run_start_ns,
                                                               uint64_t run_end_ns, uint64_t end_ns);

triton_error *TRITONBACKEND_RequestInput(triton_request *request, const char *name, triton_input **input);
triton_error *TRITONBACKEND_RequestOutputCount(triton_request *request, uint32_t *count);
triton_error *TRITONBACKEND_RequestOutputName(triton_request *request, uint32_t index, const char **name);
triton_error *TRITONBACKEND_RequestRelease(triton_request *request, uint32_t flags);

triton_error *TRITONBACKEND_InputProperties(triton_input *input, const char **name, triton_type *type,
                                            const int64_t **shape, uint32_t *rank, uint64_t *bytes, uint32_t *pieces);
// Here and in OutputBuffer, `memory` and `gpu` go in as a wish and come back as the fact.
triton_error *TRITONBACKEND_InputBuffer(triton_input *input, uint32_t piece, const void **data, uint64_t *bytes,
                                        triton_memory *memory, int64_t *gpu);

triton_error *TRITONBACKEND_ResponseNew(triton_response **response, triton_request *request);
triton_error *TRITONBACKEND_ResponseOutput(triton_response *response, triton_output **output, const char *name,
                                           triton_type type, const int64_t *shape, uint32_t rank);
triton_error *TRITONBACKEND_OutputBuffer(triton_output *output, void **data, uint64_t bytes, triton_memory *memory,
                                         int64_t *gpu);
// Takes the response, but not the error.
triton_error *TRITONBACKEND_ResponseSend(triton_response *response, uint32_t flags, triton_error *error);
