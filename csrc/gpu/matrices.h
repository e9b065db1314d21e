// Views and problems, as a launch takes them. The host loops over the leading batch axes, which do
// not fit in one.
#pragma once

#include "gpu/launch.h"
#include "problem/problem.h"

int64_t count_launches(const View *result);

Matrices matrices(const View *view, int64_t loop_index);
ResultShape result_shape(const View *sums, int64_t slices);
DeviceEpilogue device_epilogue(const Problem *problem, int64_t loop_index);
