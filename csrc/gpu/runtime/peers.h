// Orders a call with the current streams of other libraries: see Options.
#pragma once

#include "gpu/runtime/device.h"
#include "problem/options.h"

// The scope's stream may be drawn into a graph that one of them is capturing.
Status peers_come_before(GpuScope *scope, const Options *options);

// If it fails, it has waited for the scope's stream.
Status peers_come_after(const GpuScope *scope, const Options *options);
