// An engine does not keep a weight that a loaded plan holds without loss: the plan's copy stands in for it.
#pragma once

#include "format/variant.h"

// A store like `store`, in which these resident variants stand in for all that they can. It keeps them alive, and so
// must go before their device does. The arena holds it.
weight_store *with_stand_ins(arena *holder, const weight_store *store, variant_list variants);
