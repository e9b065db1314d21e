// Plain loops in place of the kernels of a search.
#pragma once

#include "gpu/launch.h"

Status launch_centre(const SearchPass *job, void *stream);
Status launch_sketch(const SearchPass *job, void *stream);
Status launch_select(const SearchPass *job, void *stream);
Launcher launch_WMMA_BINS;
