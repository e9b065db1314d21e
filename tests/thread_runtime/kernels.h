// Plain loops in place of the GPU's kernels. They demand the same layouts.
#pragma once

#include "gpu/launch.h"

void register_kernels(void);
Status launch_copy(const DeviceCopy *copy, void *stream);
Status launch_quantize(const Quantization *quantization, void *stream);
Status launch_finish(const Finish *finish, void *stream);
