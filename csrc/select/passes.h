// What every architecture's cost model shares. Times are in a multiprocessor's cycles.
#pragma once

#include "select/workload.h"

// Of a launch that only moves so many bytes.
double pass_cycles(double bytes);

// Of the passes that a kernel needs if it cannot read a weight's groups.
double cycles_to_dequantize(const Workload *work);

// Of mirroring and of the finish step, as far as they depend on the choice.
double cycles_after_kernel(const Choice *choice, const Workload *work);

// Of work that several things limit. They overlap, but not perfectly.
double overlapped_cycles(const double limits[], int count);

// Of some of a launch's blocks.
typedef double BlocksCycles(const Choice *choice, const Workload *work, double blocks);

// The last wave has other limits than the full ones, if it has few blocks.
double cycles_in_waves(const Choice *choice, const Workload *work, BlocksCycles *cycles_of);
