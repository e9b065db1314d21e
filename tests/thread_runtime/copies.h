// The steps that convert, permute or scale an array.
#pragma once

#include "gpu/launch.h"

Status launch_copy(const DeviceCopy *job, void *stream);
Status launch_permute(const Permutation *job, void *stream);
Status launch_scale_rows(const RowScaling *job, void *stream);
