// Plain loops in place of the GPU's products. They demand the same layouts.
#pragma once

#include "gpu/launch.h"

enum { TILE_K = 16, HANDOFF_BYTES = 64 };

Status launch_summing_in(Type sum, bool takes_any_strides, const Launch *launch, void *stream);
