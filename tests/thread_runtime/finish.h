// The epilogue, and the step that adds up slices before it.
#pragma once

#include "gpu/launch.h"
#include "host/convert.h"

// Finishes sums that start at one position of a matrix, and writes them `offset` bytes past it.
void finish_line(const DeviceEpilogue *epilogue, const ResultShape *shape, int64_t matrix,
                 int64_t row, int64_t column, int64_t offset, Line sums, int count);

// `gates` has no address if there are none.
void finish_gated_line(const DeviceEpilogue *epilogue, const ResultShape *shape, int64_t matrix,
                       int64_t row, int64_t column, int64_t offset, Line sums, Line gates,
                       int count);

Status launch_finish(const Finish *job, void *stream);
