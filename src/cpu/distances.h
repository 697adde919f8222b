// Squared distances between every point of one set and every point of another, tiled as a matrix product is.
#pragma once

#include "cpu/job.h"
#include "stage/stage.h"

// False, and records nothing, unless the reduction is that, of enough points to gain by it.
bool record_distances(recorder *in, const stage *reduce);
