// An attribute or an input that a lowering passes over might have changed the result, so it is refused.
#pragma once

#include "onnx/lower.h"

// Starts to note what is read of the call's node, whose inputs are in place.
void track_reads(call *c);
// After the lowering. Fails with the name of all that it did not read, unless that is listed as harmless.
void refuse_unread(const call *c);
