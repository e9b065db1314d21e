#pragma once

#include "gpu/launch.h"
#include "host/convert.h"

Status clear(void *address, int64_t bytes, void *stream);
Status launch_split(const Split *job, void *stream);
Status launch_mirror(const Mirror *job, void *stream);

// The float that was split, from a line of its components. `largest` is null unless they are
// scaled.
double joined_components(Line line, int64_t k, int64_t block, const float *largest, uint64_t flags);
