// What Triton looks for in libtriton_stoker.so.
#include "instance.h"

#define ENTRY_POINT __attribute__((visibility("default"))) triton_error *

ENTRY_POINT TRITONBACKEND_Initialize(triton_backend *backend) {
  (void)backend;
  uint32_t major, minor;
  TRY(TRITONBACKEND_ApiVersion(&major, &minor));
  if (major == TRITON_API_MAJOR && minor >= TRITON_API_MINOR) return NULL;
  return refuse(TRITON_UNSUPPORTED, "Use a release of Triton that has it.",
                "the Stoker backend needs version %d.%d of the backend interface, but the server has %u.%u",
                TRITON_API_MAJOR, TRITON_API_MINOR, major, minor);
}

ENTRY_POINT TRITONBACKEND_ModelInitialize(triton_model *handle) {
  model *opened;
  triton_error *error = model_open(handle, &opened);
  if (!error) error = TRITONBACKEND_ModelSetState(handle, opened);
  if (error) model_close(opened);
  return error;
}

ENTRY_POINT TRITONBACKEND_ModelFinalize(triton_model *handle) {
  void *state;
  TRY(TRITONBACKEND_ModelState(handle, &state));
  model_close(state);
  return NULL;
}

ENTRY_POINT TRITONBACKEND_ModelInstanceInitialize(triton_instance *handle) {
  triton_model *parent;
  void *parent_state;
  TRY(TRITONBACKEND_ModelInstanceModel(handle, &parent));
  TRY(TRITONBACKEND_ModelState(parent, &parent_state));
  instance *opened;
  triton_error *error = instance_open(handle, parent_state, &opened);
  if (!error) error = TRITONBACKEND_ModelInstanceSetState(handle, opened);
  if (error) instance_close(opened);
  return error;
}

ENTRY_POINT TRITONBACKEND_ModelInstanceFinalize(triton_instance *handle) {
  void *state;
  TRY(TRITONBACKEND_ModelInstanceState(handle, &state));
  instance_close(state);
  return NULL;
}

ENTRY_POINT TRITONBACKEND_ModelInstanceExecute(triton_instance *handle, triton_request **requests, uint32_t count) {
  void *state;
  TRY(TRITONBACKEND_ModelInstanceState(handle, &state));
  instance_serve(state, requests, count);
  return NULL;
}
