// Takes the launches of gated and grouped products apart, into plain ones.
#pragma once

#include "gpu/launch.h"

Launch launch_of_expert(const Launch *launch, int64_t expert);
Finish finish_of_expert(const Finish *finish, int64_t expert);

// Does nothing unless the rows are ragged.
void clear_spare_rows(const Offsets *offsets, const DeviceEpilogue *epilogue, int64_t columns);

// Makes it the gate's product, into new memory that the caller frees.
Matrices redirect_to_gate(Launch *launch);

Status launch_gate_gradients(const GateGradients *job, void *stream);
