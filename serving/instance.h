// An instance of a model: one context, which Triton gives one group of requests at a time.
#pragma once

#include "model.h"

typedef struct instance instance;

// `*opened` needs instance_close after a failure too.
triton_error *instance_open(triton_instance *handle, model *m, instance **opened);
void instance_close(instance *self);

// Answers and releases every request, and may reorder them.
void instance_serve(instance *self, triton_request **requests, uint32_t count);
