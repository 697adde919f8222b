// Triton's element types beside Stoker's.
#pragma once

#include "stoker.h"
#include "triton.h"

// STOKER_NO_TYPE, 0 and NULL stand for a type that the other side lacks.
stoker_type type_from_triton(triton_type type);
triton_type type_to_triton(stoker_type type);
// As a model configuration spells it.
const char *type_config_name(stoker_type type);
